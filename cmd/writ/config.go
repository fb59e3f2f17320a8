package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/decide/catalog"
)

func init() {
	commandFactories = append(commandFactories, func(a *app) *cobra.Command {
		return newParentCommand("config", "Check a configuration file, or print its schema", newConfigCheckCommand(a), &cobra.Command{
			Use: "schema", Short: "Print the configuration's JSON Schema, for editors", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				_, err := cmd.OutOrStdout().Write(config.BuildSchema())
				return err
			},
		})
	})
}

func newConfigCheckCommand(a *app) *cobra.Command {
	var path string
	var offline bool
	cmd := &cobra.Command{
		Use:   "check [--config FILE]",
		Short: "Check a configuration file, and report each error with its line number",
		Long: "Check a configuration file, and report each error with its line number. This starts or contacts the tool servers, to\n" +
			"check names and expressions against their tool lists. It calls no tool.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := configfile.Load(path)
			if err != nil {
				return err
			}
			if err := node.CheckConfig(file, a.dataDir); err != nil {
				return err
			}
			summary := "tool names were not checked"
			if !offline {
				if file, err = hosts.AddImportedUpstreams(file, a.dataDir); err != nil {
					return err
				}
				if summary, err = a.checkTools(cmd.Context(), file, cmd.ErrOrStderr()); err != nil {
					return err
				}
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is valid; %s\n", path, summary)
			return err
		},
	}
	cmd.Flags().StringVar(&path, "config", localserver.ConfigFile, "configuration file")
	cmd.Flags().BoolVar(&offline, "offline", false, "do not start or contact the tool servers")
	return cmd
}

// checkTools checks file against the tools that its upstreams currently list, and returns a summary of what was checked. An
// unreachable remote upstream is only a warning.
func (a *app) checkTools(ctx context.Context, file *config.File, warnings io.Writer) (string, error) {
	if err := checkDescriptions(file, warnings); err != nil {
		return "", err
	}
	source, failures := node.DiscoverTools(ctx, file, a.dataDir, a.fetchClusterToken)
	tools := catalog.Compile(source)
	var errs []error
	for name, err := range failures {
		if err = fmt.Errorf("upstream %s: %w", name, err); file.Upstreams[name].URL == "" {
			errs = append(errs, err)
		} else if _, err := fmt.Fprintln(warnings, "writ:", err); err != nil {
			return "", err
		}
	}
	for _, warning := range file.Locate(slices.Concat(tools.Warnings, listWithheldOperations(file, tools))) {
		if _, err := fmt.Fprintln(warnings, "writ: warning:", warning); err != nil {
			return "", err
		}
	}
	if len(tools.Problems) > 0 {
		errs = append(errs, file.Locate(tools.Problems))
	}
	summary := fmt.Sprintf("checked against %d tools", len(tools.Tools()))
	if len(failures) > 0 {
		summary += fmt.Sprintf(", but not against the %d servers that did not respond", len(failures))
	}
	for _, name := range slices.Sorted(maps.Keys(file.Upstreams)) {
		if file.Upstreams[name].Worker != nil {
			summary += fmt.Sprintf("; the tools of %s are checked when its worker registers", name)
		}
	}
	return summary, errors.Join(errs...)
}
