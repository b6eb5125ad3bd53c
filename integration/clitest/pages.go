package clitest

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/amqproute/amqproute/internal/testbed"
)

var servingAt = regexp.MustCompile(`serving health and metrics\W+address\W+(127\.0\.0\.1:\d+)`)

// AwaitPage blocks until a page of a service holds text. The page starts with
// its status, as in "200 ok". The service must have --listen 127.0.0.1:0 and
// log at the level info.
func (p *Process) AwaitPage(path, text string) {
	p.t.Helper()
	p.Await("serving health and metrics")
	url := "http://" + servingAt.FindStringSubmatch(p.stderr.String())[1] + path
	var page string
	defer func() {
		if !strings.Contains(page, text) {
			p.t.Logf("the page:\n%s\nfrom %v", page, p.Output())
		}
	}()
	testbed.Eventually(p.t, fmt.Sprintf("%s holds %q", path, text), func() bool {
		response, err := http.Get(url)
		if err != nil {
			p.t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		page = fmt.Sprintf("%d %s", response.StatusCode, body)
		return strings.Contains(page, text)
	})
}
