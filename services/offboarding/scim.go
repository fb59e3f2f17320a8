package offboarding

import (
	"crypto/subtle"
	"encoding/json/v2"
	"net/http"
	"strings"
	"sync"

	"github.com/elimity-com/scim"
	scimerrors "github.com/elimity-com/scim/errors"
	"github.com/elimity-com/scim/optional"
	"github.com/elimity-com/scim/schema"
)

const (
	maxSCIMBodyBytes = 256 << 10
	maxSCIMPageSize  = 200
)

var loadUserType = sync.OnceValue(func() scim.ResourceType {
	schema.SetAllowStringValues(true) // Entra ID sends active as the string "False".
	return scim.ResourceType{
		ID: optional.NewString("User"), Name: "User", Endpoint: "/Users", Schema: schema.CoreUserSchema(),
		SchemaExtensions: []scim.SchemaExtension{{Schema: schema.ExtensionEnterpriseUser()}},
	}
})

func (s *Service) serveSCIM(w http.ResponseWriter, r *http.Request) {
	provisioner := s.Verifier.FindProvisioner(r.PathValue("issuer"))
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if provisioner == nil || !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(token), []byte(provisioner.Token)) != 1 {
		w.Header().Set("WWW-Authenticate", "Bearer")
		writeSCIMError(w, http.StatusUnauthorized, "expected the bearer token in scim.token of the issuer that the path names")
		return
	}
	store, err := s.OpenStore(r.Context())
	if err != nil {
		s.Logger.Warn("a SCIM request failed", "error", err)
		writeSCIMError(w, http.StatusServiceUnavailable, "writ's storage is not available; try again")
		return
	}
	userType, pathPrefix := loadUserType(), "/scim/"+provisioner.IssuerName
	userType.Handler = userHandler{&userDirectory{service: s, store: store, provisioner: provisioner}}
	server, _ := scim.NewServer(&scim.ServerArgs{ // It fails only for a nil argument.
		ResourceTypes: []scim.ResourceType{userType},
		ServiceProviderConfig: &scim.ServiceProviderConfig{
			SupportPatch: true, SupportFiltering: true, MaxResults: maxSCIMPageSize,
			AuthenticationSchemes: []scim.AuthenticationScheme{{Type: scim.AuthenticationTypeOauthBearerToken, Name: "Bearer token", Description: "The issuer's scim.token.", Primary: true}},
		},
	}, scim.WithBaseURL(s.Verifier.URL()+pathPrefix+"/v2"))
	http.MaxBytesHandler(http.StripPrefix(pathPrefix, server), maxSCIMBodyBytes).ServeHTTP(w, r)
}

func writeSCIMError(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/scim+json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, scimerrors.ScimError{Status: status, Detail: detail}) // fails only if the issuer has disconnected
}
