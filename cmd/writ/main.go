// Command writ is the control plane between AI agents and the tools that change things.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"writ/cmd/writ/localserver"
	"writ/events/agenthost"
	"writ/events/api"
	"writ/events/canon"
)

// version is set by the linker in release builds.
var version = "dev"

// Exit codes: exitFailure for a refusal or a failed check, exitUsage for invalid arguments or flags.
const (
	exitFailure = 1
	exitUsage   = 2
)

// app holds the global flags.
type app struct {
	// dataDir is the absolute path of the data directory.
	dataDir string
	// serverURL is the --server flag: the URL of a remote server, or empty.
	serverURL string
}

// commandFactories create the top-level commands. Each file registers its own in init.
var commandFactories []func(*app) *cobra.Command

// usageError marks an error in the command line, as opposed to a refusal or a failure.
type usageError struct{ error }

func newUsageError(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal terminates the process immediately.
	os.Exit(runCommandLine(ctx, os.Args[1:]))
}

// runCommandLine runs the command that args name, prints any error, and returns the exit code.
func runCommandLine(ctx context.Context, args []string) int {
	a := new(app)
	// Any error before the command starts is a usage error.
	hasStarted := false
	root := &cobra.Command{
		Use:           "writ",
		Short:         "The control plane between AI agents and the tools that change things",
		Long:          rootHelp,
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
				return err
			}
			cmd.Flags().Visit(trimListFlag)
			a.dataDir, err = localserver.ResolveDataDir(a.dataDir)
			hasStarted = err == nil
			return err
		},
	}
	root.PersistentFlags().StringVar(&a.dataDir, "data", os.Getenv("WRIT_DATA"), "data directory (default: $WRIT_DATA, or writ in your user state directory)")
	root.PersistentFlags().StringVar(&a.serverURL, "server", "", "URL of a writ server on another machine; requires a token in WRIT_TOKEN")
	for _, newCommand := range commandFactories {
		root.AddCommand(newCommand(a))
	}
	groupCommands(root)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	for line := range strings.FieldsFuncSeq(err.Error(), func(r rune) bool { return r == '\n' }) {
		// Cobra indents its suggestions with a tab, which would be escaped.
		if suggestion, isIndented := strings.CutPrefix(line, "\t"); isIndented {
			line = "  " + suggestion
		}
		fmt.Fprintln(os.Stderr, "writ:", canon.EscapeInvisible(line))
	}
	if _, isUsageError := errors.AsType[usageError](err); isUsageError || !hasStarted {
		if strings.Contains(cmd.Use, " ") { // The command takes arguments.
			fmt.Fprintln(os.Stderr, "Usage:", cmd.UseLine())
		}
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailure
}

// newParentCommand returns a command that does nothing but hold subcommands.
func newParentCommand(name, short string, subcommands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		return newUsageError("%s requires a subcommand", name)
	}}
	cmd.AddCommand(subcommands...)
	return cmd
}

// getOperatorSubject returns the subject under which the current OS user's operator commands are recorded.
func getOperatorSubject() string {
	if u, err := user.Current(); err == nil {
		return api.OperatorPrefix + u.Username
	}
	return fmt.Sprint(api.OperatorPrefix, os.Getuid())
}

// detectAgentHost returns the kinds of agent host inside which this process runs, as a list.
func detectAgentHost() string { return agenthost.FromEnvironment(os.Getenv) }
