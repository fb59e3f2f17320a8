package catalog

import (
	"fmt"
	"slices"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/expr"
)

// Quota is a compiled config.Quota. Key and Amount are nil if they are not configured.
type Quota struct {
	Settings *config.Quota
	// LedgerID identifies the quota's charges. Window is the formatted window.
	LedgerID, Window string
	Key, Amount      *expr.Program
}

// compileQuotas compiles the quotas, and adds each to the tools that it covers. An error withholds those tools.
func (c *Catalog) compileQuotas(bindings []events.QuotaBinding, selector *toolSelector) {
	for i := range c.Policy.Quotas {
		settings, path := &c.Policy.Quotas[i], fmt.Sprintf("quotas[%d].", i)
		// A policy that is only proposed has no bindings. Its ledger IDs differ from all recorded ones.
		quota := &Quota{Settings: settings, LedgerID: settings.Name, Window: settings.FormatWindow()}
		if j := slices.IndexFunc(bindings, func(b events.QuotaBinding) bool { return b.Name == settings.Name }); j >= 0 {
			quota.LedgerID = bindings[j].LedgerID
		}
		covered := selector.selectTools(path, toolFilter{tools: settings.Tools})
		compiler := settingsCompiler{catalog: c, path: path, affected: covered.tools, readPaths: expr.Paths{}}
		quota.Key = compiler.compileOptional("key", settings.Key, covered.scope, expr.Compile)
		quota.Amount = compiler.compileOptional("amount", settings.Amount, covered.scope, expr.Compile)
		if quota.Key != nil && slices.ContainsFunc([]string{"actor", "delegators", "purpose"}, quota.Key.UsesVariable) {
			c.reportWarning(path+"key", "an agent that delegates chooses actor and purpose, so it can get a new allowance; key the quota by subject or workload")
		}
		for _, t := range covered.tools {
			if t.Quotas = append(t.Quotas, quota); t.readPaths == nil {
				t.readPaths = expr.Paths{}
			}
			t.readPaths.Add(compiler.readPaths)
		}
	}
}

// warnAboutUnserializedLimits warns about each rule that limits a number by facts, for a tool whose concurrent calls all read the
// same facts because it has neither an object nor a quota.
func (c *Catalog) warnAboutUnserializedLimits() {
	for _, r := range c.rules {
		if r.condition == nil || !r.condition.HasOrderedComparison("facts") {
			continue
		}
		if i := slices.IndexFunc(c.tools, func(t *Tool) bool {
			return t.IsEffect && len(t.Facts) > 0 && len(t.Quotas) == 0 && (t.Object == nil || t.Object.ID == nil) && r.toolFilter().matchesTool(t)
		}); i >= 0 {
			c.reportWarning(fmt.Sprintf("rules[%d].when", r.index), fmt.Sprintf("the rule limits an amount by facts, but %s has no object id, so "+
				"concurrent calls read the same facts and can together exceed the limit; use quotas, or give the tool an object", c.tools[i].Name))
		}
	}
}

func (c *Catalog) reportWarning(path, message string) {
	c.Warnings = append(c.Warnings, config.Problem{Path: path, Message: message})
}
