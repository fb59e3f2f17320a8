package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pkg/browser"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
	"writ/events"
	"writ/events/canon"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/identity"
)

// loginTimeout is how long the user has to complete the login in the browser.
const loginTimeout = 10 * time.Minute

// The administrative acts on a shared login.
const (
	actSharedLoginStored  events.AdminActKind = "shared_login_stored"
	actSharedLoginDeleted events.AdminActKind = "shared_login_deleted"
)

func init() { commandFactories = append(commandFactories, newLoginCommand) }

func newLoginCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "login UPSTREAM", Short: "Log in to a tool server that uses OAuth", Args: cobra.ExactArgs(1),
		Long: "Log in to a tool server that uses OAuth. The tokens are refreshed automatically. In a cluster, log in on any one node.\n" +
			"Every caller that may use that server then acts through your account on it. With auth.mode per_subject, the login only lists the tools.",
	}
	path := cmd.Flags().String("config", "", "configuration file (default: "+localserver.ConfigFile+" in the current directory or the data directory)")
	forget := cmd.Flags().Bool("forget", false, "delete the stored login")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if a.serverURL != "" {
			return newUsageError("--server is not supported, because a login is stored in the data directory: run this command on the server's machine")
		}
		name := args[0]
		upstream, err := a.findUpstream(*path, name)
		if err != nil {
			return err
		}
		if *forget {
			return a.forgetLogin(cmd.Context(), name, upstream)
		}
		if err := a.runLogin(cmd.Context(), name, upstream); err != nil {
			return err
		}
		usage := "uses the login"
		if upstream.Auth.Mode == config.AuthPerSubject {
			usage = "lists the tools with the login"
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Logged in to %s. A server that runs on this data directory %s without a reload.\n", name, usage)
		return err
	}
	return cmd
}

// runLogin lets the user log in to the upstream called name in a browser, and stores the tokens.
func (a *app) runLogin(ctx context.Context, name string, upstream config.Upstream) error {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	err := identity.Login(ctx, a.dataDir, name, upstream, func(pageURL string) {
		fmt.Fprintf(os.Stderr, "Log in to %s at:\n\n  %s\n\n", name, canon.EscapeInvisible(pageURL))
		if term.IsTerminal(int(os.Stderr.Fd())) {
			go func() { _ = browser.OpenURL(pageURL) }() // If this fails, the user can open the printed link.
		}
	})
	if err != nil {
		return err
	}
	return a.recordAdminAct(ctx, newOperatorAct(actSharedLoginStored).WithDetail("upstream", name))
}

// forgetLogin deletes the shared login of the upstream called name. A running node does that, because it may be in the cluster's store.
func (a *app) forgetLogin(ctx context.Context, name string, upstream config.Upstream) (err error) {
	if _, findErr := localserver.Find(a.dataDir); findErr == nil {
		err = a.sendAdminCommand(ctx, node.ForgetLoginCommand, url.Values{node.LoginIDParameter: {identity.ComputeLoginID(name, upstream)}}, io.Discard)
	} else if err = identity.Logout(a.dataDir, name, upstream); errors.Is(err, identity.ErrNoLogin) {
		return fmt.Errorf("%w for upstream %s in %s; in a cluster, run this command on a running node", err, name, a.dataDir)
	}
	if err != nil {
		return fmt.Errorf("forget the login of upstream %s: %w", name, err)
	}
	return a.recordAdminAct(ctx, newOperatorAct(actSharedLoginDeleted).WithDetail("upstream", name))
}

// fetchClusterToken returns the access token that the running node has for loginID, or "" if there is no such node or token.
func (a *app) fetchClusterToken(ctx context.Context, loginID string) string {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var token strings.Builder
	if a.sendAdminCommand(ctx, node.LoginTokenCommand, url.Values{node.LoginIDParameter: {loginID}}, &token) != nil {
		return ""
	}
	return token.String()
}

// findUpstream returns the configured or imported upstream called name. If path is empty, it searches the default configuration
// files.
func (a *app) findUpstream(path, name string) (config.Upstream, error) {
	paths := []string{path}
	if path == "" {
		paths = []string{localserver.ConfigFile, filepath.Join(a.dataDir, localserver.ConfigFile)}
	}
	var knownNames []string
	for _, candidate := range paths {
		file, err := configfile.Load(candidate)
		if path == "" && errors.Is(err, fs.ErrNotExist) {
			file, err = new(config.File), nil
		}
		if err == nil {
			file, err = hosts.AddImportedUpstreams(file, a.dataDir)
		}
		if err != nil {
			return config.Upstream{}, err
		}
		if upstream, ok := file.Upstreams[name]; ok {
			return upstream, nil
		}
		knownNames = slices.AppendSeq(knownNames, maps.Keys(file.Upstreams))
	}
	return config.Upstream{}, fmt.Errorf("there is no upstream named %q; %s", name, config.SuggestName(name, knownNames, "specify its configuration file with --config"))
}
