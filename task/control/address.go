package control

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/task/protocol"
)

// matchTimeout bounds a sender's expression, which may backtrack without end.
const matchTimeout = time.Second

// received is a command that is for this worker.
type received struct {
	fields
	method string
	// replyKey and ticket address the reply, if wantsReply.
	replyKey, ticket string
	wantsReply       bool
}

// receive decodes a command, and reports whether it is for the named worker. One
// whose address cannot be read is for nobody: it might have been meant for another.
func receive(body []byte, worker string) (c received, mine bool, err error) {
	if body, err = protocol.Strict(body); err != nil {
		return c, false, err
	}
	if err = json.Unmarshal(body, &c.fields); err != nil {
		return c, false, err
	}
	c.method, err = c.text("method")
	if err = cmp.Or(err, c.readReplyTo()); err != nil {
		return c, false, err
	}
	mine, err = c.addresses(worker)
	return c, mine && err == nil, err
}

func (c *received) readReplyTo() error {
	replyTo, err := c.object("reply_to")
	if len(replyTo) == 0 {
		return err
	}
	exchange, exchangeErr := replyTo.text("exchange")
	key, keyErr := replyTo.text("routing_key")
	ticket, ticketErr := c.text("ticket")
	switch err = cmp.Or(exchangeErr, keyErr, ticketErr); {
	case err != nil:
		return err
	// Replies go nowhere else, or a command could have the worker publish into a task queue.
	case exchange != replyExchange:
		return fmt.Errorf("reply_to names the exchange %q, and not %s", exchange, replyExchange)
	case max(len(key), len(ticket)) > wire.MaxName:
		return fmt.Errorf("the reply key or the ticket has over %d bytes", wire.MaxName)
	}
	c.replyKey, c.ticket, c.wantsReply = key, ticket, true
	return nil
}

func (c *received) addresses(worker string) (bool, error) {
	if c.truth("destination") {
		names, err := c.texts("destination")
		return slices.Contains(names, worker), err
	}
	pattern, patternErr := c.text("pattern")
	matcher, matcherErr := c.text("matcher")
	if err := cmp.Or(patternErr, matcherErr); err != nil || pattern == "" {
		return true, err
	}
	return matches(worker, pattern, matcher)
}

// matches follows Python: a glob covers the whole name, and an expression its start.
func matches(name, pattern, matcher string) (bool, error) {
	switch matcher {
	case "", "glob":
		pattern = `(?s)` + globPart.ReplaceAllStringFunc(pattern, globToExpression) + `\z`
	case "pcre":
	default:
		return false, fmt.Errorf("the matcher is glob or pcre, not %q", matcher)
	}
	expression, err := regexp2.Compile(`\A(?:`+pattern+`)`, regexp2.RE2) // the standard library has no lookahead
	if err != nil {
		return false, err
	}
	expression.MatchTimeout = matchTimeout
	return expression.MatchString(name)
}

// globPart is a set of characters, a run of stars, or one character. In Python's
// globs nothing escapes, a ] that comes first is in the set, and a [ that opens no set is itself.
var globPart = regexp.MustCompile(`(?s)\[(?:!.|[^!])[^\]]*\]|\*+|.`)

var escapeSet = strings.NewReplacer(`\`, `\\`, `[`, `\[`, `]`, `\]`, `^`, `\^`)

func globToExpression(part string) string {
	switch {
	case part[0] == '*':
		return ".*"
	case part == "?":
		return "."
	case strings.HasPrefix(part, "[!"):
		return "[^" + escapeSet.Replace(part[2:len(part)-1]) + "]"
	case part[0] == '[' && part != "[":
		return "[" + escapeSet.Replace(part[1:len(part)-1]) + "]"
	}
	return regexp.QuoteMeta(part)
}
