package export

import (
	_ "embed"
	"errors"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/amqproute/amqproute/topology"
)

//go:embed celery.py.tmpl
var celerySource string

// Go's escapes are all Python's too.
var celeryTemplate = template.Must(template.New("celery").Funcs(template.FuncMap{"quote": strconv.QuoteToASCII}).Parse(celerySource))

// Celery returns a Python module of settings with which Celery uses the
// topology's queues and routes, and declares none of them.
func Celery(topo *topology.Topology) (string, error) {
	data := struct {
		Queues     []*topology.Queue
		Routes     []topology.Route
		Default    string
		HasDefault bool
	}{Queues: slices.DeleteFunc(slices.Clone(topo.Queues), func(q *topology.Queue) bool { return q.Type == topology.Stream })}
	if len(data.Queues) == 0 {
		return "", errors.New("the topology has no quorum or classic queue, and Celery needs one")
	}
	data.Default = data.Queues[0].Name
	if slices.ContainsFunc(data.Queues, func(q *topology.Queue) bool { return q.Name == "celery" }) {
		data.Default, data.HasDefault = "celery", true
	}
	for _, route := range topo.Routes {
		r := *route
		if q, ok := topo.Queue(r.Queue); ok && q.Type == topology.Stream {
			r.Queue, r.Exchange = "", topology.Inlet(q.Name)
		}
		data.Routes = append(data.Routes, r)
	}
	var out strings.Builder
	err := celeryTemplate.Execute(&out, data)
	return out.String(), err
}
