package keyset

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"writ/events/api"
)

const maxResponseBytes = 1 << 20

// Client is the HTTP client for requests to issuers. It does not follow redirects, which could send a secret to another host or
// downgrade from TLS.
var Client = &http.Client{
	Timeout:       2 * fetchTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// CheckURL returns an error unless address is an absolute URL without user information that uses HTTPS, or HTTP with a loopback
// host.
func CheckURL(address string) error {
	u, err := url.Parse(address)
	// These errors do not quote address, which may contain a password.
	if err != nil { // The parse error quotes address.
		return errors.New("must be an absolute URL, such as https://login.example.com, but has invalid URL syntax")
	}
	if u.Host == "" {
		return errors.New("must be an absolute URL, such as https://login.example.com, but has no host")
	}
	if u.User != nil {
		return errors.New("must be an absolute URL without a user name or password")
	}
	if u.Scheme != "https" && (u.Scheme != "http" || !api.IsLoopback(u.Hostname())) {
		return fmt.Errorf("%s must use https, or http with a loopback host", address)
	}
	return nil
}

// GetJSON is FetchJSON for a GET of address, which must pass CheckURL.
func GetJSON[T any](ctx context.Context, address string) (*T, error) {
	if err := CheckURL(address); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	return FetchJSON[T](request)
}

// FetchJSON sends request to an issuer, and decodes the body of a 200 response.
func FetchJSON[T any](request *http.Request) (*T, error) {
	request.Header.Set("Accept", "application/json, application/jwk-set+json")
	response, err := Client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s %s returned status %d, expected 200", request.Method, request.URL, response.StatusCode)
	}
	value := new(T)
	if err := json.UnmarshalRead(io.LimitReader(response.Body, maxResponseBytes), value); err != nil {
		return nil, fmt.Errorf("decode the response of %s: %w", request.URL, err)
	}
	return value, nil
}
