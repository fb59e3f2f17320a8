package slow

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/bulk"
)

// startBlockingScanner starts a fake clamd that reports every stream as clean after released is closed, and returns its address.
func startBlockingScanner(t *testing.T, released <-chan struct{}) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				in := bufio.NewReader(conn)
				_, _ = in.ReadString(0) // The next read fails too.
				for size := uint32(0); binary.Read(in, binary.BigEndian, &size) == nil && size > 0; {
					_, _ = io.CopyN(io.Discard, in, int64(size))
				}
				<-released
				fmt.Fprint(conn, "stream: OK\x00")
			}(conn)
		}
	}()
	return listener.Addr().String()
}

func TestResultWaitingForMemoryExtendsTimeout(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(bulk.ServeHTTP))
	t.Cleanup(server.Close)
	released := make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	w := harness.New(t, fmt.Sprintf("upstreams: {bulk: {url: %q, results: {clamd: %q}, tools: {transfer: {timeout: 3s}}}}\nrules: [{then: allow}]",
		server.URL, startBlockingScanner(t, released)))
	w.Env = []string{"GOMEMLIMIT=128MiB"}
	w.Start()
	client, token := connectBulk(t, w, "ann"), w.MintAgentToken("ann", "clerk")

	// One result holds the whole share for results while it is scanned, and the other waits.
	var calls sync.WaitGroup
	for _, key := range []string{"a", "b"} {
		calls.Go(func() {
			assertState(t, client, bulk.Call{Protocol: bulk.MCP, Tool: bulk.ToolName, Key: key, ResultSize: 2_000_000}, events.Committed)
		})
	}
	testutil.WaitUntil(t, "the call to be recorded", func() bool {
		return w.SendHTTP(token, http.MethodGet, "/v1/operations?key=b", "").Status == http.StatusOK
	})
	// Without an extension, the leader abandons a job 10 s after its timeout.
	if response := w.SendHTTP(token, http.MethodGet, "/v1/operations?key=b&wait=14s", ""); !strings.Contains(string(response.Body), `"state":"started"`) {
		t.Errorf("expected the state started, got %s", response)
	}
	release()
	calls.Wait()
}
