package topology

// Refusals returns what the rules of [Check] know that a RabbitMQ of the given
// version refuses about some of the topology's objects. The warnings among the
// problems are about what it refuses unless a plugin is enabled. It returns nil
// for a version that is not written as in [CheckOptions].
func (t *Topology) Refusals(brokerVersion string, objects Objects) []Problem {
	broker, err := parseVersion(brokerVersion)
	if err != nil || broker == (version{}) {
		return nil
	}
	part := &Topology{exchanges: t.exchanges, queues: t.queues, objects: &objects, router: t.router}
	for _, object := range objects.Queues {
		if written, ok := t.queues[object.Name]; ok {
			q := *written
			q.Durable, q.Arguments, q.Bindings = object.Durable, object.Arguments, nil
			part.Queues = append(part.Queues, &q)
		}
	}
	for _, b := range objects.Bindings {
		part.Exchanges = append(part.Exchanges, &Exchange{Bindings: []*Binding{{Exchange: b.Source, Key: b.Key, Arguments: b.Arguments}}})
	}
	for _, p := range objects.Policies {
		part.Policies = append(part.Policies, &Policy{PolicyObject: p})
	}
	c := &checker{report: &report{}, Topology: part, broker: broker}
	c.checkVersions()
	for _, p := range part.Policies {
		c.checkDefinition(p)
	}
	return c.problems
}
