package authserver

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/zitadel/oidc/v3/pkg/oidc"

	"writ/events"
	"writ/events/api"
	"writ/services/ingress"
)

// maxRegisteredURIBytes limits the total length of a registration's redirect URIs, because its client ID contains them.
const maxRegisteredURIBytes = 2048

// registration is the content of a client ID. writ stores no registration, so their number needs no limit.
type registration struct {
	ID string `json:"id"`
	clientMetadata
}

type registrationResponse struct {
	ClientID string `json:"client_id"`
	IssuedAt int64  `json:"client_id_issued_at"`
	clientMetadata
	AuthMethod    oidc.AuthMethod     `json:"token_endpoint_auth_method"`
	GrantTypes    []oidc.GrantType    `json:"grant_types"`
	ResponseTypes []oidc.ResponseType `json:"response_types"`
}

// ServeRegistration serves dynamic client registration (RFC 7591). Every client is registered as a public client, whichever
// authentication method it requests.
func (s *Server) ServeRegistration(w http.ResponseWriter, r *http.Request) {
	if !s.settings.Load().isAdvertised {
		writeJSON(w, http.StatusForbidden, api.OAuthError{Code: "access_denied", Description: notAdvertisedDetail})
		return
	}
	var metadata clientMetadata
	if err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxRequestBytes), &metadata); err != nil {
		description := fmt.Sprintf("the body must be a JSON object of at most %d bytes: %s", maxRequestBytes, ingress.DescribeDecodeError(err))
		writeJSON(w, http.StatusBadRequest, api.OAuthError{Code: "invalid_client_metadata", Description: description})
		return
	}
	switch c, err := s.registerClient(metadata); {
	case errors.Is(err, errRedirectURI):
		writeJSON(w, http.StatusBadRequest, api.OAuthError{Code: "invalid_redirect_uri", Description: err.Error()})
	case err != nil:
		writeJSON(w, http.StatusBadRequest, api.OAuthError{Code: "invalid_client_metadata", Description: err.Error()})
	default:
		writeJSON(w, http.StatusCreated, registrationResponse{c.id, time.Now().Unix(), c.metadata, c.AuthMethod(), c.GrantTypes(), c.ResponseTypes()})
	}
}

func (s *Server) registerClient(metadata clientMetadata) (*client, error) {
	if err := metadata.validate(); err != nil {
		return nil, err
	}
	if length := len(strings.Join(metadata.RedirectURIs, `","`)); length > maxRegisteredURIBytes {
		return nil, fmt.Errorf("%w: redirect_uris has %d bytes in total, and the maximum is %d", errRedirectURI, length, maxRegisteredURIBytes)
	}
	id, err := signValue(s.Issuer, kindClient, &registration{events.NewID(), metadata})
	return &client{id: id, metadata: metadata}, err
}

// findRegisteredClient returns the client that registerClient returned with id.
func (s *Server) findRegisteredClient(id string) (*client, error) {
	registered := verifyValue[registration](s.Issuer, kindClient, id)
	if registered == nil {
		return nil, fmt.Errorf("client_id %.40q was not issued by this writ installation: remove the host's stored registration, and sign in again", id)
	}
	return &client{id: id, metadata: registered.clientMetadata}, nil
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body) // fails only if the client has disconnected
}
