package node

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"writ/events/api"
	"writ/services/config"
	"writ/services/console/authserver"
	"writ/services/executor/contentfilter"
	"writ/services/identity"
)

const maxHostStoreBytes = 256 << 20

// startAuthServer serves the authorization server for agent hosts. exchange serves the token endpoint's other requests.
func (n *Node) startAuthServer(ctx context.Context, file *config.File, exchange http.Handler) error {
	store, err := n.Bus.OpenVersionedStore(ctx, "hosts", maxHostStoreBytes)
	if err != nil {
		return err
	}
	n.authServer = authserver.New(authserver.Options{
		Ingress: n.Ingress, Issuer: n.Issuer, Verifier: n.verifier.Load(), Store: store, RecordAdminAct: n.RecordAdminAct, Logger: n.Logger,
	})
	n.mux.Handle(identity.TokenPath, n.authServer.NewTokenHandler(exchange))
	n.mux.HandleFunc("POST "+api.RegistrationPath, n.authServer.ServeRegistration)
	n.mux.HandleFunc("POST "+api.RevocationPath, n.authServer.ServeRevocation)
	applyConfig := func(f *config.File) error {
		egress, err := newClientDocumentEgress(f.Identity)
		if err == nil {
			n.authServer.Configure(f.Identity, egress.DialContext)
		}
		return err
	}
	n.reloaders = append(n.reloaders, applyConfig)
	n.subjectRevokers = append(n.subjectRevokers, n.authServer.DeleteSubjectHosts)
	return applyConfig(file)
}

// newClientDocumentEgress returns the filter whose dialer applies identity.hosts.urls.
func newClientDocumentEgress(cfg config.Identity) (*contentfilter.Filter, error) {
	urls := cfg.Hosts.URLs
	urls.Private = cmp.Or(urls.Private, "deny")
	return contentfilter.New(config.Results{URLs: urls}, nil)
}

// checkHostSignIn validates identity.advertise and identity.hosts. The error is a config.Problems.
func checkHostSignIn(cfg config.Identity) error {
	if _, isIssuer := cfg.Issuers[cfg.Advertise]; !isIssuer && cfg.Advertise != "" && cfg.Advertise != config.AdvertiseEmbedded {
		return config.Problems{{Path: "identity.advertise", Message: fmt.Sprintf("must be %s or the name of an issuer under identity.issuers, but is %.80q", config.AdvertiseEmbedded, cfg.Advertise)}}
	}
	if _, err := newClientDocumentEgress(cfg); err != nil {
		return config.Problems{{Path: "identity.hosts.urls", Message: strings.TrimPrefix(err.Error(), "results.urls.")}}
	}
	return nil
}
