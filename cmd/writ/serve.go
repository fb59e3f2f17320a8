package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"writ/bus/datadir"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/console/authserver"
)

func init() { commandFactories = append(commandFactories, newServeCommand) }

func newServeCommand(a *app) *cobra.Command {
	var opts node.Options
	var configPath, logFormat string
	var idleTimeout time.Duration
	cmd := &cobra.Command{
		Use:   "serve [flags] [-- COMMAND ARGS...]",
		Short: "Run the writ server, alone or as a node of a cluster",
		Long: "Run the writ server. By default it is a single node with an embedded NATS server.\n\n" +
			"A COMMAND after -- is a stdio tool server to put behind writ; it needs no configuration file.\n" +
			"With neither COMMAND nor --config, writ reads " + localserver.ConfigFile + " from the current directory or the data directory.\n" +
			"SIGHUP or writ reload reloads the file.",
		Example: "  writ serve -- npx -y @modelcontextprotocol/server-filesystem ~/notes\n  writ serve --config writ.yaml",
		RunE: func(cmd *cobra.Command, argv []string) error {
			if len(argv) > 0 && cmd.ArgsLenAtDash() != 0 {
				return newUsageError("put -- before the tool server's command: writ serve -- COMMAND ARGS...")
			}
			for _, defaultPath := range []string{localserver.ConfigFile, filepath.Join(a.dataDir, localserver.ConfigFile)} {
				if _, err := os.Stat(defaultPath); err == nil && configPath == "" && len(argv) == 0 {
					configPath = defaultPath
				}
			}
			if err := cmp.Or(rejectEmptyValues(cmd, nil), opts.Validate()); err != nil {
				return usageError{err}
			}
			out := cmd.OutOrStdout()
			switch logFormat {
			case "text":
				opts.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			case "json":
				opts.Logger, out = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil)), nil
			default:
				return newUsageError("--log-format must be text or json")
			}
			slog.SetDefault(slog.New(authserver.LibraryLogFilter{Handler: opts.Logger.Handler()}))
			opts.Dir, opts.Author, opts.Cluster = a.dataDir, getOperatorSubject(), applyDefaultMemberName(opts.Cluster)
			opts.LoadConfig = func() (*config.File, error) { return loadConfig(configPath, argv, opts.IsUnusedKey) }
			if opts.Origin.OnDemand = idleTimeout > 0; configPath != "" {
				opts.Origin.ConfigPath, _ = filepath.Abs(configPath) // Without a working directory the file cannot be loaded either.
			}
			err := runServer(cmd.Context(), opts, out, cmd.Flags().Changed("data"), idleTimeout)
			if errors.Is(err, datadir.ErrLocked) {
				err = describeLockHolder(a.dataDir, err)
			}
			if err != nil && out == nil {
				opts.Logger.Error("writ has stopped", "error", err)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&configPath, "config", "", "configuration file")
	cmd.Flags().StringVar(&opts.ListenAddress, "listen", localserver.DefaultListen, "address for MCP, the HTTP API and the console")
	cmd.Flags().StringVar(&opts.BusListenAddress, "bus-listen", "", "address for NATS clients (default: a free port on 127.0.0.1, reused after a restart)")
	cmd.Flags().Var((*durationValue)(&idleTimeout), "idle", "stop after no writ connect session has been open for this long (default: never)")
	cmd.Flags().StringSliceVar(&opts.Services, "services", nil, "services to run, from: "+strings.Join(node.AllServices, ", ")+" (default: all)")
	cmd.Flags().StringSliceVar(&opts.Upstreams, "upstreams", nil, "upstreams that this node's executor serves (default: all)")
	cmd.Flags().StringVar(&opts.CertFile, "tls-cert", "", "TLS certificate file for --listen and --bus-listen")
	cmd.Flags().StringVar(&opts.KeyFile, "tls-key", "", "private key file for --tls-cert")
	cmd.Flags().BoolVar(&opts.BehindProxy, "behind-proxy", false, "allow plain HTTP on a non-loopback address, because a proxy in front of writ terminates TLS")
	cmd.Flags().StringVar(&logFormat, "log-format", "text", "log format: text or json")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	addClusterFlags(cmd, &opts.Cluster)
	return cmd
}

// describeLockHolder adds the process that holds the data directory's lock to lockErr.
func describeLockHolder(dataDir string, lockErr error) error {
	holder, err := localserver.Find(dataDir)
	switch {
	case err != nil:
		return lockErr
	case holder.OnDemand:
		return fmt.Errorf("%w\nAn agent host started that server (process %d), and restarts it while any writ connect session is open", lockErr, holder.PID)
	}
	return fmt.Errorf("%w\nThe running server is process %d", lockErr, holder.PID)
}

// loadConfig reads the file at path, if path is not empty, and adds argv as an upstream, if argv is not empty. It ignores the keys
// for which skip is true.
func loadConfig(configPath string, argv []string, skip func(key string) bool) (file *config.File, err error) {
	if file = new(config.File); configPath != "" {
		if file, err = configfile.LoadExcept(configPath, skip); err != nil {
			return nil, err
		}
	}
	if len(argv) == 0 {
		return file, nil
	}
	cwd, err := os.Getwd()
	upstreams := config.NewForCommand(argv, cwd).Upstreams
	for name := range upstreams {
		if _, exists := file.Upstreams[name]; exists {
			return nil, fmt.Errorf("%s already has an upstream named %s, the name that the command after -- would get: rename that upstream", configPath, name)
		}
	}
	maps.Copy(upstreams, file.Upstreams)
	file.Upstreams = upstreams
	return file, err
}

// runServer runs a node until ctx is done, the node fails, or it has been idle for a positive idleTimeout. If out is not nil, it
// prints connection instructions there.
func runServer(ctx context.Context, opts node.Options, out io.Writer, hasDataFlag bool, idleTimeout time.Duration) error {
	hangup := make(chan os.Signal, 1)
	signal.Notify(hangup, syscall.SIGHUP)
	n, err := node.Start(ctx, opts)
	if err != nil {
		return err
	}
	if out == nil || len(opts.Services) > 0 {
		opts.Logger.Info("writ is ready", "url", n.URL, "bus", n.Bus.URL(), "services", cmp.Or(strings.Join(opts.Services, ","), "all"), "version", version)
	} else if err := printConnectionInfo(ctx, n, out, hasDataFlag); err != nil {
		opts.Logger.Warn("could not print the connection instructions", "error", err)
	}
	serverCtx := ctx
	if idleTimeout > 0 {
		ctx = n.HostSessions.WithIdleTimeout(serverCtx, idleTimeout)
	}
	for {
		select {
		case <-hangup:
			if err := n.Reload(ctx, opts.Author, node.TriggerSignal); err != nil {
				opts.Logger.Error("the configuration was not reloaded; the previous one remains active", "error", err)
			} else {
				opts.Logger.Info("the configuration was reloaded")
			}
		case err := <-n.Failed():
			return errors.Join(err, n.Abort())
		case <-n.RestartRequests():
			opts.Logger.Info("the keyring was revoked; restarting with the new one")
			if err := drainNode(ctx, n); err != nil {
				opts.Logger.Warn("the drain was incomplete", "error", err)
			}
			if n, err = node.Start(serverCtx, n.RestartOptions()); err != nil {
				return err
			}
			if opts.Logger.Info("writ is ready", "url", n.URL, "bus", n.Bus.URL()); idleTimeout > 0 {
				ctx = n.HostSessions.WithIdleTimeout(serverCtx, idleTimeout)
			}
		case <-n.StopRequests():
			return drainNode(ctx, n)
		case <-ctx.Done():
			return drainNode(ctx, n)
		}
	}
}

// drainNode closes n after its calls in flight have ended, even if ctx is done.
func drainNode(ctx context.Context, n *node.Node) error {
	drainCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), node.DrainTimeout)
	defer cancel()
	return n.Close(drainCtx)
}

// printConnectionInfo prints the tool counts, the addresses and the next commands to run.
func printConnectionInfo(ctx context.Context, n *node.Node, out io.Writer, hasDataFlag bool) error {
	tools, err := n.PolicyClient.LoadCatalog(ctx)
	if err != nil {
		return err
	}
	var readCount, effectCount, withheldCount int
	for _, t := range tools.Tools() {
		switch {
		case t.Changed || t.Fault != "":
			withheldCount++
		case t.IsEffect:
			effectCount++
		default:
			readCount++
		}
	}
	commandPrefix, note := "writ", ""
	if hasDataFlag {
		commandPrefix = "writ --data " + shellescape.Quote(n.Dir)
	}
	if withheldCount > 0 {
		note = fmt.Sprintf(" %d more are withheld from agents: run %s tools to see why.", withheldCount, commandPrefix)
	}
	if tools.Policy.Observe {
		note += "\nObserve mode is on: rules and approvals are recorded but not enforced."
	}
	_, err = fmt.Fprintf(out, `writ is ready, with %d tools: %d read-only, %d with effects.%s

  MCP   %s/mcp, with the header Authorization: Bearer TOKEN
  Bus   %s
  Data  %s

  %[8]s token --subject me --actor my-agent   print a TOKEN for an agent
  %[8]s approvals                             list the calls that await your approval
  %[8]s console                               print a link to the web console
`, readCount+effectCount, readCount, effectCount, note, n.URL, n.Bus.URL(), n.Dir, commandPrefix)
	return err
}
