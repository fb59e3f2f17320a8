package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"writ/services/config"
	"writ/services/decide/expr"
)

// newCallerScope returns the variables that are available to every expression of a call.
func newCallerScope() expr.Scope {
	return expr.Scope{
		"subject": nil, "tenant": nil, "actor": nil, "workload": nil, "purpose": nil, "tool": nil,
		"delegators": nil, "roles": nil, "scopes": nil, "tainted": nil, "now": nil,
	}
}

// compileUpstreamSettings compiles the settings of the tools and handles of u.
func (c *Catalog) compileUpstreamSettings(u *upstream) {
	path := "upstreams." + u.name
	closeCallsByKind := map[string]*CallTemplate{}
	for _, kind := range slices.Sorted(maps.Keys(u.policy.Handles)) {
		var creators []*Tool
		for _, t := range u.listAll() {
			if t.Settings.Creates != nil && t.Settings.Creates.Handle == kind {
				creators = append(creators, t)
			}
		}
		s := settingsCompiler{c, u, path + ".handles." + kind + ".", creators, expr.Paths{}}
		closeCallsByKind[kind] = s.compileCallTemplate("close", u.policy.Handles[kind].Close, newCallerScope().WithVariable("handle", nil), false)
	}
	defaultCleanError := settingsCompiler{c, u, path + ".", u.listAll(), expr.Paths{}}.
		compileOptional("clean_error", u.policy.CleanError, newCallerScope().WithVariable("error", nil), expr.CompileCondition)
	for _, t := range u.tools {
		t.CleanError = defaultCleanError
	}
	for _, originalName := range slices.Sorted(maps.Keys(u.policy.Tools)) {
		targets := slices.DeleteFunc([]*Tool{u.tools[originalName], u.methods[originalName]}, func(t *Tool) bool { return t == nil })
		if len(targets) == 0 {
			if u.hasListing {
				// The settings were meant for one of the upstream's tools, and it is unknown which, so all are withheld.
				c.reportProblem(path+".tools."+originalName, u.formatUnknownTool(originalName), u.listAll()...)
			}
			targets = append(targets, c.newPlaceholderTool(u, originalName))
		}
		for _, t := range targets {
			t.readPaths = expr.Paths{}
			settingsCompiler{c, u, path + ".tools." + originalName + ".", []*Tool{t}, t.readPaths}.compileTool(t)
			if t.Settings.Creates != nil {
				t.CloseHandle = closeCallsByKind[t.Settings.Creates.Handle]
			}
		}
	}
}

// newPlaceholderTool returns a Tool for a name that has no contract, so that its expressions can still be checked. The tool is
// never served.
func (c *Catalog) newPlaceholderTool(u *upstream, originalName string) *Tool {
	t := c.newTool(u, originalName, &contract{fault: "the upstream has not listed this tool"})
	t.Changed = true
	return t
}

func (u *upstream) formatUnknownTool(originalName string) string {
	known := slices.AppendSeq(slices.Clone(readMethods), maps.Keys(u.tools))
	return fmt.Sprintf("%s has no tool %q; %s", u.name, originalName, config.SuggestName(originalName, known, "use the server's own name, without the prefix, as `writ tools` shows it"))
}

// settingsCompiler compiles the keys below path. An error withholds the affected tools.
type settingsCompiler struct {
	catalog   *Catalog
	upstream  *upstream
	path      string
	affected  []*Tool
	readPaths expr.Paths
}

func (s settingsCompiler) reportProblem(key, message string) {
	s.catalog.reportProblem(s.path+key, message, s.affected...)
}

func (s settingsCompiler) compileTool(t *Tool) {
	configured := t.Settings
	callScope := newCallerScope().WithVariable("args", t.contract.argsShape)
	t.scope = callScope
	if configured.Object != nil {
		t.Object = &Object{Type: cmp.Or(configured.Object.Type, config.Format1ObjectType), Lookup: s.compileLookup("object.lookup", configured.Object.Lookup, callScope)}
		if t.Object.Lookup != nil {
			t.scope = t.scope.WithVariable("object", t.Object.Lookup.Tool.contract.resultShape)
		}
	}
	if len(configured.Facts) > 0 {
		t.Facts = map[string]*CallTemplate{}
		shapes := map[string]expr.Shape{}
		for _, name := range slices.Sorted(maps.Keys(configured.Facts)) {
			t.Facts[name] = s.compileLookup("facts."+name, new(configured.Facts[name]), callScope)
			shapes[name] = t.Facts[name].Tool.contract.resultShape
		}
		t.scope = t.scope.WithVariable("facts", expr.NewRecordShape(shapes))
	}
	if configured.Object != nil {
		s.compileObject(t.Object, configured.Object, callScope, t.scope)
	}
	for i, source := range configured.Once {
		t.Once = append(t.Once, s.compileRequired(fmt.Sprintf("once[%d]", i), source, t.scope, expr.Compile))
	}
	t.Cost = map[string]*expr.Program{}
	for _, budget := range slices.Sorted(maps.Keys(configured.Cost)) {
		t.Cost[budget] = s.compileRequired("cost."+budget, configured.Cost[budget], t.scope, expr.Compile)
	}
	if configured.Uses != nil {
		t.UsedHandleID = s.compileRequired("uses.id", configured.Uses.ID, callScope, expr.Compile)
	}
	s.compileOutcomeSettings(t)
}

func (s settingsCompiler) compileObject(o *Object, configured *config.Object, callScope, lookupScope expr.Scope) {
	o.ID = s.compileOptional("object.id", configured.ID, callScope, expr.Compile)
	o.CanonicalID = s.compileOptional("object.canonical_id", configured.CanonicalID, lookupScope, expr.Compile)
	o.Owner = s.compileOptional("object.owner", configured.Owner, lookupScope, expr.Compile)
	o.Tenant = s.compileOptional("object.tenant", configured.Tenant, lookupScope, expr.Compile)
	o.Precondition = s.compileOptional("object.require", configured.Precondition, lookupScope, expr.CompileCondition)
	o.Display = s.compileOptional("object.show", configured.Display, lookupScope, expr.Compile)
	o.ETag = s.compileOptional("object.etag", configured.ETag, lookupScope, expr.Compile)
	if o.ID != nil {
		if argumentNames := o.ID.ListFields("args"); len(argumentNames) == 1 {
			o.idFields = argumentNames
		}
		o.idFields = append(o.idFields, "id")
	}
}

// compileOutcomeSettings compiles the expressions that are evaluated after the call has returned or failed.
func (s settingsCompiler) compileOutcomeSettings(t *Tool) {
	configured, resultScope := t.Settings, t.scope.WithVariable("result", t.contract.resultShape)
	t.Release = s.compileOptional("release", configured.Release, resultScope, expr.CompileCondition)
	// An error result need not match the output schema.
	t.CleanFailure = s.compileOptional("clean_failure", configured.CleanFailure, t.scope.WithVariable("result", nil), expr.CompileCondition)
	t.CleanError = cmp.Or(s.compileOptional("clean_error", configured.CleanError, t.scope.WithVariable("error", nil), expr.CompileCondition), t.CleanError)
	t.Compensate = s.compileCallTemplate("compensate", configured.Compensate, resultScope, false)
	if configured.Creates != nil {
		t.CreatedHandleID = s.compileRequired("creates.id", configured.Creates.ID, resultScope, expr.Compile)
	}
	if r := configured.Reconcile; r != nil {
		t.Reconcile = &Reconcile{CallTemplate: s.compileCallTemplate("reconcile", &r.CallTemplate, t.scope, true), SettleAfter: r.SettleAfter.OrDefault(0)}
		reconcileScope := t.scope.WithVariable("result", t.Reconcile.CallTemplate.Tool.contract.resultShape)
		t.Reconcile.Committed = s.compileRequired("reconcile.committed", r.Committed, reconcileScope, expr.CompileCondition)
		t.Reconcile.Result = s.compileOptional("reconcile.result", r.Result, reconcileScope, expr.Compile)
	}
	if !t.IsEffect && (len(configured.Once) > 0 || configured.Reconcile != nil || configured.Compensate != nil) {
		s.reportProblem("kind", fmt.Sprintf("%s is a read, so once, reconcile and compensate have no effect; remove them, or set kind: effect", t.OriginalName))
	}
}

type compileFunc func(source string, scope expr.Scope) (*expr.Program, error)

func (s settingsCompiler) compileOptional(key string, source config.Expr, scope expr.Scope, compile compileFunc) *expr.Program {
	if source == "" {
		return nil
	}
	return s.compileRequired(key, source, scope, compile)
}

func (s settingsCompiler) compileRequired(key string, source config.Expr, scope expr.Scope, compile compileFunc) *expr.Program {
	p, err := compile(string(source), scope)
	if err != nil {
		s.reportProblem(key, err.Error())
		return nil
	}
	s.readPaths.Add(p.Paths("args"))
	return p
}

// compileLookup compiles a read that decisions depend on. If the contract of that read has changed, the dependent tool is withheld
// too.
func (s settingsCompiler) compileLookup(key string, configured *config.CallTemplate, scope expr.Scope) *CallTemplate {
	template := s.compileCallTemplate(key, configured, scope, true)
	if t := s.affected[0]; template != nil && template.Tool != t && template.Tool.Changed {
		t.Fault = cmp.Or(t.Fault, fmt.Sprintf("the tool depends on %s, whose contract has changed and is not pinned", template.Tool.Name))
	}
	return template
}

func (s settingsCompiler) compileCallTemplate(key string, configured *config.CallTemplate, scope expr.Scope, mustBeRead bool) *CallTemplate {
	if configured == nil {
		return nil
	}
	template := &CallTemplate{Tool: s.upstream.tools[configured.Tool]}
	switch {
	case template.Tool == nil:
		if template.Tool = s.catalog.newPlaceholderTool(s.upstream, configured.Tool); s.upstream.hasListing {
			s.reportProblem(key+".tool", s.upstream.formatUnknownTool(configured.Tool))
		}
	case mustBeRead && template.Tool.IsEffect:
		s.reportProblem(key+".tool", fmt.Sprintf("%s is not a read, but writ would call it automatically; if it has no side effects, set kind: read for it", configured.Tool))
	}
	for _, name := range slices.Sorted(maps.Keys(configured.Args)) {
		if err := template.Tool.contract.argsShape.CheckField(configured.Tool, name); err != nil {
			s.reportProblem(key+".args."+name, err.Error())
		}
		template.args = append(template.args, argument{name, s.compileRequired(key+".args."+name, configured.Args[name], scope, expr.Compile)})
	}
	if input := template.Tool.contract.inputSchema; input != nil {
		for _, name := range input.Required {
			isFilledByWrit := template.Tool.Settings.Deduplicate != nil && template.Tool.Settings.Deduplicate.Argument == name
			if _, isSet := configured.Args[name]; !isSet && !isFilledByWrit {
				s.reportProblem(key+".args", fmt.Sprintf("%s requires the argument %q; add an expression for it", configured.Tool, name))
			}
		}
	}
	return template
}

// checkObjectTypes reports two similar spellings of one object type, because their tools would share no lease and no version.
func (c *Catalog) checkObjectTypes() {
	firstToolByStem := map[string]*Tool{}
	for _, t := range c.tools {
		if t.Object == nil {
			continue
		}
		stem := strings.TrimSuffix(strings.NewReplacer("_", "", "-", "", " ", "").Replace(strings.ToLower(t.Object.Type)), "s")
		if other := firstToolByStem[stem]; other == nil {
			firstToolByStem[stem] = t
		} else if other.Object.Type != t.Object.Type {
			c.reportProblem("upstreams."+t.Upstream+".tools."+t.OriginalName+".object.type", fmt.Sprintf(
				"%s uses the type %q, which would share no lease or version with %q; use the same spelling, or clearly different names",
				other.Name, other.Object.Type, t.Object.Type), other, t)
		}
	}
}
