// Package catalog compiles the recorded policy and the pinned contracts into the tools and rules that decisions use. It performs
// no I/O.
package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"writ/events"
	"writ/services/config"
)

// MethodCall is the Tool.Method of a tool, as opposed to another MCP method.
const MethodCall = "tools/call"

// BuiltinPrefix is the name prefix that is reserved for writ's built-in tools.
const BuiltinPrefix = "writ_"

// DefaultTimeout is the call timeout if the configuration sets none.
const DefaultTimeout = 5 * time.Minute

// readMethods lists the MCP methods other than tools/call that policy treats as read tools.
var readMethods = []string{
	"completion/complete", "prompts/get", "prompts/list",
	"resources/list", "resources/read", "resources/subscribe", "resources/templates/list",
}

// skillMethods lists the methods of the Skills extension, which are read tools from format 2 on.
var skillMethods = []string{"resources/directory/read", "skills/get", "skills/list"}

// Catalog is one version of the tools and rules. It is immutable and safe for concurrent use.
type Catalog struct {
	Version uint64
	// Format is the log format that nodes may write: events.Format1 or events.Format2.
	Format int
	Policy *config.Policy
	// Problems lists the configuration errors found during compilation. Every tool that one of them may affect has a Fault.
	Problems config.Problems
	// Warnings lists valid settings that are unlikely to have the intended effect.
	Warnings config.Problems

	tools       []*Tool
	toolsByName map[string]*Tool
	upstreams   map[string]*upstream
	// upstreamsByFormerName indexes the configured upstreams by their renamed_from names.
	upstreamsByFormerName map[string]*upstream
	rules                 []*rule
}

type upstream struct {
	name       string
	policy     *config.UpstreamPolicy
	hasListing bool
	tools      map[string]*Tool
	methods    map[string]*Tool
	// unreviewedNames lists the tools that are effects by default, because nobody has reviewed their readOnlyHint.
	unreviewedNames []string
	// namespace is Catalog.toolsByName, or a separate map if the upstream is isolated.
	namespace map[string]*Tool
}

// Compile builds the catalog for source, which may be nil. It is deterministic, and reports errors in Catalog.Problems.
func Compile(source *events.CatalogSource) *Catalog {
	if source == nil {
		source = new(events.CatalogSource)
	}
	c := &Catalog{Version: source.Version, Format: max(source.Format, events.Format1), toolsByName: map[string]*Tool{}, upstreams: map[string]*upstream{}}
	var err error
	if c.Policy, err = config.ParsePolicy(source.Policy); err != nil {
		c.Policy = new(config.Policy) // An empty policy has no upstreams, so no tool is served.
		c.reportProblem("", err.Error()+"; load the configuration again, or upgrade writ")
	}
	names := slices.Sorted(maps.Keys(c.Policy.UpstreamPolicies))
	for _, name := range names {
		c.addUpstream(name, c.Policy.UpstreamPolicies[name], source.Upstreams[name])
	}
	slices.SortFunc(c.tools, func(a, b *Tool) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.OriginalName, b.OriginalName))
	})
	for _, name := range names {
		c.compileUpstreamSettings(c.upstreams[name])
	}
	c.assignNames()
	c.checkObjectTypes()
	c.assignIdentities(source)
	selector := c.newToolSelector()
	c.compileRules(selector)
	c.compileQuotas(source.QuotaBindings, selector)
	c.checkIgnoredSchemas()
	c.warnAboutUnserializedLimits()
	return c
}

// FindTool returns the tool with the given caller-visible name, or nil.
func (c *Catalog) FindTool(name string) *Tool { return c.toolsByName[name] }

// FindToolInNamespace returns the tool with the given caller-visible name in the namespace of upstream, or nil. It differs from
// FindTool only if the upstream is isolated. upstream may be a former name.
func (c *Catalog) FindToolInNamespace(upstream, name string) *Tool {
	if u := c.findUpstream(upstream); u != nil {
		return u.namespace[name]
	}
	return nil
}

// FindUpstreamTool returns the tool that upstream lists as originalName, or nil.
func (c *Catalog) FindUpstreamTool(upstream, originalName string) *Tool {
	if u := c.upstreams[upstream]; u != nil {
		return u.tools[originalName]
	}
	return nil
}

// FindMethod returns the Tool that represents an MCP method of upstream, such as resources/read, or nil.
func (c *Catalog) FindMethod(upstream, method string) *Tool {
	if u := c.upstreams[upstream]; u != nil {
		return u.methods[method]
	}
	return nil
}

// Tools returns all tools, including withheld ones, sorted by name. The caller must not modify the slice.
func (c *Catalog) Tools() []*Tool { return c.tools }

// ListMethodNames returns the MCP methods that grants and rules can refer to like tools.
func (c *Catalog) ListMethodNames() []string {
	if c.Format < events.Format2 {
		return slices.Clone(readMethods)
	}
	return slices.Concat(readMethods, skillMethods)
}

// reportProblem records a problem at path, and withholds the affected tools by setting their Fault.
func (c *Catalog) reportProblem(path, message string, affected ...*Tool) {
	problem := config.Problem{Path: path, Message: message}
	if len(c.Problems) < config.MaxProblems && !slices.Contains(c.Problems, problem) {
		c.Problems = append(c.Problems, problem)
	}
	fault := "the configuration has an error: " + problem.Error()
	for _, t := range affected {
		t.Fault = cmp.Or(t.Fault, fault)
	}
}

func (c *Catalog) addUpstream(name string, policy config.UpstreamPolicy, recorded *events.Upstream) {
	u := &upstream{name: name, policy: &policy, tools: map[string]*Tool{}, methods: map[string]*Tool{}}
	if u.namespace = c.toolsByName; policy.Isolated {
		u.namespace = map[string]*Tool{}
	}
	c.upstreams[name] = u
	for _, method := range c.ListMethodNames() {
		t := c.newTool(u, method, getMethodContract())
		t.Name, t.Method = method, method
		u.methods[method] = t
	}
	if recorded == nil {
		return
	}
	if policy.NewTools != config.NewToolsPin {
		u.unreviewedNames = recorded.UnreviewedNames
	}
	u.hasListing = recorded.ToolListing.Upstream != "" || len(recorded.Pinned)+len(recorded.ToolListing.Tools) > 0
	addTool := func(pin events.Contract) *Tool {
		t := c.newTool(u, pin.Name, compileContract(pin.Definition, c.Format))
		t.Revision, t.Changed, t.Definition = pin.Revision, true, replaceName(pin.Definition, pin.Name, t.Name)
		u.tools[pin.Name], c.tools = t, append(c.tools, t)
		return t
	}
	for _, pin := range recorded.Pinned {
		addTool(pin).pinned = true
	}
	// A listing from a different address does not describe the server that is configured now.
	addressChanged := recorded.ToolListing.Address != "" && policy.Address != "" && recorded.ToolListing.Address != policy.Address
	revisionsByName := map[string]string{}
	for _, listed := range recorded.ToolListing.Tools {
		t := u.tools[listed.Name]
		if t == nil {
			t = addTool(listed)
		}
		if firstRevision, isDuplicate := revisionsByName[listed.Name]; isDuplicate && firstRevision != listed.Revision {
			t.Fault = "the upstream lists two different tools with this name"
		}
		revisionsByName[listed.Name] = listed.Revision
		t.Changed = addressChanged || !t.pinned || listed.Revision != t.Revision
	}
}

func (c *Catalog) newTool(u *upstream, originalName string, contract *contract) *Tool {
	settings, isConfigured := u.policy.Tools[originalName]
	if settings.Schema == config.SchemaIgnore {
		contract = contract.withoutSchemas()
	}
	settings.Repeat = cmp.Or(settings.Repeat, u.policy.Repeat)
	switch {
	case settings.Kind != "":
	case slices.Contains(u.unreviewedNames, originalName):
		settings.Kind = "effect"
	case config.Match(u.policy.ProfileReads, originalName):
		settings.Kind = "read"
	}
	return &Tool{
		Name: SanitizeName(u.policy.Prefix + originalName), Upstream: u.name, OriginalName: originalName, Method: MethodCall,
		UpstreamPolicy: u.policy, Settings: settings,
		IsEffect:   settings.Kind != "read" && (settings.Kind != "" || !contract.readOnly),
		Idempotent: contract.idempotent,
		Timeout:    settings.Timeout.OrDefault(u.policy.Timeout.OrDefault(DefaultTimeout)),
		Unlisted:   !isConfigured && u.policy.Unlisted == config.Deny,
		Fault:      contract.fault,
		catalog:    c, contract: contract,
	}
}

// listAll returns the upstream's tools followed by its methods, each sorted by name.
func (u *upstream) listAll() []*Tool {
	var all []*Tool
	for _, toolsByName := range []map[string]*Tool{u.tools, u.methods} {
		for _, name := range slices.Sorted(maps.Keys(toolsByName)) {
			all = append(all, toolsByName[name])
		}
	}
	return all
}

// assignNames maps each caller-visible name to its tool. Only a pinned tool that is not Unlisted claims a name, so a server cannot
// disable another server's tool by listing the same name.
func (c *Catalog) assignNames() {
	claimsName := func(t *Tool) bool { return t.pinned && !t.Unlisted }
	for _, t := range c.tools {
		path := "upstreams." + t.Upstream + ".prefix"
		if strings.HasPrefix(t.Name, BuiltinPrefix) {
			message := fmt.Sprintf("the tool %q starts with %s, which is reserved for writ's built-in tools; give %s another prefix", t.Name, BuiltinPrefix, t.Upstream)
			if claimsName(t) {
				c.reportProblem(path, message)
			}
			t.Fault = cmp.Or(t.Fault, message)
		}
		namespace := c.upstreams[t.Upstream].namespace
		switch holder := namespace[t.Name]; {
		case holder == nil || !claimsName(holder) && claimsName(t):
			namespace[t.Name] = t
		case claimsName(holder) && claimsName(t):
			c.reportProblem(path, fmt.Sprintf("%s and %s both offer %q; give one of them a prefix, such as prefix: %s_",
				holder.Upstream, t.Upstream, t.Name, t.Upstream), holder, t)
		}
	}
}
