package protocol

import (
	"bytes"
	"compress/bzip2"
	"compress/zlib"
	"fmt"
	"io"
)

const (
	zlibCompression  = "application/x-gzip" // Celery's name for zlib
	bzip2Compression = "application/x-bz2"
)

func compress(body []byte) []byte {
	var out bytes.Buffer
	w := zlib.NewWriter(&out)
	_, _ = w.Write(body) // a bytes.Buffer does not fail
	_ = w.Close()
	return out.Bytes()
}

// decompress stops reading at MaxBody, however much the stream holds.
func decompress(method string, body []byte) (out []byte, err error) {
	var r io.Reader
	switch method {
	case zlibCompression:
		r, err = zlib.NewReader(bytes.NewReader(body))
	case bzip2Compression:
		r = bzip2.NewReader(bytes.NewReader(body))
	default:
		return nil, fmt.Errorf("%w: the compression is %.80q; use gzip, zlib or bzip2", ErrUnsupported, method)
	}
	if err == nil {
		out, err = io.ReadAll(io.LimitReader(r, MaxBody+1))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: cannot decompress the body: %w", ErrMalformed, err)
	}
	if len(out) > MaxBody {
		return nil, fmt.Errorf("%w: the body decompresses to more than %d bytes", ErrTooLarge, MaxBody)
	}
	return out, nil
}
