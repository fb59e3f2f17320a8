package slow

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/bulk"
)

func TestConnectionLimitsReserveFileDescriptors(t *testing.T) {
	const fileLimit = 256
	server := httptest.NewServer(http.HandlerFunc(bulk.ServeHTTP))
	t.Cleanup(server.Close)
	w := harness.New(t, bulk.FormatConfig(server.URL, fmt.Sprintf("[%q]", testutil.MustBuildProgram(t, "simulation/cmd/bulk")), "1m"))
	wrapper := w.WriteFile("limited-writ", fmt.Sprintf("#!/bin/sh\nulimit -n %d\nexec %q \"$@\"\n", fileLimit, testutil.RequireWritBinary(t)))
	if err := os.Chmod(wrapper, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("WRIT_BIN", wrapper)
	w.Start()
	client := connectBulk(t, w, "ann")

	var idle []net.Conn
	for _, url := range []string{w.URL, w.NATSURL} {
		_, address, _ := strings.Cut(url, "://")
		for range fileLimit + 50 {
			conn, err := net.Dial("tcp", address)
			if err != nil {
				t.Fatal(err)
			}
			// nats-server applies its cap only after it has accepted a connection, so wait for its first line.
			if url == w.NATSURL {
				if _, err := bufio.NewReader(conn).ReadString('\n'); err != nil {
					t.Fatal(err)
				}
			}
			idle = append(idle, conn)
		}
	}
	// The bus connection was open before the others. Each call stores payloads, and dials its upstream.
	for i := range 4 {
		assertState(t, client, bulk.Call{Protocol: bulk.Bus, Tool: "http_transfer", Key: fmt.Sprint(i), ArgumentSize: 5_000_000, ResultSize: 5_000_000}, events.Committed)
	}
	for _, conn := range idle {
		_ = conn.Close()
	}
	for _, call := range bulk.MakeCalls("afterwards", 3, 0, 0) {
		assertState(t, client, call, events.Committed)
	}
	if log := w.ReadLog(); strings.Contains(log, "too many open files") {
		t.Errorf("the server ran out of descriptors")
	}
}
