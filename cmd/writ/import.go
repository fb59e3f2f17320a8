package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/services/config"
)

func init() { commandFactories = append(commandFactories, newImportCommand) }

// importer is one run of `writ import`.
type importer struct {
	*app
	*printer
	ctx                                                   context.Context
	undo, dryRun, acceptAll, noHostPrompt, login, noProbe bool
	useProfiles                                           bool

	installation hosts.Installation
	cancel       context.CancelCauseFunc
	// isInteractive is true if questions can be asked in a terminal.
	isInteractive bool
	// probeErrors caches the result of each remote server's probe.
	probeErrors  map[string]error
	changedPaths []string
}

func newImportCommand(a *app) *cobra.Command {
	m := &importer{app: a, probeErrors: map[string]error{}}
	cmd := &cobra.Command{
		Use:   "import [FILE] [--undo]",
		Short: "Put writ in front of the MCP servers of your agent hosts",
		Long: "Put writ in front of the MCP servers in an agent host's configuration file. Without FILE, writ offers each file of Claude Code,\n" +
			"Claude Desktop, Codex, Cursor, Gemini CLI, OpenCode, VS Code, Windsurf and Zed that it finds for you and the current project.\n" +
			"writ keeps a backup, and changes only the servers' entries. A remote server is imported only if writ can connect to it.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if a.serverURL != "" {
				return newUsageError("--server is not supported, because imported servers run on this machine")
			}
			m.ctx, m.cancel = context.WithCancelCause(cmd.Context())
			defer m.cancel(nil)
			m.printer = newPrinter(cmd.OutOrStdout(), false)
			if m.installation, err = a.getInstallation(); err != nil {
				return err
			}
			m.isInteractive = term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) && !m.acceptAll && !m.dryRun
			if len(args) == 0 {
				err = m.offerFiles()
			} else {
				err = m.editFile(args[0], true)
			}
			return errors.Join(err, m.offerProfiles(), m.printNextSteps(), m.Flush())
		},
	}
	cmd.Flags().BoolVar(&m.undo, "undo", false, "revert the import")
	cmd.Flags().BoolVar(&m.dryRun, "dry-run", false, "show the changes without writing any file")
	cmd.Flags().BoolVar(&m.acceptAll, "yes", false, "change every file that is found, and ask no questions")
	cmd.Flags().BoolVar(&m.noHostPrompt, hosts.NoHostPromptFlag, false, "disable the confirmation prompt of Codex or Gemini CLI for the imported servers, so that only writ asks")
	cmd.Flags().BoolVar(&m.login, "login", false, "log in to each remote server that requires it, without asking first")
	cmd.Flags().BoolVar(&m.noProbe, "no-probe", false, "import remote servers without checking that writ can connect to them")
	cmd.Flags().BoolVar(&m.useProfiles, "profiles", false, "use the maintained profile of each server that has one, without asking first")
	return cmd
}

// getInstallation returns the absolute path of writ, because a desktop application has a minimal PATH. It prefers the path found
// on this process's PATH, which a package manager keeps stable across upgrades.
func (a *app) getInstallation() (hosts.Installation, error) {
	program, err := os.Executable()
	if err != nil {
		return hosts.Installation{}, err
	}
	pathProgram, _ := exec.LookPath("writ")
	selfInfo, _ := os.Stat(program)
	if pathInfo, err := os.Stat(pathProgram); err == nil && filepath.IsAbs(pathProgram) && os.SameFile(selfInfo, pathInfo) {
		program = pathProgram
	}
	return hosts.Installation{Program: program, DataDir: a.dataDir}, nil
}

// askConsent reports whether the user answers yes to question. Without a terminal the answer is no. The key q cancels m.ctx.
func (m *importer) askConsent(question string) bool {
	if !m.isInteractive || m.ctx.Err() != nil {
		return false
	}
	m.printLine(stylePlain, "%s", question)
	key, err := m.promptForKey(m.ctx, "y yes  n no  q quit", "ynq")
	if err != nil || key == 'q' {
		m.cancel(cmp.Or(err, errors.New("the import was cancelled")))
	}
	return key == 'y'
}

// planEdit returns the edit of the file at path. It connects to the file's remote servers only if canProbe is true.
func (m *importer) planEdit(path string, canProbe, disableHostPrompt bool) (*hosts.Edit, error) {
	if m.undo {
		return hosts.PlanUndo(path, m.installation)
	}
	installation := m.installation
	installation.DisableHostPrompt = disableHostPrompt
	installation.CheckUpstream = func(name string, server config.Upstream) error {
		if server.URL != "" && canProbe && !m.noProbe {
			return m.checkRemoteServer(name, server)
		}
		// Cwd is omitted, because only the host knows the base directory of a relative path.
		return localserver.CheckDataDirExposure(config.Upstream{Command: server.Command}, m.dataDir)
	}
	return hosts.PlanImport(path, installation)
}

// offerFiles edits each host configuration file on this machine that the user accepts. A project's file may be untrusted, so no
// URL in a file is probed before that.
func (m *importer) offerFiles() error {
	files, err := hosts.FindConfigFiles(hosts.ListImportedFiles(m.dataDir)...)
	if err != nil {
		return err
	}
	var errs []error
	fileCount, hasUnofferedFiles, verb := 0, false, "Import"
	if m.undo {
		verb = "Revert"
	}
	for _, file := range files {
		if m.ctx.Err() != nil {
			break
		}
		edit, err := m.planEdit(file.Path, false, m.noHostPrompt)
		if errors.Is(err, hosts.ErrNoServers) || err == nil && len(edit.Changes) == 0 {
			continue
		}
		if fileCount++; err != nil {
			errs = append(errs, err)
			continue
		}
		m.printLine(styleBold, "%s: %s", cmp.Or(file.Host, edit.Host, "Imported earlier"), file.Path)
		if m.dryRun || edit.IsEmpty() {
			errs = append(errs, m.editFile(file.Path, false))
		} else if m.printServerNames(edit); m.acceptAll || m.askConsent(verb+" this file?") {
			errs = append(errs, m.editFile(file.Path, true))
		} else {
			hasUnofferedFiles = !m.isInteractive
		}
		m.printLine(stylePlain, "")
	}
	switch {
	case fileCount == 0 && m.undo:
		m.printLine(stylePlain, "No imported server was found.")
	case fileCount == 0:
		errs = append(errs, errors.New("found no agent host configuration with MCP servers, for this user or in the current project: pass its path, as in writ import FILE"))
	case hasUnofferedFiles:
		m.printLine(stylePlain, "Nothing was changed, because writ can ask only in a terminal. Pass one FILE, or --yes for all.")
	}
	return errors.Join(append(errs, context.Cause(m.ctx))...)
}

// editFile imports or reverts the file at path, and prints the changes.
func (m *importer) editFile(path string, canProbe bool) error {
	edit, err := m.planEdit(path, canProbe, m.noHostPrompt)
	if err == nil && !m.undo && !edit.IsEmpty() && canDisableHostPrompt(edit) &&
		m.askConsent(edit.Host+" has its own confirmation prompt, so you would be asked twice. Disable it for these servers?") {
		edit, err = m.planEdit(path, canProbe, true)
	}
	if err = cmp.Or(err, context.Cause(m.ctx)); err != nil {
		return err
	}
	for _, change := range edit.Changes {
		m.printChange(change)
	}
	if edit.IsEmpty() || m.dryRun {
		m.printLine(stylePlain, "%s was not changed.", edit.Path)
		return nil
	}
	backupPath, err := edit.Apply()
	if err != nil {
		return fmt.Errorf("change %s: %w", edit.Path, err)
	}
	m.changedPaths = append(m.changedPaths, edit.Path)
	m.printAppliedEdit(edit, backupPath)
	return nil
}

func canDisableHostPrompt(edit *hosts.Edit) bool {
	return slices.ContainsFunc(edit.Changes, func(change hosts.Change) bool { return change.CanDisableHostPrompt })
}
