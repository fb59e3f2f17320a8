package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"writ/cmd/writ/bridge"
	"writ/cmd/writ/hosts"
	"writ/cmd/writ/hostsession"
	"writ/cmd/writ/localserver"
	"writ/events/api"
	"writ/services/config"
)

func init() { commandFactories = append(commandFactories, newConnectCommand) }

func newConnectCommand(a *app) *cobra.Command {
	var declaredEnv []string
	var hostTimeout, callTimeout time.Duration
	cmd := &cobra.Command{
		Use:   "connect [NAME] [-- COMMAND ARGS...]",
		Short: "Serve MCP on standard input and output (run by an agent host)",
		Long: "Serve MCP on standard input and output. An agent host runs this command as its MCP server; writ import sets that up.\n" +
			"It uses the writ server of the data directory, and starts one if none is running.\n\n" +
			"NAME is a configured or imported tool server. Without NAME, the host gets the tools of all configured servers.\n" +
			"With a COMMAND, writ runs it as the tool server NAME, in the current directory and environment.",
		RunE: func(cmd *cobra.Command, args []string) error {
			var command []string
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, command = args[:dash], args[dash:]
			}
			if len(args) > 1 || len(command) > 0 && len(args) == 0 {
				return newUsageError("expected at most one server name, with -- before the tool server's command: writ connect NAME -- COMMAND")
			}
			name := strings.Join(args, "")
			launch, err := hosts.NewLaunch(name, command, declaredEnv, os.Environ())
			if err != nil {
				return err
			}
			if launch == nil && name != "" {
				if launch, err = a.findImportedLaunch(name); err != nil {
					return err
				}
			}
			if launch != nil {
				launch.Timeout = config.Duration(callTimeout)
			}
			locate, err := a.newLocateFunc(name, launch)
			if err != nil {
				return err
			}
			return bridge.Run(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout(), locate, bridge.Host{Kinds: detectAgentHost(), CallTimeout: hostTimeout})
		},
	}
	cmd.Flags().StringSliceVar(&declaredEnv, "env", nil, "environment variables that distinguish this server from another with the same command")
	cmd.Flags().Var((*durationValue)(&hostTimeout), hosts.HostTimeoutFlag, "how long the agent host waits for a call; writ holds a call that awaits approval for almost that long")
	cmd.Flags().Var((*durationValue)(&callTimeout), hosts.CallTimeoutFlag, "timeout for one call of an imported server, unless writ.yaml sets one")
	cmd.Flags().Bool(hosts.NoHostPromptFlag, false, "has no effect; it records that writ import --undo must enable the agent host's own prompt again")
	return cmd
}

// findImportedLaunch returns the launch of the imported server called name, or nil if there is none.
func (a *app) findImportedLaunch(name string) (*hosts.Launch, error) {
	servers := slices.DeleteFunc(hosts.ListImportedServers(a.dataDir), func(e hosts.ImportedServer) bool { return e.Name != name })
	switch len(servers) {
	case 0:
		return nil, nil
	case 1:
		return servers[0].PrepareLaunch(os.Environ())
	}
	return nil, fmt.Errorf("%d imported servers are named %s: start the intended server from its agent host", len(servers), name)
}

// newLocateFunc returns how the bridge reaches a gateway: with WRIT_TOKEN if it is set, and otherwise through a host session.
func (a *app) newLocateFunc(name string, launch *hosts.Launch) (bridge.LocateFunc, error) {
	token, isTokenSet := os.LookupEnv("WRIT_TOKEN")
	switch token = strings.TrimSpace(token); {
	case !isTokenSet && a.serverURL == "":
		subject := strings.TrimPrefix(getOperatorSubject(), api.OperatorPrefix)
		return hostsession.NewClient(hostsession.ClientOptions{DataDir: a.dataDir, Subject: subject, UpstreamName: name, Launch: launch, AgentHost: detectAgentHost()}).Locate, nil
	case token == "":
		return nil, newUsageError("WRIT_TOKEN is empty: set it to a token, or unset it and omit --server")
	case name != "":
		return nil, newUsageError("a server name cannot be combined with WRIT_TOKEN, because the token determines which servers are accessible: omit the name, or unset WRIT_TOKEN")
	}
	locator := localserver.Locator{DataDir: a.dataDir}
	return func(ctx context.Context) (url, _ string, err error) {
		if url = strings.TrimSuffix(a.serverURL, "/"); url == "" {
			url, err = locator.FindOrStart(ctx)
		}
		return strings.TrimSuffix(url, "/mcp") + "/mcp", token, err
	}, nil
}
