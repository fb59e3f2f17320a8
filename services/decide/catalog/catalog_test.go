package catalog_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

var shopDefinitions = []string{
	`{"name":"get_order","annotations":{"readOnlyHint":true},
	  "inputSchema":{"type":"object","properties":{"order_id":{"type":"string"},"full":{}},"required":["order_id"]},
	  "outputSchema":{"type":"object","properties":{"order_id":{"type":"string"},"user_id":{"pattern":"^u"},"status":{"enum":["pending","sent"]}}}}`,
	`{"name":"cancel_order","inputSchema":{"type":"object","properties":{"order_id":{"type":"string"}}}}`,
	`{"name":"refund","inputSchema":{"type":"object","properties":{"payment_id":{},"amount":{"type":"number"},"kind":{}},"required":["amount"]}}`,
	`{"name":"send_email","inputSchema":{"type":"object","properties":{"to":{"type":"string"}}}}`,
}

const shopConfigPrefix = "upstreams:\n  shop:\n    url: http://shop.test/\n"

func newDoc(s string) *expr.Doc { return expr.NewDoc([]byte(s)) }

// newSource returns a catalog source for yaml in which the definitions of each upstream are listed and pinned.
func newSource(t testing.TB, yaml string, servers map[string][]string) *events.CatalogSource {
	t.Helper()
	f, err := config.Parse("writ.yaml", []byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	s := &events.CatalogSource{Policy: f.MarshalPolicy(), Upstreams: map[string]*events.Upstream{}}
	for name, definitions := range servers {
		u := &events.Upstream{ToolListing: events.ToolListing{Upstream: name}}
		for _, definition := range definitions {
			u.Pinned = append(u.Pinned, mustParseContract(t, definition))
		}
		u.ToolListing.Tools, s.Upstreams[name] = slices.Clone(u.Pinned), u
	}
	return s
}

func mustParseContract(t testing.TB, definition string) events.Contract {
	t.Helper()
	c, err := catalog.ParseContract([]byte(definition))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// mustCompileShop compiles a configuration of the shop upstream, and fails the test if it has problems.
func mustCompileShop(t testing.TB, yaml string, definitions ...string) *catalog.Catalog {
	t.Helper()
	c := catalog.Compile(newSource(t, shopConfigPrefix+yaml, map[string][]string{"shop": append(definitions, shopDefinitions...)}))
	if len(c.Problems) > 0 {
		t.Fatal(c.Problems)
	}
	return c
}

func assertErrorContains(t *testing.T, label string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%.100s:\n got %v\nwant %q", label, err, want)
	}
}

func TestConfigurationErrorsFailClosed(t *testing.T) {
	const allTools = "cancel_order get_order refund send_email"
	formatToolsYAML := func(s string) string { return "    tools: {" + s + "}" }
	for _, c := range [][3]string{
		{"rules: [{tools: [send_mail], then: deny}]", `rules[0].tools[0]: "send_mail" matches no tool; did you mean "send_email"?`, allTools},
		{"rules: [{tools: [refund, delete_*], then: deny}]", `rules[0].tools[1]`, allTools},
		{`rules: [{when: tool == "send_mail", then: deny}]`, `did you mean "send_email"?`, allTools},
		{"rules: [{tools: [refund], when: args.amout > 1, then: deny}]", `rules[0].when: args has no field "amout"; did you mean "amount"?`, "refund"},
		{"rules: [{when: has(args.colour), then: deny}]", `no field "colour"`, allTools},
		{"rules: [{tools: [refund], when: object.total > 1, then: deny}]", "the variable object is not available", "refund"},
		{formatToolsYAML("refnd: {scope: x}"), `upstreams.shop.tools.refnd: shop has no tool "refnd"; did you mean "refund"?`, allTools},
		{formatToolsYAML("refund: {object: {lookup: {tool: get_ordr}}}"), `object.lookup.tool: shop has no tool "get_ordr"`, "refund"},
		{formatToolsYAML("refund: {facts: {f: {tool: send_email}}}"), "send_email is not a read", "refund"},
		{formatToolsYAML("refund: {reconcile: {tool: refund, args: {amount: 1}, committed: true}}"), "refund is not a read", "refund"},
		{formatToolsYAML("refund: {compensate: {tool: cancel_order, args: {order: 1}}}"), `did you mean "order_id"?`, "refund"},
		{formatToolsYAML("refund: {object: {lookup: {tool: get_order}}}"), `requires the argument "order_id"`, "refund"},
		{formatToolsYAML("refund: {object: {lookup: {tool: get_order, args: {order_id: args.payment_id}}, owner: object.userid}}"), `did you mean "user_id"?`, "refund"},
		{formatToolsYAML("cancel_order: {object: {type: order, id: args.order_id}}, get_order: {object: {type: Orders, id: args.order_id}}"), `cancel_order uses the type "order"`, "cancel_order get_order"},
		{formatToolsYAML("get_order: {once: args.order_id}"), "is a read", "get_order"},
		{"    prefix: writ_", "upstreams.shop.prefix", "writ_cancel_order writ_get_order writ_refund writ_send_email"},
	} {
		compiled := catalog.Compile(newSource(t, shopConfigPrefix+c[0], map[string][]string{"shop": shopDefinitions}))
		assertErrorContains(t, c[0], compiled.Problems, c[1])
		var faulted []string
		for _, tool := range compiled.Tools() {
			if tool.Fault != "" && tool.EvaluateRules(&expr.Vars{}).Decision == config.Deny {
				faulted = append(faulted, tool.Name)
			}
		}
		if got := strings.Join(faulted, " "); got != c[2] {
			t.Errorf("%s: withheld %q, want %q", c[0], got, c[2])
		}
	}
	if c := catalog.Compile(&events.CatalogSource{Policy: []byte(`{"newer":1}`)}); len(c.Problems) != 1 || len(c.Tools()) > 0 {
		t.Errorf("unparsable policy: got the problems %v, want 1 problem and no tools", c.Problems)
	}
}

func TestNameChecksAreDeferredForPendingUpstream(t *testing.T) {
	const mailUpstream = "  mail: {url: 'http://mail.test/', prefix: m_, tools: {send: {once: args.to}}}\n"
	for rules, want := range map[string]int{
		"rules: [{tools: [m_send, '*_x'], when: args.any > 1, then: deny}]": 0,
		"rules: [{tools: [send_mail], then: deny}]":                         1,
		"rules: [{tools: [m_send], when: args.any >, then: deny}]":          1,
	} {
		if c := catalog.Compile(newSource(t, shopConfigPrefix+mailUpstream+rules, map[string][]string{"shop": shopDefinitions})); len(c.Problems) != want {
			t.Errorf("%s: got %v, want %d problems", rules, c.Problems, want)
		}
	}
}

func TestToolNameCollisions(t *testing.T) {
	servers := map[string][]string{"shop": {`{"name":"search"}`}, "wiki": {`{"name":"search"}`}}
	s := newSource(t, shopConfigPrefix+"  wiki: {url: 'http://wiki.test/', tenants: other}", servers)
	c := catalog.Compile(s)
	assertErrorContains(t, "collision", c.Problems, `shop and wiki both offer "search"; give one of them a prefix`)
	if c.FindUpstreamTool("shop", "search").Fault == "" || c.FindUpstreamTool("wiki", "search").Fault == "" {
		t.Error("a tool with a conflicting name has no fault, want both withheld")
	}
	s.Upstreams["shop"].Pinned = nil
	if tool := catalog.Compile(s).FindTool("search"); tool.Upstream != "wiki" || tool.Fault != "" || tool.ServesTenant("default") || !tool.ServesTenant("other") {
		t.Errorf("search resolves to %+v, want the pinned tool of wiki", tool)
	}
	c = catalog.Compile(newSource(t, shopConfigPrefix+"  wiki: {url: 'http://wiki.test/', prefix: w_}", servers))
	if len(c.Problems) > 0 || c.FindTool("search").Upstream != "shop" || c.FindTool("w_search").OriginalName != "search" {
		t.Errorf("with a prefix: got the problems %v, want none and both tools served", c.Problems)
	}
}

func TestSanitizedNamesAreStable(t *testing.T) {
	longName := strings.Repeat("x", 69)
	originalNames := []string{"a.b", "a_b", "a/b", longName + "1", longName + "2", "größe"}
	var definitions []string
	for _, originalName := range originalNames {
		definitions = append(definitions, fmt.Sprintf(`{ "inputSchema":{"name":1.0}, "name" : %q }`, originalName))
	}
	c := mustCompileShop(t, "rules: [{tools: [a.b], then: deny}]", definitions...)
	for i, originalName := range originalNames {
		tool := c.FindUpstreamTool("shop", originalName)
		if !regexp.MustCompile(`^[\w-]{1,64}$`).MatchString(tool.Name) || c.FindTool(tool.Name) != tool || tool.IsAlwaysDenied() != (originalName == "a.b") ||
			string(tool.Definition) != strings.Replace(definitions[i], originalName, tool.Name, 1) {
			t.Errorf("%s was renamed to %s with the definition %s, want a safe name and no other change", originalName, tool.Name, tool.Definition)
		}
	}
	if got := c.FindUpstreamTool("shop", "a.b").Name + " " + c.FindUpstreamTool("shop", "a_b").Name; got != "a_b_2e7336dc a_b" {
		t.Errorf("got the names %s, want a_b_2e7336dc a_b", got)
	}
}

func TestChangedContractsAreWithheld(t *testing.T) {
	s := newSource(t, shopConfigPrefix+"    unlisted: deny\n    tools: {cancel_order: {facts: {o: {tool: get_order, args: {order_id: args.order_id}}}}}", map[string][]string{"shop": shopDefinitions})
	listing := &s.Upstreams["shop"].ToolListing
	listing.Tools = []events.Contract{mustParseContract(t, `{"name":"get_order"}`), listing.Tools[1], listing.Tools[2], mustParseContract(t, `{"name":"new"}`)}
	c := catalog.Compile(s)
	for name, want := range map[string]bool{"get_order": true, "cancel_order": false, "refund": false, "send_email": true, "new": true} {
		if tool := c.FindTool(name); tool.Changed != want || tool.Unlisted == (name == "cancel_order") {
			t.Errorf("%s: got %+v, want Changed = %t and only cancel_order listed", name, tool, want)
		}
	}
	if c.FindTool("cancel_order").Fault == "" || !c.FindMethod("shop", "resources/read").Unlisted || string(c.FindTool("get_order").Definition) != shopDefinitions[0] {
		t.Error("a tool with a changed lookup or an unlisted method is served, want both withheld")
	}
	if mustParseContract(t, `{"name":"a","x":1}`).Revision != mustParseContract(t, `{"x":1.0, "name":"a"}`).Revision {
		t.Error("equivalent definitions have different revisions, want equal ones")
	}
	for _, invalid := range []string{`{}`, `{"name":5}`, `{"name":"a","name":"b"}`} {
		if _, err := catalog.ParseContract([]byte(invalid)); err == nil {
			t.Errorf("ParseContract(%s) succeeded, want an error", invalid)
		}
	}
}

func TestValidateArgsAndOutput(t *testing.T) {
	c := mustCompileShop(t, `rules: [{tools: [refund], when: '"force" in args', then: deny}]`,
		`{"name":"pay","inputSchema":{"type":"object","properties":{"id":{"maximum":9007199254740992},"env":{"type":"object"},
		  "mail":{"pattern":"^(?!\\.)[a-z.]+$"},"by":{"oneOf":[{"$ref":"#/$defs/card"},{"type":"string"}]}},
		  "$defs":{"card":{"type":"object","properties":{"last4":{"type":"string"}},"required":["last4"]}}}}`,
		`{"name":"old","inputSchema":{"properties":{"pair":{"items":[{"type":"string"}]}}}}`,
		`{"name":"tree","inputSchema":{"anyOf":[{"properties":{"a":{"$ref":"#"}},"required":["x"]},{"properties":{"a":{"$ref":"#"}}}]}}`)
	buildNestedJSON := func(n int) string { return strings.Repeat(`{"a":`, n) + "{}" + strings.Repeat("}", n) }
	for _, v := range [][3]string{
		{"refund", `{"amount":49.5}`, ""},
		{"refund", `[1]`, "must be a JSON object"},
		{"old", `null`, "must be a JSON object"},
		{"refund", `{}`, "missing property 'amount'"},
		{"refund", `{"amount":"5"}`, "/amount: got string, want number"},
		{"refund", `{"amount":1,"amount":2}`, "duplicate key at /amount"},
		{"refund", `{"amount":1e999999}`, "400 digits"},
		{"refund", `{"amount":1,"Amount":900}`, `differs only in case from the field "amount"`},
		{"refund", `{"amount":1,"\u212aind":1}`, `the field "kind"`},
		{"refund", `{"amount":1,"FORCE":true}`, `the field "force"`},
		{"pay", `{"id":9007199254740992,"env":{"http_proxy":1,"HTTP_PROXY":1,"ID":1},"by":{"last4":"1"},"mail":"a.b"}`, ""},
		{"pay", `{"id":9007199254740993}`, "/id: must be at most 9007199254740992"},
		{"pay", `{"by":{}}`, "/by: missing property 'last4'"},
		{"pay", `{"by":{"last4":"1","LAST4":"2"}}`, "differs only in case"},
		{"pay", `{"mail":".a"}`, "/mail"},
		{"old", `{"pair":[1]}`, "/pair/0"},
		{"tree", buildNestedJSON(8), ""},
		{"tree", buildNestedJSON(60), "too deeply nested"},
	} {
		assertErrorContains(t, v[1], c.FindTool(v[0]).ValidateArgs(newDoc(v[1])), v[2])
	}
	assertErrorContains(t, "output", c.FindTool("get_order").ValidateOutput([]byte(`{"user_id":"u1"}`)), "")
	assertErrorContains(t, "no output", c.FindTool("get_order").ValidateOutput(nil), "no structured content")
	if err := c.FindTool("get_order").ValidateOutput([]byte(`{"user_id":"private"}`)); err == nil || err.Error() != "/user_id: fails the schema's pattern" {
		t.Error(err)
	}
}

func TestInvalidSchemaFaultsOneToolWithoutFetching(t *testing.T) {
	var fetched atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Store(true) }))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "s.json")
	if err := os.WriteFile(file, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, schema := range []string{`{"$ref":"` + server.URL + `"}`, `{"$ref":"file://` + filepath.ToSlash(file) + `"}`, `{"type":"text"}`, `{"$ref":"#/none"}`, `5`} {
		c := mustCompileShop(t, "", `{"name":"bad","inputSchema":`+schema+`}`)
		if invalid := c.FindTool("bad"); invalid.Fault == "" || invalid.ValidateArgs(newDoc(`{}`)) == nil || c.FindTool("refund").Fault != "" || fetched.Load() {
			t.Errorf("%s: fault %q, fetched %t; want a fault on this tool only and no fetch", schema, invalid.Fault, fetched.Load())
		}
	}
}

func TestObjectIDAndLookupArgs(t *testing.T) {
	tool := mustCompileShop(t, `    tools: {cancel_order: {object: {id: args.order_id, lookup: {tool: get_order, args: {order_id: args.order_id, full: "null"}}}}}`).FindTool("cancel_order")
	vars := &expr.Vars{Args: newDoc(`{"order_id":9007199254740993}`)}
	if args, err := tool.Object.Lookup.BuildArgs(vars); string(args) != `{"order_id":9007199254740993}` {
		t.Errorf("BuildArgs() = %s, %v; want only order_id", args, err)
	}
	for object, want := range map[string]string{`{"order_id":"#A","id":7}`: "#A", `{"id":7}`: "7", `"text"`: "9007199254740993"} {
		vars.Object = newDoc(object)
		if id, err := tool.ComputeObjectID(vars); id != want {
			t.Errorf("ComputeObjectID(%s) = %q, %v; want %q", object, id, err, want)
		}
	}
	for args, want := range map[string]string{`{}`: "order_id", `{"order_id":""}`: "order_id", `{"order_id":null}`: "order_id", `{"order_id":0}`: "", `[]`: ""} {
		if got := tool.FindMissingArgument(newDoc(args)); got != want {
			t.Errorf("FindMissingArgument(%s) = %q, want %q", args, got, want)
		}
	}
}
