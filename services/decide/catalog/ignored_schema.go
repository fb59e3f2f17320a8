package catalog

import (
	"fmt"
	"slices"

	"writ/services/config"
)

// withoutSchemas returns a copy of c that validates neither arguments nor results.
func (c *contract) withoutSchemas() *contract {
	relaxed := *c
	if relaxed.inputSchema, relaxed.outputSchema = nil, nil; c.hasSchemaFault {
		relaxed.fault = ""
	}
	return &relaxed
}

// checkIgnoredSchemas withholds each tool with `schema: ignore` whose arguments an expression reads. Such an expression relies on the
// schema to reject a value that it and the server would interpret differently.
func (c *Catalog) checkIgnoredSchemas() {
	for _, t := range c.tools {
		if t.Settings.Schema != config.SchemaIgnore {
			continue
		}
		reader := "one of its settings or quotas"
		if i := slices.IndexFunc(c.rules, func(r *rule) bool {
			return r.condition != nil && r.condition.UsesVariable("args") && r.toolFilter().matchesTool(t)
		}); i >= 0 {
			reader = fmt.Sprintf("the rule %q", c.rules[i].Name)
		} else if len(t.readPaths) == 0 {
			continue
		}
		c.reportProblem("upstreams."+t.Upstream+".tools."+t.OriginalName+".schema",
			fmt.Sprintf("the schema of %s cannot be ignored, because %s reads its arguments; remove this key, or that expression", t.OriginalName, reader), t)
	}
}
