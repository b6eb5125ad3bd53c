// Package management is a small client for RabbitMQ's HTTP API. Every call
// takes a context, integers keep their 64 bits, and no error holds a password.
package management

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
)

const (
	// requestTimeout bounds one request whose context has no earlier deadline.
	requestTimeout = time.Minute
	// maxConnections bounds the requests in flight to one node.
	maxConnections = 16
	// maxErrorBody is how much of a refusal is read for its reason.
	maxErrorBody = 4 << 10
)

var (
	// ErrUnreachable means that no node answered the request.
	ErrUnreachable = errors.New("cannot reach the management API")
	// ErrNotFound means that the vhost or object does not exist.
	ErrNotFound = errors.New("not found")
	// ErrDenied means that the login failed, or that the user lacks a tag or a permission.
	ErrDenied = errors.New("access denied")
)

// Error is an answer other than success. It matches ErrNotFound and ErrDenied
// where its status says so.
type Error struct {
	Method string
	URL    string // without credentials
	Status int
	Reason string // the broker's own words, if it gave any

	failedCheck bool // the answer is a health check's verdict, which has status 503
}

func (e *Error) Error() string {
	text := fmt.Sprintf("management API: %s %s: %d %s", e.Method, e.URL, e.Status, http.StatusText(e.Status))
	if e.Reason != "" {
		text += fmt.Sprintf(" (%q)", e.Reason)
	}
	if e.Is(ErrDenied) {
		text += "; check the password, the user's tags and its permissions on the vhost"
	}
	return text
}

// Is reports whether the status stands for target.
func (e *Error) Is(target error) bool {
	switch e.Status {
	case http.StatusNotFound:
		return target == ErrNotFound
	case http.StatusUnauthorized, http.StatusForbidden:
		return target == ErrDenied
	}
	return false
}

// nodeAtFault reports whether another node might answer the same request.
func (e *Error) nodeAtFault() bool {
	return e.Status >= http.StatusInternalServerError && !e.failedCheck
}

// Options says where the API is.
type Options struct {
	// URL is one address such as http://user:password@host:15672, or several
	// separated by commas, which are tried in order. A path prefix is kept.
	URL string
	// User and Password serve each address that has no credentials of its own.
	User, Password string
	// TLS configures https addresses. Nil uses the system's roots.
	TLS *tls.Config
}

// Client calls the API. It is safe for concurrent use.
type Client struct {
	nodes []node
	http  *http.Client

	// preferred is the index of the node that answered last, which is asked first.
	preferred atomic.Int64
	unbinding sync.Mutex
}

// node is one address of the API.
type node struct {
	base           string // ends in /api
	user, password string
}

// New checks the options. It makes no request.
func New(opts Options) (*Client, error) {
	var nodes []node
	for _, address := range broker.SplitURLs(opts.URL) {
		n, err := parseNode(address, opts.User, opts.Password)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, n)
	}
	return newClient(nodes, opts.TLS), nil
}

func newClient(nodes []node, config *tls.Config) *Client {
	return &Client{nodes: nodes, http: &http.Client{
		Timeout: requestTimeout,
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			TLSClientConfig:     config.Clone(),
			MaxConnsPerHost:     maxConnections,
			MaxIdleConnsPerHost: maxConnections,
			IdleConnTimeout:     4 * time.Second, // the broker hangs up after five
		},
		// Following a redirect would turn a PUT into a GET that reports success.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func parseNode(address, user, password string) (node, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	// The parser's error quotes the address, and an unescaped password can end
	// up in any part of it, so neither is shown.
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" ||
		strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return node{}, errors.New("the management URL is not valid: write it as http://user:password@host:15672, " +
			"with any of / ? # % @ in the password percent-encoded")
	}
	if u.User != nil {
		user = u.User.Username()
		if own, ok := u.User.Password(); ok {
			password = own
		}
	}
	prefix := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/api")
	return node{base: u.Scheme + "://" + u.Host + prefix + "/api", user: user, password: password}, nil
}

// Close drops the idle connections. The client stays usable.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Addressable reports whether a request can name an object. The broker takes
// . and .. for steps in the path, however they are escaped.
func Addressable(name string) bool { return name != "." && name != ".." }

// path joins names into an escaped path.
func path(names ...string) string {
	var b strings.Builder
	for _, name := range names {
		b.WriteByte('/')
		// QueryEscape leaves nothing that a proxy or the broker could read as syntax.
		b.WriteString(strings.ReplaceAll(url.QueryEscape(name), "+", "%20"))
	}
	return b.String()
}

// get decodes the answer to a GET.
func get[T any](ctx context.Context, c *Client, target string) (T, error) {
	var value T
	body, err := c.do(ctx, http.MethodGet, target, nil)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(body, &value); err != nil {
		return value, fmt.Errorf("management API: the answer to GET %s is not RabbitMQ's; check the management URL: %w", target, err)
	}
	return value, nil
}

func put[T any](ctx context.Context, c *Client, target string, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("management API: PUT %s: %w", target, err)
	}
	_, err = c.do(ctx, http.MethodPut, target, body)
	return err
}

// remove deletes an object. One that is already absent is no error.
func (c *Client) remove(ctx context.Context, target string) error {
	_, err := c.do(ctx, http.MethodDelete, target, nil)
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// do asks each node in turn until one answers. A server error, such as the 502
// or 503 of a proxy whose node is down, is no answer. Every request of this
// package is idempotent, so repeating one is safe.
func (c *Client) do(ctx context.Context, method, target string, body []byte) ([]byte, error) {
	var failures []error
	var internal error
	first := int(c.preferred.Load())
	for i := range c.nodes {
		at := (first + i) % len(c.nodes)
		n := c.nodes[at]
		answer, err := c.ask(ctx, n, method, target, body)
		refusal, refused := errors.AsType[*Error](err)
		if err == nil || refused && !refusal.nodeAtFault() {
			c.preferred.Store(int64(at))
			return answer, err
		}
		if refused && refusal.Status == http.StatusInternalServerError {
			internal = err
		}
		if ctx.Err() != nil {
			return nil, fmt.Errorf("management API: %s %s: %w", method, n.base+target, context.Cause(ctx))
		}
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		failures = append(failures, fmt.Errorf("at %s: %w", n.base, err))
	}
	if internal != nil { // the API was reached, and failed on this request
		return nil, internal
	}
	return nil, fmt.Errorf("%w %w; check the management URL, and that the rabbitmq_management plugin is enabled",
		ErrUnreachable, errors.Join(failures...))
}

func (c *Client) ask(ctx context.Context, n node, method, target string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, n.base+target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(n.user, n.password)
	request.Header.Set("Content-Type", "application/json")
	// An empty key is not sent. It lets net/http repeat a PUT or DELETE that met a stale connection.
	request.Header["Idempotency-Key"] = nil
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()

	if response.StatusCode/100 == 2 {
		return io.ReadAll(response.Body)
	}
	var refusal struct {
		Reason string `json:"reason"`
		Status string `json:"status"`
	}
	// A proxy's error page is not JSON, and then the status is all there is to tell.
	_ = json.NewDecoder(io.LimitReader(response.Body, maxErrorBody)).Decode(&refusal)
	endpoint, _, _ := strings.Cut(n.base+target, "?")
	return nil, &Error{
		Method: method, URL: endpoint, Status: response.StatusCode, Reason: strings.TrimSpace(html.UnescapeString(refusal.Reason)), // 3.13 escapes it
		failedCheck: refusal.Status == "failed",
	}
}
