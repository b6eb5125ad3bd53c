package testbed

import (
	"crypto/rand"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// Manage makes a call to a broker's management API, which must succeed.
func Manage(t testing.TB, managementURL, method, path, body string) {
	t.Helper()
	request, err := http.NewRequest(method, strings.TrimSuffix(managementURL, "/")+"/api/"+path, strings.NewReader(body)) //nolint:noctx // cleanups call it too
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true // the broker hangs up on an idle connection, which would now and then meet a request
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s", method, path, response.Status)
	}
}

// Restricted returns amqpURL with the login of a user who has these permissions in the vhost until the test ends.
func Restricted(t testing.TB, amqpURL, managementURL, vhost, permissions string) string {
	t.Helper()
	user := "user-" + rand.Text()
	Manage(t, managementURL, http.MethodPut, "users/"+user, `{"password": "secret", "tags": ""}`)
	t.Cleanup(func() { Manage(t, managementURL, http.MethodDelete, "users/"+user, "") })
	Manage(t, managementURL, http.MethodPut, "permissions/"+url.PathEscape(vhost)+"/"+user, permissions)
	address, err := url.Parse(amqpURL)
	if err != nil {
		t.Fatal(err)
	}
	address.User = url.UserPassword(user, "secret")
	return address.String()
}
