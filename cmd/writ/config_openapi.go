package main

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"writ/events/canon"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/executor/openapi"
)

// checkDescriptions loads the description of each OpenAPI upstream, and writes a warning for each operation that is skipped.
func checkDescriptions(file *config.File, warnings io.Writer) error {
	var problems, skipped config.Problems
	for _, name := range slices.Sorted(maps.Keys(file.Upstreams)) {
		if file.Upstreams[name].OpenAPI == "" {
			continue
		}
		path := "upstreams." + name + ".openapi"
		description, err := openapi.Load(file.Upstreams[name])
		if err != nil {
			problems = append(problems, config.Problem{Path: path, Message: canon.EscapeInvisible(err.Error())})
			continue
		}
		for _, operation := range description.Skipped {
			skipped = append(skipped, config.Problem{Path: path, Message: canon.EscapeInvisible(operation.Error())})
		}
	}
	for _, warning := range file.Locate(skipped) {
		if _, err := fmt.Fprintln(warnings, "writ: warning:", warning); err != nil {
			return err
		}
	}
	if len(problems) > 0 {
		return file.Locate(problems)
	}
	return nil
}

// listWithheldOperations returns a warning for each tool of an OpenAPI upstream whose schema does not compile.
func listWithheldOperations(file *config.File, tools *catalog.Catalog) (warnings config.Problems) {
	for _, tool := range tools.Tools() {
		if tool.Fault != "" && len(tools.Problems) == 0 && file.Upstreams[tool.Upstream].OpenAPI != "" {
			warnings = append(warnings, config.Problem{Path: "upstreams." + tool.Upstream + ".openapi", Message: tool.Name + " is withheld: " + tool.Fault})
		}
	}
	return warnings
}
