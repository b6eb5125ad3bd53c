package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

var acceptedKeys = []string{"policy", "operator_policy", "key"}

// IsForeign reports whether a setting comes from an operator policy, or from a
// policy that is not in the file.
func (t *Topology) IsForeign(s Source) bool {
	return s.Layer == FromOperatorPolicy || s.Layer == FromPolicy && t.policies[s.Policy] == nil
}

// Accepts reports whether the file lists a policy's setting under accept_hazards.
func (t *Topology) Accepts(s Source) bool { return slices.Contains(t.AcceptedHazards, s) }

// decodeAccepted reads accept_hazards. It needs the policies of all the files.
func (l *loader) decodeAccepted(list value) {
	const what = "an accepted hazard"
	t := l.topology
	for _, v := range list.list() {
		m := v.mapping(what, acceptedKeys)
		m.exclusive("policy", "operator_policy")
		s, name := Source{Layer: FromOperatorPolicy}, m.get("operator_policy")
		if !name.present() {
			s.Layer, name = FromPolicy, m.get("policy")
		}
		if !name.present() {
			v.lacks(what+" needs policy or operator_policy", "copy the lines that plan shows for the hazard")
		}
		key := m.require(v, what, "key", "expires")
		s.Policy, s.Key = name.name(), key.name()
		if _, known := policyKeyTypes[s.Key]; !known && s.Key != "" {
			key.reject(fmt.Sprintf("%q is not a key of a policy", s.Key),
				l.suggest(s.Key, maps.Keys(policyKeyTypes), "write the one key that plan names, such as expires"))
		}
		if s.Policy != "" && !t.IsForeign(s) {
			name.reject(fmt.Sprintf("policy %q is in the file, and only someone else's can be accepted", s.Policy), "change that policy instead")
		}
		t.AcceptedHazards = append(t.AcceptedHazards, s)
	}
}

// Acceptance returns the entry of accept_hazards for a policy's setting, as YAML.
func (s Source) Acceptance() string {
	kind := "policy"
	if s.Layer == FromOperatorPolicy {
		kind = "operator_policy"
	}
	return fmt.Sprintf("{%s: %q, key: %s}", kind, strings.ReplaceAll(s.Policy, "${", "$${"), s.Key)
}
