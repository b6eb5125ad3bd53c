package access

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func someUsers(t *testing.T) (users Users) {
	t.Helper()
	if err := users.AddList("ada:one,bob:t:w:o"); err != nil {
		t.Fatal(err)
	}
	return users
}

// New never listens, so none of these addresses is ever opened.
func TestOnlyLoopbackGoesWithoutLogin(t *testing.T) {
	for _, address := range []string{"", "127.0.0.1:0", "127.8.9.1:80", "[::1]:5555", "localhost:5555", "LOCALHOST:1"} {
		if gate, err := New(Config{Address: address}); err != nil || gate.Cleartext() {
			t.Errorf("%q: %v", address, err)
		}
	}
	for _, address := range []string{
		":5555", "0.0.0.0:5555", "[::]:5555", "192.0.2.1:80", "[2001:db8::1]:80", "host.example:80",
		"localhost.example:80", "127.0.0.1.example:80", "0:80", "127.1:80",
	} {
		if _, err := New(Config{Address: address}); !errors.Is(err, ErrNeedsLogin) {
			t.Errorf("%q without users: got %v, want ErrNeedsLogin", address, err)
		}
		if gate, err := New(Config{Address: address, Users: someUsers(t)}); err != nil || !gate.Cleartext() {
			t.Errorf("%q with users: %v", address, err)
		}
	}
}

func TestBadConfigurations(t *testing.T) {
	for want, configs := range map[string][]Config{
		"HOST:PORT":       {{Address: "5555"}, {Address: "localhost"}, {Address: "localhost:99999"}, {Address: "http://localhost:1"}},
		"one plain name":  {{Hosts: []string{"*"}}, {Hosts: []string{"https://a.example"}}, {Hosts: []string{""}}},
		"and its key":     {{CertFile: "a"}, {KeyFile: "b"}},
		"TLS certificate": {{CertFile: "absent", KeyFile: "absent"}},
	} {
		for _, config := range configs {
			if _, err := New(config); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%+v: got %v, want %q", config, err, want)
			}
		}
	}
}

func TestCheck(t *testing.T) {
	open, proxied := Config{}, Config{Hosts: []string{"Queues.Example"}}
	locked, public := Config{Users: someUsers(t)}, Config{Address: ":5555", Users: someUsers(t)}
	named := Config{Address: ":5555", Users: someUsers(t), Hosts: []string{"queues.example"}}
	for _, c := range []struct {
		name    string
		config  Config
		request string // method, host, and then headers and a login as NAME=VALUE
		want    int
	}{
		{"address", open, "GET 127.0.0.1:5555", 0},
		{"IPv6", open, "GET [::1]:5555", 0},
		{"localhost through a tunnel", open, "GET localhost:9000", 0},
		{"rebound name", open, "GET other.example:5555", 421},
		{"rebound name, same origin", open, "POST other.example Sec-Fetch-Site=same-origin", 421},
		{"name that starts like ours", open, "GET localhost.other.example", 421},
		{"rebound name with a login", locked, "GET other.example login=ada:one", 421},
		{"allowed name", proxied, "GET queues.example.:443", 0},
		{"name beside the allowed one", proxied, "GET other.example", 421},
		{"any name beyond loopback", public, "GET queues.example login=ada:one", 0},
		{"any name needs the login", public, "GET other.example", 401},
		{"names beyond loopback, narrowed", named, "GET other.example login=ada:one", 421},

		{"script", open, "POST localhost", 0},
		{"own page", open, "POST localhost Sec-Fetch-Site=same-origin Origin=http://localhost", 0},
		{"other site", open, "POST localhost Sec-Fetch-Site=cross-site Sec-Fetch-Dest=document", 403},
		{"other port", open, "POST localhost:5555 Sec-Fetch-Site=same-site", 403},
		{"other site, old browser", open, "POST localhost Origin=http://other.example", 403},
		{"other site with the login", locked, "POST localhost Sec-Fetch-Site=cross-site login=ada:one", 403},
		{"image on another site", open, "GET localhost Sec-Fetch-Site=cross-site Sec-Fetch-Dest=image", 403},
		{"link on another site", open, "GET localhost Sec-Fetch-Site=cross-site Sec-Fetch-Dest=document", 0},

		{"no login", locked, "GET localhost", 401},
		{"first user", locked, "GET localhost login=ada:one", 0},
		{"colons in a password", locked, "GET localhost login=bob:t:w:o", 0},
		{"another's password", locked, "GET localhost login=bob:one", 401},
		{"read-only look", Config{ReadOnly: true}, "GET localhost", 0},
		{"read-only change", Config{ReadOnly: true}, "POST localhost", 403},
	} {
		gate, err := New(c.config)
		if err != nil {
			t.Fatal(err)
		}
		words := strings.Fields(c.request)
		r, w := httptest.NewRequest(words[0], "/", nil), httptest.NewRecorder()
		r.Host = words[1]
		for _, word := range words[2:] {
			if name, value, _ := strings.Cut(word, "="); name == "login" {
				user, password, _ := strings.Cut(value, ":")
				r.SetBasicAuth(user, password)
			} else {
				r.Header.Set(name, value)
			}
		}
		got := 0
		if refusal := gate.Check(w, r); refusal != nil {
			got = refusal.Status
		}
		if asks := w.Header().Get("WWW-Authenticate") != ""; got != c.want || asks != (got == http.StatusUnauthorized) {
			t.Errorf("%s: got %d, want %d; asks for a login: %v", c.name, got, c.want, asks)
		}
	}
}

func addFile(t *testing.T, text string) (users Users, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "users")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	err = users.AddFile(path)
	return users, err
}

func TestUsersFileAsPeopleSaveIt(t *testing.T) {
	const clean = "# the team\nada:a,b#c\n\nzoë:two words\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean": clean, "CRLF": windows, "byte-order mark": "\uFEFF" + clean, "UTF-16": wide,
		"no last line feed": strings.TrimSpace(clean), "padded": strings.ReplaceAll(clean, "\n", " \n\t"),
	} {
		users, err := addFile(t, text)
		if err != nil || users.Len() != 2 || !users.admit("ada", "a,b#c") || !users.admit("zoë", "two words") {
			t.Errorf("%s: %d users, %v", name, users.Len(), err)
		}
	}
}

func TestBadLoginsAreRefusedAndNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "holds no login",
		"# nobody\n":                        "holds no login",
		"ada:one\nsecret\n":                 "users:2: write a login as USER:PASSWORD",
		":secret":                           "user name is empty",
		"secret:":                           "password is empty",
		"ada: secret":                       "space beside the colon",
		"ada:secr\xe9t":                     "not UTF-8",
		"ada:$apr1$secret$abcdef":           "htpasswd hash",
		strings.Repeat("#", maxUsersFile+1): "larger than 1 MiB",
	} {
		if _, err := addFile(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.30q: got %v, want %q", text, err, want)
		}
	}
	var users Users
	if err := users.AddList("ada:top,secret"); err == nil || !strings.Contains(err.Error(), "in a file") || strings.Contains(err.Error(), "secret") {
		t.Errorf("a comma in a password: got %v", err)
	}
}
