package client

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestResolveBusURLTrustsPrivateCA(t *testing.T) {
	const busURL = "tls://127.0.0.1:5"
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"url":"`+busURL+`"}`) }))
	defer server.Close()
	caPath, roots := filepath.Join(t.TempDir(), "ca.pem"), x509.NewCertPool()
	roots.AddCert(server.Certificate())
	if err := os.WriteFile(caPath, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, option := range []nats.Option{WithRootCAs(caPath), WithTLSConfig(&tls.Config{RootCAs: roots})} {
		if got, err := resolveBusURL(t.Context(), server.URL, option); got != busURL {
			t.Errorf("resolveBusURL = %q, %v; want %q", got, err, busURL)
		}
	}
	if _, err := resolveBusURL(t.Context(), server.URL); err == nil {
		t.Error("resolveBusURL trusted the private CA without an option")
	}
}
