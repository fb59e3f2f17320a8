package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

const (
	callRequest = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay"}}`
	listRequest = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
	okResponse  = `{"jsonrpc":"2.0","id":1,"result":{}}`
)

func writeOKResponse(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, okResponse) }

func abortConnection(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func newStatusHandler(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "rejected", status)
	}
}

func TestRunResendsOnlyWhenSafe(t *testing.T) {
	const progress = `{"jsonrpc":"2.0","method":"notifications/progress"}`
	writeEventStream := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = fmt.Fprintf(w, "data: %s\n\ndata: %s\n\n", progress, okResponse)
	}
	for _, test := range []struct {
		name, request string
		// firstHandler serves the first HTTP request. Later ones get okResponse.
		firstHandler     http.HandlerFunc
		wantOutput       string
		wantRequestCount int32
	}{
		{"JSON response", callRequest, writeOKResponse, okResponse + "\n", 1},
		{"event stream", callRequest, writeEventStream, progress + "\n" + okResponse + "\n", 1},
		{"call is not resent after a lost connection", callRequest, abortConnection, "may or may not have run", 1},
		{"list is resent after a lost connection", listRequest, abortConnection, okResponse, 2},
		{"call is resent after 503 with Retry-After", callRequest, newStatusHandler(http.StatusServiceUnavailable), okResponse, 2},
		{"call is resent with a new token after 401", callRequest, newStatusHandler(http.StatusUnauthorized), okResponse, 2},
		{"403 is permanent", callRequest, newStatusHandler(http.StatusForbidden), "Nothing ran: writ returned HTTP 403", 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			var requestCount, tokenCount atomic.Int32
			gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if got, want := r.Header.Get("Authorization"), fmt.Sprint("Bearer ", tokenCount.Load()); got != want {
					t.Errorf("Authorization = %q, want %q", got, want)
				}
				if requestCount.Add(1) == 1 {
					test.firstHandler(w, r)
				} else {
					writeOKResponse(w, r)
				}
			}))
			defer gateway.Close()
			locate := func(context.Context) (string, string, error) { return gateway.URL, fmt.Sprint(tokenCount.Add(1)), nil }
			var output strings.Builder
			if err := Run(t.Context(), strings.NewReader(test.request+"\n"), &output, locate, Host{}); err != nil {
				t.Fatal(err)
			}
			if !strings.Contains(output.String(), test.wantOutput) || requestCount.Load() != test.wantRequestCount {
				t.Errorf("got %q after %d requests, want %q after %d", output.String(), requestCount.Load(), test.wantOutput, test.wantRequestCount)
			}
		})
	}
}

func TestRunRetriesLocateOnlyForErrServerDown(t *testing.T) {
	gateway := httptest.NewServer(http.HandlerFunc(writeOKResponse))
	defer gateway.Close()
	for firstErr, want := range map[error]string{ErrServerDown: okResponse, errors.New("no keyring"): "Nothing ran: no keyring"} {
		nextErr := firstErr
		locate := func(context.Context) (url, token string, err error) {
			err, nextErr = nextErr, nil
			return gateway.URL, "token", err
		}
		var output strings.Builder
		if err := Run(t.Context(), strings.NewReader(callRequest+"\n"), &output, locate, Host{}); err != nil || !strings.Contains(output.String(), want) {
			t.Errorf("after locate error %q: got %q, %v; want %q", firstErr, output.String(), err, want)
		}
	}
}
