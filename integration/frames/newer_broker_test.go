package frames_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/testbed"
)

// These tests make the real broker answer as releases do that cannot be
// installed beside it, by changing single frames on their way.

// rewrite puts a proxy before the consumers made from now on. change may alter
// a frame's payload in place, in either direction.
func (s *scene) rewrite(change func(payload []byte)) {
	s.Helper()
	address, err := url.Parse(s.url)
	require.NoError(s, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s, err)
	s.Cleanup(func() { _ = listener.Close() })
	broker := address.Host
	address.Host = listener.Addr().String()
	s.url = address.String()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", broker)
			if err != nil {
				_ = client.Close()
				continue
			}
			go forwardFrames(server, client, len("AMQP0091"), change)
			go forwardFrames(client, server, 0, change)
		}
	}()
}

func forwardFrames(to, from net.Conn, greeting int, change func([]byte)) {
	defer to.Close()
	_, err := io.CopyN(to, from, int64(greeting))
	for start := make([]byte, 7); err == nil; {
		if _, err = io.ReadFull(from, start); err != nil {
			return
		}
		rest := make([]byte, binary.BigEndian.Uint32(start[3:])+1)
		if _, err = io.ReadFull(from, rest); err == nil {
			change(rest[:len(rest)-1])
			_, err = to.Write(append(start[:7:7], rest...))
		}
	}
}

// needConfigure turns a passive declare into a real one, which the broker refuses
// to a user without the configure permission.
func needConfigure(method string, shortStrings int) func([]byte) {
	return func(payload []byte) {
		if !bytes.HasPrefix(payload, []byte(method)) {
			return
		}
		at := len(method) + 2
		for range shortStrings {
			at += 1 + int(payload[at])
		}
		payload[at] &^= 1
	}
}

const queueDeclare, exchangeDeclare = "\x00\x32\x00\x0a", "\x00\x28\x00\x0a"

func (s *scene) restrict(permissions string) {
	s.url = testbed.Restricted(s, s.url, s.vhost.ManagementURL, s.vhost.Name, permissions)
}

const consumersRights = `{"configure": "^$", "write": "^work\\.", "read": "^work$"}`

func TestAConsumerRunsWhereCountsNeedTheConfigurePermission(t *testing.T) {
	s := stage(t, workFile("retry: {delays: [10ms]}"))
	const n = 200
	for i := range n {
		s.send("tasks", amqp.Publishing{Body: fmt.Append(nil, i)})
	}
	s.restrict(consumersRights)
	s.rewrite(needConfigure(queueDeclare, 1))
	in := s.consume("work", errors.New("no"))
	s.awaitReady("work.dead", n)
	in.await(s, n)
	require.Len(t, in.order, 2*n)
}

func TestDeadLettersAreReadWherePassiveDeclaresNeedAPermission(t *testing.T) {
	s := stage(t, workFile("retry: {}"))
	s.send("work.dead.in", amqp.Publishing{})
	s.restrict(`{"configure": "^amqproute\\.lock\\.", "write": "^$", "read": "^work\\.dead$"}`)
	count := func(config deadletter.Config) (int, error) {
		config.URL = s.url
		client, err := deadletter.New(config)
		require.NoError(t, err)
		return client.Count(t.Context(), "work.dead", deadletter.Filter{})
	}

	s.rewrite(needConfigure(exchangeDeclare, 2))
	n, err := count(deadletter.Config{Topology: s.vhost.Topology})
	require.NoError(t, err)
	require.Equal(t, 1, n)
	_, err = count(deadletter.Config{})
	require.ErrorContains(t, err, `give the topology file, or read permission on "work.dead.in"`)

	s.rewrite(func(payload []byte) {
		if bytes.Contains(payload, []byte("\x09work.dead")) {
			needConfigure(queueDeclare, 1)(payload)
		}
	})
	_, err = count(deadletter.Config{Topology: s.vhost.Topology})
	require.ErrorContains(t, err, "grant that, or upgrade the broker")
}

func TestAMessageThatWasOnlyHandedBackGetsNoStrike(t *testing.T) {
	s := stage(t, workFile("concurrency: 2"))
	s.send("tasks", amqp.Publishing{Body: []byte("good")})
	for range 6 { // more often than it takes for a strike
		s.awaitReady("work", 1)
		d, _, err := s.channel.Get("work", false)
		require.NoError(t, err)
		require.NoError(t, d.Nack(false, true))
	}
	s.restrict(consumersRights)
	s.rewrite(func(payload []byte) {
		copy(payload, bytes.ReplaceAll(payload, []byte("x-delivery-count"), []byte("x-acquired-count")))
	})
	require.True(t, s.consume("work", nil).await(s, 1)["good"].Redelivered, "a strike replaces the message by a copy")
}
