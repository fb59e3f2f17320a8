package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"writ/events/api"
	"writ/services/config"
	"writ/services/console/render"
)

// shortRevisionLength is the length of the revision prefix that is printed for `writ tools pin`.
const shortRevisionLength = 16

func init() { commandFactories = append(commandFactories, newToolsCommand) }

func newToolsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "tools [NAME...]", Short: "List the tools, and show any contract that has changed since it was pinned", Args: cobra.ArbitraryArgs,
		Long: "List the tools, and show any contract that has changed since it was pinned. With NAME, show that tool's full contract.",
	}
	cmd.AddCommand(newPinCommand(a))
	return a.bindAPICommand(cmd, func(s *invocation, names []string) error {
		tools, err := s.fetchTools(names)
		if err != nil {
			return err
		}
		if !s.asJSON && len(names) == 0 {
			s.printToolTable(tools)
		}
		for _, tool := range tools {
			err = errors.Join(err, printResult(s.printer, tool, func() { s.printContract(&tool, len(names) > 0) }))
		}
		return err
	})
}

// fetchTools returns the tools that match names, each a NAME, an UPSTREAM/NAME or a pattern. Without names it returns all tools.
func (i *invocation) fetchTools(names []string) ([]api.Tool, error) {
	response, err := getJSON[api.ToolStatusList](i.ctx, i.apiClient, "/v1/tools")
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return response.Tools, nil
	}
	var knownNames []string
	for _, tool := range response.Tools {
		knownNames = append(knownNames, tool.Name)
	}
	var matches []api.Tool
	for _, name := range names {
		previousCount := len(matches)
		for _, tool := range response.Tools {
			if config.Match([]string{name}, tool.Name) || config.Match([]string{name}, tool.Upstream+"/"+tool.Name) && strings.Contains(name, "/") {
				matches = append(matches, tool)
			}
		}
		if len(matches) == previousCount {
			return nil, fmt.Errorf("%q matches no tool; %s", name, config.SuggestName(name, knownNames, "writ tools lists them"))
		}
	}
	return matches, nil
}

func (p *printer) printToolTable(tools []api.Tool) {
	if len(tools) == 0 {
		p.printHint("There are no tools.")
		return
	}
	rows := [][]string{{"TOOL", "UPSTREAM", "KIND", "STATUS", "DESCRIPTION"}}
	for _, tool := range tools {
		rows = append(rows, []string{tool.Name, tool.Upstream, render.DescribeToolKind(tool), string(tool.Status), render.SummarizeDescription(tool.Description)})
	}
	p.printTable(rows)
}

// printContract prints a tool's faults, warnings and unpinned changes, or nothing if it has none. With showDefinition it also
// prints the pinned definition.
func (p *printer) printContract(tool *api.Tool, showDefinition bool) {
	if !showDefinition && !tool.Status.NeedsPin() && tool.Fault == "" && len(tool.Hidden) == 0 {
		return
	}
	p.printLine(stylePlain, "")
	p.printText(styleBold, tool.Name)
	p.printLine(stylePlain, "  %s at %s, %s", render.DescribeToolKind(*tool), tool.Upstream, render.DescribeToolStatus(tool.Status))
	p.printRow("fault", styleRed, tool.Fault)
	if len(tool.Hidden) > 0 {
		p.printRow("warning", styleRed, "hidden characters in "+strings.Join(tool.Hidden, ", "))
	}
	if showDefinition {
		p.printDocument("pinned", tool.Definition, render.NoLimits)
	}
	if tool.Status == api.ToolNew || tool.Status == api.ToolChanged {
		p.printChanges("difference", render.DiffDocuments(tool.Definition, tool.ListedDefinition, render.NoLimits))
	}
	if tool.Status.NeedsPin() {
		revision := cmp.Or(tool.Pin.Revision, "gone")
		p.printRow("to accept", stylePlain, "writ tools pin "+tool.Upstream+"/"+tool.Name+"@"+revision[:min(len(revision), shortRevisionLength)])
	}
}

func newPinCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "pin NAME[@REVISION]...", Short: "Accept the contracts that the servers currently list for these tools", Args: cobra.MinimumNArgs(1),
		Long: "Accept the contracts that the servers currently list for these tools. With the REVISION that writ tools printed, " +
			"a contract that has changed again since then is refused.",
	}
	return a.bindAPICommand(cmd, func(s *invocation, names []string) error {
		return runForEach(names, func(arg string) error {
			name, revision, _ := strings.Cut(arg, "@")
			tools, err := s.fetchTools([]string{name})
			if err != nil {
				return err
			}
			if tools = slices.DeleteFunc(tools, func(tool api.Tool) bool { return !tool.Status.NeedsPin() }); len(tools) == 0 {
				if _, err = s.fetchStatus(); err == nil { // Only the operator sees unpinned tools, so check for that role.
					s.printHint("%s is already pinned", name)
				}
			}
			for _, tool := range tools {
				err = errors.Join(err, s.pinTool(&tool, revision))
			}
			return err
		})
	})
}

func (i *invocation) pinTool(tool *api.Tool, revision string) error {
	if listedRevision := cmp.Or(tool.Pin.Revision, "gone"); !strings.HasPrefix(listedRevision, revision) {
		return fmt.Errorf("contract_changed: the server now lists a different revision of %s (%q, expected %q); review the tool with writ tools", tool.Name, listedRevision, revision)
	}
	pin, err := postJSON[api.Pin](i.ctx, i.apiClient, "/v1/tools/pin", tool.Pin)
	if err != nil {
		return err
	}
	return printResult(i.printer, pin, func() {
		i.printLine(stylePlain, "pinned %s, which was %s", tool.Name, tool.Status)
		if revision == "" && tool.Status != api.ToolRemoved {
			i.printChanges("difference", render.DiffDocuments(tool.Definition, tool.ListedDefinition, render.NoLimits))
		}
	})
}
