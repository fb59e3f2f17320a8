package contentfilter

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"time"
)

const clamdTimeout = time.Minute

// scanForMalware returns nil only if the clamd at address reports each of inputs as clean.
func scanForMalware(ctx context.Context, address string, inputs [][]byte) error {
	ctx, cancel := context.WithTimeout(ctx, clamdTimeout)
	defer cancel()
	for _, input := range inputs {
		verdict, err := queryClamd(ctx, address, input)
		switch {
		case strings.HasSuffix(verdict, " FOUND"):
			return newRefusal("the malware scanner found %.100s", strings.TrimSuffix(verdict, " FOUND"))
		case err != nil:
			// err is omitted because it contains clamd's address, and the caller sees this refusal.
			return refusal("the malware scanner (results.clamd) could not scan the result: clamd is unreachable or the connection failed")
		case verdict != "OK":
			return newRefusal("the malware scanner (results.clamd) could not scan the result: clamd responded %.80q", verdict)
		}
	}
	return nil
}

// queryClamd sends data in one INSTREAM command, as specified in clamd(8).
func queryClamd(ctx context.Context, address string, data []byte) (verdict string, err error) {
	network := "tcp"
	if strings.Contains(address, "/") {
		network = "unix"
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := net.Buffers{binary.BigEndian.AppendUint32([]byte("zINSTREAM\x00"), uint32(len(data))), data}
	if len(data) > 0 {
		request = append(request, make([]byte, 4)) // An empty chunk ends the stream.
	}
	if _, err := request.WriteTo(conn); err != nil {
		return "", err
	}
	response, err := bufio.NewReader(io.LimitReader(conn, 1024)).ReadString(0)
	return strings.TrimPrefix(strings.TrimSuffix(response, "\x00"), "stream: "), err
}
