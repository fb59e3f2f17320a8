package client

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// staticTransport is an http.RoundTripper that returns its value as the body of every response, without using the network.
type staticTransport string

func (body staticTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Status: "200 OK", Body: io.NopCloser(strings.NewReader(string(body))), Request: r}, nil
}

func TestResolveBusURL(t *testing.T) {
	defer func(original http.RoundTripper) { http.DefaultClient.Transport = original }(http.DefaultClient.Transport)
	for _, test := range []struct{ address, response, want string }{
		{"nats://bus.example:4222", "", "nats://bus.example:4222"},
		{"http://localhost:7420/", `{"url":"nats://127.0.0.1:5"}`, "nats://127.0.0.1:5"},
		{"https://writ.example", `{"url":"tls://0.0.0.0:5"}`, "tls://writ.example:5"},
		{"https://writ.example", `{"url":"nats://127.0.0.1:5"}`, "only on its loopback interface"},
		{"https://writ.example", `<html>`, "is not a writ server"},
	} {
		http.DefaultClient.Transport = staticTransport(test.response)
		if got, err := resolveBusURL(t.Context(), test.address); !strings.Contains(fmt.Sprint(got, err), test.want) {
			t.Errorf("resolveBusURL(%s) with response %s = %q, %v; want %q", test.address, test.response, got, err, test.want)
		}
	}
}
