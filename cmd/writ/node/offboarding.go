package node

import (
	"context"
	"sync/atomic"

	"writ/bus"
	"writ/services/identity"
	"writ/services/offboarding"
)

const maxDirectoryBytes = 256 << 20

// mountOffboarding serves the endpoints through which issuers revoke subjects. Their stream is created on first use.
func (n *Node) mountOffboarding(verifier *identity.Verifier) {
	var store atomic.Pointer[bus.VersionedStore]
	service := &offboarding.Service{
		Verifier: verifier, RevokeSubject: n.Ingress.RevokeSubject, Logger: n.Logger,
		OpenStore: func(ctx context.Context) (*bus.VersionedStore, error) {
			if store.Load() == nil {
				opened, err := n.Bus.OpenVersionedStore(ctx, "directory", maxDirectoryBytes)
				if err != nil {
					return nil, err
				}
				store.CompareAndSwap(nil, opened)
			}
			return store.Load(), nil
		},
	}
	service.RegisterRoutes(n.mux)
	verifier.OnSignIn = service.RecordSignIn
}

// runSubjectRevokers deletes what is stored outside the log for a revoked subject. A failure is only logged: each use of that data
// checks the subject's revocation too.
func (n *Node) runSubjectRevokers(ctx context.Context, tenant, subject string) {
	ctx, cancel := context.WithTimeout(ctx, DrainTimeout)
	defer cancel()
	for _, revoke := range n.subjectRevokers {
		if err := revoke(ctx, tenant, subject); err != nil {
			n.Logger.Warn("could not delete a revoked subject's stored credentials, which stay unusable", "error", err)
		}
	}
}
