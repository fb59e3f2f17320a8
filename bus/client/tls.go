package client

import (
	"crypto/tls"
	"net/http"

	"github.com/nats-io/nats.go"
)

// WithRootCAs returns an option for Connect that requires TLS on the bus, and trusts only the certificate authorities in the PEM files
// at paths. The files are read again for each connection.
func WithRootCAs(paths ...string) nats.Option { return nats.RootCAs(paths...) }

// WithTLSConfig returns an option for Connect that requires TLS on the bus, and uses config.
func WithTLSConfig(config *tls.Config) nats.Option { return nats.Secure(config) }

// newHTTPClient returns an HTTP client with the TLS settings of options.
func newHTTPClient(options []nats.Option) (*http.Client, error) {
	var settings nats.Options
	for _, option := range options {
		if option == nil {
			continue
		}
		if err := option(&settings); err != nil {
			return nil, err
		}
	}
	if settings.TLSConfig == nil {
		return http.DefaultClient, nil
	}
	config := settings.TLSConfig.Clone()
	if settings.RootCAsCB != nil {
		var err error
		if config.RootCAs, err = settings.RootCAsCB(); err != nil {
			return nil, err
		}
	}
	return &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true}}, nil
}
