package node

import (
	"context"
	"io"
	"net/http"
	"time"

	"writ/events"
	"writ/services/config"
	"writ/services/executor/contentfilter"
	"writ/services/identity"
)

// The admin commands for the shared login with the ID in the parameter LoginIDParameter.
const (
	// LoginTokenCommand responds with the access token, so that a command can list tools with a login in the cluster's store.
	LoginTokenCommand  = "login-token"
	ForgetLoginCommand = "forget-login"
	LoginIDParameter   = "login"
)

// loginFilePollInterval is how often a node of a cluster checks for a file that `writ login` has written.
const loginFilePollInterval = time.Second

// startLogins connects the node's credentials to the cluster's store.
func (n *Node) startLogins(context.Context, *config.File) error {
	err := n.credentials.AttachNode(identity.NodeServices{
		Bus: n.Bus, Keys: n.keys, Hasher: n.Vault.Hasher, Logger: n.Logger, NewDialer: newEgressDialer,
		// Until the switch to format 2, a node may be rolled back to a release that reads only its own files.
		// An executor credential has no access to the store.
		SharesLogins: func() bool {
			return n.isClustered() && n.Bus.DataDir().Format() >= events.Format2 && !n.keys.IsExecutorCredential()
		},
		GetSubjectRevocationTime: func(ctx context.Context, tenant, subject string) (events.Time, error) {
			return n.Ingress.GetSubjectRevocationTime(ctx, tenant, subject)
		},
	})
	if err != nil {
		return err
	}
	n.subjectRevokers = append(n.subjectRevokers, n.credentials.DeleteSubjectLogins)
	n.mux.HandleFunc(identity.AccountClientPattern, n.credentials.ServeAccountClientDocument)
	n.handleAdminCommand(ForgetLoginCommand, func(r *http.Request, _ io.Writer) error {
		return n.credentials.ForgetSharedLogin(r.Context(), r.FormValue(LoginIDParameter))
	})
	if n.Ingress != nil {
		n.handleAdminCommand(LoginTokenCommand, func(r *http.Request, w io.Writer) error {
			token, err := n.credentials.GetLoginToken(r.Context(), r.FormValue(LoginIDParameter))
			if err == nil {
				_, err = io.WriteString(w, token)
			}
			return err
		})
	}
	if n.isClustered() {
		n.runService("logins", n.moveLoginFilesLoop)
	}
	return nil
}

func newEgressDialer(upstream config.Upstream) (identity.DialFunc, error) {
	filter, err := contentfilter.NewForUpstream(upstream)
	if err != nil {
		return nil, err
	}
	return filter.DialContext, nil
}

func (n *Node) moveLoginFilesLoop(ctx context.Context) error {
	for hasFailed := false; ; {
		err := n.credentials.MoveLoginFiles(ctx)
		if err != nil && !hasFailed && ctx.Err() == nil {
			n.Logger.Warn("could not move a login from the data directory to the cluster's store; retrying", "error", err)
		}
		if hasFailed = err != nil; !events.Sleep(ctx, loginFilePollInterval) {
			return nil
		}
	}
}
