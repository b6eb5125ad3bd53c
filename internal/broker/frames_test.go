package broker

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

// recording is a connection that reads from one place and writes to another.
type recording struct {
	net.Conn
	from io.Reader
	to   bytes.Buffer
}

func (r *recording) Read(p []byte) (int, error)  { return r.from.Read(p) }
func (r *recording) Write(p []byte) (int, error) { return r.to.Write(p) }

func frame(kind byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{kind, 0, 1}, uint32(len(payload)))) + payload + "\xce"
}

func TestFramesAreAdaptedHoweverTheStreamIsCut(t *testing.T) {
	const beforeFlags, limit, noLimit = "\x00\x3c\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00", "\x00\x02\x00\x00", "\x00\x00\x00\x00"
	tuning := func(method, frameMax string) string { return frame(methodFrame, method+"\x07\xff"+frameMax+"\x00\x3c") }
	// A body may look like a frame, and a heartbeat has no payload.
	stated := frame(contentHeader, beforeFlags+"\x18\x00\x02\x00")
	others := frame(3, strings.Repeat(stated, 4000)) + frame(8, "")

	for _, piece := range []int{1, 5, 4096, 1 << 20} {
		conn := &recording{from: strings.NewReader(tuning(tune, limit) + stated + others)}
		if piece == 1 {
			conn.from = iotest.OneByteReader(conn.from)
		}
		adapter := newFrameAdapter(conn)
		read, err := io.ReadAll(adapter)
		require.NoError(t, err)
		require.Equal(t, tuning(tune, noLimit)+frame(contentHeader, beforeFlags+"\x18\x00\x82\x00")+others, string(read))

		written := "AMQP0091" + tuning(tuneOK, noLimit) + others + frame(contentHeader, beforeFlags+"\x10\x00\x82")
		for part := range slices.Chunk([]byte(written), piece) {
			_, err := adapter.Write(part)
			require.NoError(t, err)
		}
		require.Equal(t, "AMQP0091"+tuning(tuneOK, limit)+others+stated, conn.to.String())
	}
}
