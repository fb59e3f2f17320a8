package upstream

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// maxZstdWindowBytes is the largest window that RFC 9659 allows in HTTP.
const maxZstdWindowBytes = 8 << 20

// decodingBody decodes a response body. It creates its decoder on the first read, because that blocks until the server has sent
// data.
type decodingBody struct {
	io.ReadCloser
	encoding string
	decoder  io.Reader
}

// decodeBody makes resp.Body return the decoded content. Some servers compress although writ requests no encoding. Size limits
// apply to the decoded bytes.
func decodeBody(resp *http.Response) {
	if encoding := strings.ToLower(resp.Header.Get("Content-Encoding")); encoding != "" && encoding != "identity" {
		resp.Body, resp.ContentLength = &decodingBody{ReadCloser: resp.Body, encoding: encoding}, -1
	}
}

func (b *decodingBody) Read(p []byte) (int, error) {
	if b.decoder == nil {
		decoder, err := b.newDecoder()
		if err != nil {
			return 0, err
		}
		b.decoder = decoder
	}
	return b.decoder.Read(p)
}

func (b *decodingBody) newDecoder() (io.Reader, error) {
	switch b.encoding {
	case "gzip", "x-gzip":
		return gzip.NewReader(b.ReadCloser)
	case "deflate":
		// Servers send this encoding both with and without the zlib header, whose first byte names method 8.
		input := bufio.NewReader(b.ReadCloser)
		if first, err := input.Peek(1); err == nil && first[0]&0x0f == 8 {
			return zlib.NewReader(input)
		}
		return flate.NewReader(input), nil
	case "zstd":
		return zstd.NewReader(b.ReadCloser, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
	case "br":
		return brotli.NewReader(b.ReadCloser), nil
	}
	return b.ReadCloser, nil // As in fetch, a value that names no known encoding, such as utf-8, is ignored.
}

var byteOrderMark = []byte("\xef\xbb\xbf")

// skipByteOrderMark discards a UTF-8 byte order mark at the start of input. It blocks until input has data.
func skipByteOrderMark(input *bufio.Reader) error {
	first, err := input.Peek(1)
	if err != nil || first[0] != byteOrderMark[0] {
		return ignoreEOF(err)
	}
	if start, _ := input.Peek(len(byteOrderMark)); bytes.Equal(start, byteOrderMark) {
		_, err = input.Discard(len(byteOrderMark))
	}
	return err
}

func ignoreEOF(err error) error {
	if err == io.EOF { //nolint:errorlint // A Reader returns io.EOF unwrapped.
		return nil
	}
	return err
}
