package monitor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const (
	maxRequestBody = 64 << 10
	maxPageSize    = 1000
)

// A request is an HTTP request, with the one reading that all of its answer is made from.
type request struct {
	*http.Request
	query   url.Values
	reading *reading
	// api is set if the answer is to be JSON.
	api bool
}

// text returns a query parameter that a person may have typed or pasted.
func (r *request) text(name string) string { return strings.TrimSpace(r.query.Get(name)) }

func (r *request) number(name string, fallback, least, most int) (int, error) {
	if r.text(name) == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(r.text(name))
	if err != nil || n < least || n > most {
		return 0, mistake("%s takes a whole number from %d to %d", name, least, most)
	}
	return n, nil
}

// decode reads a JSON body. A field that into lacks is an error, since a
// misspelt filter would otherwise widen a change.
func (r *request) decode(into any) error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return failure(http.StatusUnsupportedMediaType, "send JSON, with Content-Type: application/json")
	}
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return failure(http.StatusRequestEntityTooLarge, "the body is larger than %d KiB", maxRequestBody>>10)
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return mistake("%q cannot be a %s", wrong.Field, wrong.Value)
	} else if err != nil {
		return mistake("the body is not a valid request: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return mistake("the body holds more than one JSON value")
	}
	return nil
}

// A pager picks one page out of a list while it counts the whole.
type pager struct {
	Offset int `json:"offset"`
	Limit  int `json:"limit"`
	Total  int `json:"total"`
}

func (r *request) pager(size int) (p pager, err error) {
	if p.Offset, err = r.number("offset", 0, 0, 1<<30); err == nil {
		p.Limit, err = r.number("limit", size, 1, maxPageSize)
	}
	return p, err
}

// take counts the next item, and reports whether it is on the page.
func (p *pager) take() bool {
	p.Total++
	return p.Total > p.Offset && p.Total <= p.Offset+p.Limit
}

// Last is the number of the page's last item, counting from 1, and the next page's offset.
func (p pager) Last() int { return min(p.Offset+p.Limit, p.Total) }

// First is the number of the page's first item.
func (p pager) First() int { return min(p.Offset+1, p.Total) }

// Before is the offset of the page before.
func (p pager) Before() int { return max(min(p.Offset, p.Total)-p.Limit, 0) }

// A statusError is answered with its own status. Any other error is taken for the broker's.
type statusError struct {
	status int
	text   string
}

func (e *statusError) Error() string { return e.text }

func failure(status int, format string, a ...any) error {
	return &statusError{status, fmt.Sprintf(format, a...)}
}

func mistake(format string, a ...any) error { return failure(http.StatusBadRequest, format, a...) }

func statusOf(err error) int {
	if known, ok := errors.AsType[*statusError](err); ok {
		return known.status
	}
	return http.StatusServiceUnavailable
}
