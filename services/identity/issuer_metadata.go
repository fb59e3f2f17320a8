package identity

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"writ/services/keyset"
)

// issuerMetadata is the part of an issuer's OpenID Connect or RFC 8414 metadata that writ uses.
type issuerMetadata struct {
	Issuer           string `json:"issuer"`
	JWKSURL          string `json:"jwks_uri"`
	AuthorizationURL string `json:"authorization_endpoint"`
	TokenURL         string `json:"token_endpoint"`
	IntrospectionURL string `json:"introspection_endpoint"`
	// SendsIssParameter declares an iss parameter in every authorization response (RFC 9207).
	SendsIssParameter bool `json:"authorization_response_iss_parameter_supported"`
}

// listMetadataURLs returns the locations of the metadata of issuer: OpenID Connect appends its path, and RFC 8414 inserts it.
func listMetadataURLs(issuer *url.URL) []string {
	origin, path := issuer.Scheme+"://"+issuer.Host, strings.TrimSuffix(issuer.EscapedPath(), "/")
	return []string{origin + path + "/.well-known/openid-configuration", origin + serverMetadataPath + path}
}

// fetchMetadata returns the first of the issuer's metadata documents that exists.
func (external *externalIssuer) fetchMetadata(ctx context.Context) (*issuerMetadata, error) {
	issuer, err := url.Parse(external.URL)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, address := range listMetadataURLs(issuer) {
		metadata, err := keyset.GetJSON[issuerMetadata](ctx, address)
		if err == nil && metadata.Issuer == external.URL {
			return metadata, nil
		} else if err == nil {
			err = fmt.Errorf("%s names the issuer %.200q, expected %s", address, metadata.Issuer, external.URL)
		}
		errs = append(errs, err)
		if _, isUnreachable := errors.AsType[*url.Error](err); isUnreachable {
			break // The other location is on the same host.
		}
	}
	return nil, fmt.Errorf("fetch the metadata of %s: %w", external.URL, errors.Join(errs...))
}

func (external *externalIssuer) resolveJWKSURL(ctx context.Context) (string, error) {
	if external.JWKSURL != "" {
		return external.JWKSURL, nil
	}
	metadata, err := external.fetchMetadata(ctx)
	if err != nil {
		return "", err
	}
	return metadata.JWKSURL, nil
}
