package testbed_test

import (
	"bufio"
	"fmt"
	"net"
	"net/url"
	"testing"

	"github.com/amqproute/amqproute/internal/testbed"
)

func TestRedisKeepsItsDataThroughAKill(t *testing.T) {
	t.Parallel()
	redis := testbed.NewRedis(t)
	increment := func() string {
		u, _ := url.Parse(redis.URL)
		conn, err := net.Dial("tcp", u.Host)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, "INCR n\r\n")
		answer, _ := bufio.NewReader(conn).ReadString('\n')
		return answer
	}

	increment()
	if err := redis.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := increment(); got != ":2\r\n" {
		t.Errorf("the second increment gave %q", got)
	}
}
