package main

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
	"writ/events"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/console/render"
	"writ/services/decide/policytest"
)

func init() {
	commandFactories = append(commandFactories, func(a *app) *cobra.Command {
		return newParentCommand("policy", "Test, explain or suggest rules, without running any tool", newPolicyTestCommand(a), newPolicyExplainCommand(a), newPolicyToolsCommand(a), newPolicySuggestCommand(a))
	})
}

// policySource holds the paths of a configuration file and, optionally, of saved tool contracts.
type policySource struct{ configPath, toolsPath string }

func addPolicyFlags(cmd *cobra.Command) *policySource {
	s := new(policySource)
	cmd.Flags().StringVar(&s.configPath, "config", "", "configuration file (default "+localserver.ConfigFile+")")
	cmd.Flags().StringVar(&s.toolsPath, "tools", "", "file of contracts saved by writ policy tools, to use instead of contacting the servers")
	return s
}

func (a *app) loadPolicyConfig(path string) (*config.File, error) {
	file, err := configfile.Load(cmp.Or(path, localserver.ConfigFile))
	if err != nil {
		return nil, err
	}
	return hosts.AddImportedUpstreams(file, a.dataDir)
}

// discoverTools lists the tools of every upstream in file. It calls no tool.
func (a *app) discoverTools(cmd *cobra.Command, file *config.File) (policytest.Tools, error) {
	catalogSource, failures := node.DiscoverTools(cmd.Context(), file, a.dataDir, a.fetchClusterToken)
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		errs = append(errs, fmt.Errorf("upstream %s: %w", name, failures[name]))
	}
	tools := policytest.ExtractTools(catalogSource)
	for name := range file.Upstreams {
		if tools[name] == nil { // An imported server without an open host session lists no tools.
			tools[name] = []jsontext.Value{}
		}
	}
	return tools, errors.Join(errs...)
}

func (a *app) loadCatalogSource(cmd *cobra.Command, source policySource) (*events.CatalogSource, error) {
	if source.toolsPath == "" {
		file, err := a.loadPolicyConfig(source.configPath)
		if err != nil {
			return nil, err
		}
		tools, err := a.discoverTools(cmd, file)
		if err != nil {
			return nil, fmt.Errorf("%w\nto work without the servers, pass --tools with a file saved from writ policy tools", err)
		}
		return tools.BuildCatalogSource(file)
	}
	file, errFile := configfile.Load(cmp.Or(source.configPath, localserver.ConfigFile))
	data, errTools := configfile.ReadFile(source.toolsPath)
	if err := errors.Join(errFile, errTools); err != nil {
		return nil, err
	}
	tools, err := config.Decode[policytest.Tools](source.toolsPath, data)
	if err != nil {
		return nil, err
	}
	return tools.BuildCatalogSource(file)
}

func newPolicyToolsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "tools [--config FILE]", Short: "Print the servers' tool contracts, for testing without the servers", Args: cobra.NoArgs}
	path := cmd.Flags().String("config", localserver.ConfigFile, "configuration file")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		file, err := a.loadPolicyConfig(*path)
		if err != nil {
			return err
		}
		tools, err := a.discoverTools(cmd, file)
		if err != nil {
			return err
		}
		return json.MarshalEncode(jsontext.NewEncoder(cmd.OutOrStdout(), jsontext.WithIndent("  ")), tools, json.Deterministic(true))
	}
	return cmd
}

func newPolicyTestCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "test FILE", Short: "Check a file of expected decisions, without running any tool", Args: cobra.ExactArgs(1),
		Long: "Check a file of expected decisions. This needs no running server and calls no tool: each case supplies its lookup results.",
	}
	source, asJSON := addPolicyFlags(cmd), cmd.Flags().Bool("json", false, "print one JSON object for each case")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		data, errFile := configfile.ReadFile(args[0])
		if err := cmp.Or(rejectEmptyValues(cmd, args), errFile); err != nil {
			return err
		}
		suite, err := policytest.ParseSuite(args[0], data)
		if err != nil {
			return err
		}
		resolveSuitePath := func(path string) string {
			if path == "" || filepath.IsAbs(path) {
				return path
			}
			return filepath.Join(filepath.Dir(args[0]), path)
		}
		catalogSource, err := a.loadCatalogSource(cmd, policySource{cmp.Or(source.configPath, resolveSuitePath(suite.ConfigPath)), cmp.Or(source.toolsPath, resolveSuitePath(suite.ToolsPath))})
		if err != nil {
			return err
		}
		return printTestResults(newPrinter(cmd.OutOrStdout(), *asJSON), suite.Run(catalogSource, events.Now()))
	}
	return cmd
}

func printTestResults(p *printer, results []policytest.Result) (err error) {
	failedCount := 0
	for _, result := range results {
		if result.Failure != "" {
			failedCount++
		}
		err = errors.Join(err, printResult(p, result, func() {
			if result.Failure != "" {
				p.printLine(styleRed, "%s:%d: %s: %s", result.File, result.Line, result.Name, result.Failure)
			}
		}))
	}
	if failedCount > 0 {
		return errors.Join(err, p.Flush(), fmt.Errorf("%d of %s failed", failedCount, render.FormatCount(len(results), "case")))
	}
	p.printHint("%s passed", render.FormatCount(len(results), "case"))
	return errors.Join(err, p.Flush())
}
