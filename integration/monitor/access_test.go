package monitor_test

import (
	"crypto/tls"
	"encoding/base64"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
)

func basic(login string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(login))}
}

// The topology file is absent, so the command could not get as far as listening
// even if a guard were broken.
func TestRefusalsAtTheStart(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ env, args, want string }{
		{"", "--listen 0.0.0.0:5555", "refusing to listen on 0.0.0.0:5555"},
		{"", "--listen :5555 --read-only", "add --basic-auth"},
		{"AMQPROUTE_MONITOR_LISTEN=[::]:5555", "", "add --basic-auth"},
		{"", "--listen :5555 --basic-auth ada:secret", "absent.yaml"},
		{"AMQPROUTE_BASIC_AUTH=", "", "write a login as USER:PASSWORD"},
		{"", "--basic-auth secret", "write a login as USER:PASSWORD"},
		{"", "--basic-auth-file nobody", "--basic-auth-file"},
		{"", "--listen 5555", "HOST:PORT"},
		{"", "--tls-cert cert.pem", "and its key"},
		{"", "--interval 1ms", "100ms or more"},
	} {
		result := clitest.New(t, strings.Fields(c.env)...).Run(strings.Fields("monitor -f absent.yaml " + c.args)...).Fails(c.want)
		if strings.Contains(result.Stderr, "secret") {
			t.Errorf("the error holds a password: %s", result)
		}
	}
}

func TestLoginsOverTLS(t *testing.T) {
	s := newSite(t, shop)
	authority := testbed.NewAuthority(t)
	cert := authority.Issue(t, "monitor")
	s.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority.Pool}}
	s.shell.Env = append(s.shell.Env, "AMQPROUTE_BASIC_AUTH=ada:one,bob:bobs-password")
	s.start("--basic-auth-file", s.shell.Write("users", "eve:th,ree\r\n"), "--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile, "--log-level", "info")
	if !strings.HasPrefix(s.url, "https://") {
		t.Fatal("the monitor is at", s.url)
	}
	for _, path := range []string{"/", "/api/queues", "/metrics", "/static/app.js", "/frame", "/api/dead/body", "/absent"} {
		s.want(s.send(path, ""), http.StatusUnauthorized, "log in")
		s.want(s.send(path, "", basic("ada:bobs-password")...), http.StatusUnauthorized, "log in")
	}
	for _, login := range []string{"ada:one", "bob:bobs-password", "eve:th,ree"} {
		s.want(s.send("/api/queues", "", basic(login)...), http.StatusOK, `"sms"`)
	}
	s.park("sms", failed("sms", "x", "refused"))
	s.want(s.send("/api/dead/discard", `{"queue":"sms","all":true}`, basic("bob:bobs-password")...), http.StatusOK, `"count":1`)

	s.monitor.Signal(syscall.SIGTERM)
	if log := s.monitor.Wait().OK().Stderr; !strings.Contains(log, "user=bob") || strings.Contains(log, "bobs-password") {
		t.Errorf("the log should name the user and not the password:\n%s", log)
	}
}

func TestOnlyAProperRequestChangesAnything(t *testing.T) {
	s := newSite(t, shop).start("--allow-host", "queues.example")
	s.park("sms", failed("sms", "precious", "refused"))
	const path, all = "/api/dead/discard", `{"queue":"sms","all":true}`
	s.want(s.send(path+"?queue=sms&all=true", ""), http.StatusMethodNotAllowed, "")
	s.want(s.send(path, all, "Sec-Fetch-Site", "cross-site"), http.StatusForbidden, "other sites")
	s.want(s.send(path, all, "Origin", "http://other.example"), http.StatusForbidden, "other sites")
	s.want(s.send(path, all, "Host", "other.example", "Sec-Fetch-Site", "same-origin"), http.StatusMisdirectedRequest, "--allow-host")
	s.want(s.send("/api/dead?queue=sms", "", "Host", "other.example"), http.StatusMisdirectedRequest, "--allow-host")
	s.want(s.send(path, all, "Content-Type", "text/plain"), http.StatusUnsupportedMediaType, "application/json")
	s.want(s.send(path, `{"queue":"`+strings.Repeat("x", 70_000)+`"}`), http.StatusRequestEntityTooLarge, "64 KiB")
	for body, want := range map[string]string{
		`{"queue":"sms"}`:                       "one of",
		`{"queue":"sms","group":""}`:            "one of",
		`{"queue":"sms","all":true,"ref":"a"}`:  "one of",
		`{"queue":"sms","all":true,"limt":1}`:   "unknown field",
		`{"queue":"sms","all":true,"limit":-1}`: "1 or more",
		`{"queue":"sms","all":true,"limit":0}`:  "1 or more",
		`{"queue":"sms","all":"yes"}`:           "cannot be a string",
		all + all:                               "more than one",
		`queue=sms`:                             "not a valid request",
	} {
		s.want(s.send(path, body), http.StatusBadRequest, want)
	}
	s.wantParked("sms", "precious")

	s.want(s.send(path, all, "Host", "queues.example", "Origin", "https://queues.example"), http.StatusOK, `"count":1`)
	s.wantParked("sms")
}

func TestReadOnly(t *testing.T) {
	s := newSite(t, shop).start("--read-only")
	s.park("sms", failed("sms", "precious", "refused"))
	for _, path := range []string{"dead/replay", "dead/discard", "control", "schedules/pause", "schedules/resume"} {
		s.want(s.send("/api/"+path, `{"queue":"sms","all":true}`), http.StatusForbidden, "read-only")
	}
	page := s.send("/dead?queue=sms", "")
	if s.want(page, http.StatusOK, "precious"); strings.Contains(page.text, "data-post") {
		t.Error("the page offers a change")
	}
	s.wantParked("sms", "precious")
}
