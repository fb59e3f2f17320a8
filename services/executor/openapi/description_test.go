package openapi

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
	"writ/simulation/testutil"
)

const (
	version30 = "openapi: 3.0.3\n"
	version31 = "openapi: 3.1.0\n"
	testURL   = "http://127.0.0.1:1/v1"
)

// writeFiles writes pairs of a name and its content to a new directory, and returns the path of the first file.
func writeFiles(t testing.TB, namesAndContents ...string) string {
	directory := t.TempDir()
	for pair := range slices.Chunk(namesAndContents, 2) {
		path := filepath.Join(directory, pair[0])
		testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testutil.RequireNoError(t, os.WriteFile(path, []byte(pair[1]), 0o600))
	}
	return filepath.Join(directory, namesAndContents[0])
}

func newConfig(t testing.TB, text string) config.Upstream {
	return config.Upstream{URL: testURL, OpenAPI: writeFiles(t, "api.yaml", text)}
}

func mustLoadDescription(t testing.TB, cfg config.Upstream) *Description {
	t.Helper()
	d, err := Load(cfg)
	testutil.RequireNoError(t, err)
	return d
}

func assertToolNames(t *testing.T, d *Description, want ...string) {
	t.Helper()
	if got := slices.Sorted(maps.Keys(d.toolsByName)); !slices.Equal(got, want) {
		t.Errorf("got tools %q, want %q; skipped: %v", got, want, d.Skipped)
	}
}

func assertErrorContains(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one that contains %q", err, want)
	}
}

// compileCatalog returns the catalog that writ builds after pinning the tools of d.
func compileCatalog(d *Description) *catalog.Catalog {
	file := config.File{Upstreams: map[string]config.Upstream{"api": {URL: testURL}}}
	recorded := &events.Upstream{ToolListing: events.ToolListing{Tools: d.Contracts}, Pinned: d.Contracts}
	return catalog.Compile(&events.CatalogSource{Policy: file.MarshalPolicy(), Upstreams: map[string]*events.Upstream{"api": recorded}})
}

const namedOperations = version31 + `
paths:
  /a: {get: {operationId: repos/get, tags: [repos]}, post: {operationId: repos_get}, trace: {operationId: echo}}
  /b: {get: {operationId: twice}, post: {operationId: twice}, head: {operationId: "issues/list all"}}
  /orders/{id}: {parameters: [{name: id, in: path}], delete: {}}
`

func TestToolNames(t *testing.T) {
	suffix := func(method, path string) string { return "_" + config.HashParts(method, path)[:8] }
	d := mustLoadDescription(t, newConfig(t, namedOperations))
	want := []string{"delete_orders_id", "issues_list_all", "repos_get", "repos_get" + suffix("GET", "/a"), "twice" + suffix("GET", "/b"), "twice" + suffix("POST", "/b")}
	assertToolNames(t, d, slices.Sorted(slices.Values(want))...)
	for _, tool := range compileCatalog(d).Tools() {
		if method := d.toolsByName[tool.Name].Method; tool.IsEffect != (method != "GET" && method != "HEAD") || tool.Idempotent {
			t.Errorf("%s %s: got IsEffect %t and Idempotent %t", method, tool.Name, tool.IsEffect, tool.Idempotent)
		}
	}
}

func TestFilterSelectsOperations(t *testing.T) {
	cfg := newConfig(t, namedOperations)
	cfg.Operations, cfg.ExcludedOperations = []string{"issues/*", "DELETE /orders/*", "* /a"}, []string{"tag:repos"}
	assertToolNames(t, mustLoadDescription(t, cfg), "delete_orders_id", "issues_list_all", "repos_get")
	cfg.ExcludedOperations = []string{"tag:repo"}
	_, err := Load(cfg)
	assertErrorContains(t, err, `exclude_operations: "tag:repo" matches no operation; did you mean "tag:repos"?`)
}

func TestInvalidOperationCostsOneTool(t *testing.T) {
	bodyWithSchema := func(schema string) string {
		return "{requestBody: {content: {application/json: {schema: " + schema + "}}}}"
	}
	for operation, want := range map[string]string{
		"7":                                   "expected an Operation Object",
		"{parameters: [{$ref: '#/missing'}]}": "has no target",
		"{parameters: [{$ref: '#/components/cycle'}]}":                           "cycle",
		"{parameters: [{name: a, in: body}]}":                                    `parameter "a"`,
		"{parameters: [{name: a, in: query, style: matrix}]}":                    "matrix",
		"{parameters: [{name: a, in: query, required: maybe}]}":                  `parameter "a"`,
		"{parameters: [{name: X-Account, in: header, required: true}]}":          "header_arguments",
		"{parameters: [{name: session, in: cookie, required: true}]}":            "set Cookie",
		"{parameters: [{name: api_key, in: query, required: true}]}":             "add it to the upstream's url",
		"{requestBody: {content: {application/xml: {}}}}":                        "expected JSON, a form or text",
		bodyWithSchema("{properties: [a]}"):                                      "keyword properties",
		bodyWithSchema("{$ref: '#/components/schemas/Pet'}"):                     "includes itself",
		bodyWithSchema("{$ref: 'http://127.0.0.1:1/schema.json'}"):               "does not fetch",
		bodyWithSchema("{$ref: '../outside.json'}"):                              "does not fetch",
		bodyWithSchema("{$ref: '%2e%2e/outside.json'}"):                          "does not fetch",
		bodyWithSchema("{$ref: '/outside.json'}"):                                "does not fetch",
		bodyWithSchema("{$ref: 'link.json'}"):                                    "escapes",
		bodyWithSchema("{$ref: 'keyring'}"):                                      "extension",
		bodyWithSchema("{enum: [" + strings.Repeat("value,", 50_000) + "last]}"): "limit of 256 KiB",
	} {
		path := writeFiles(t, "api/main.yaml", version31+`
components:
  cycle: {$ref: '#/components/cycle'}
  schemas: {Pet: {oneOf: [{$ref: '#/components/schemas/Cat'}]}, Cat: {allOf: [{$ref: '#/components/schemas/Pet'}]}}
paths:
  /good: {get: {operationId: good, responses: {200: {$ref: '#/missing'}}}}
  /bad: {post: `+operation+`}`, "outside.json", "{}", "api/keyring", "{}")
		testutil.RequireNoError(t, os.Symlink("../outside.json", filepath.Join(filepath.Dir(path), "link.json")))
		d := mustLoadDescription(t, config.Upstream{URL: testURL, OpenAPI: path})
		if assertToolNames(t, d, "good"); len(d.Skipped) != 1 {
			t.Fatalf("%.100s: got skipped operations %v, want 1", operation, d.Skipped)
		}
		assertErrorContains(t, d.Skipped[0], want)
	}
	for _, path := range []string{"/a/{undeclared}", "/a/../b", "/a/%2e%2e/b", "/a?b=c", "a", "@host/a", "/a/{b", "/%zz"} {
		assertToolNames(t, mustLoadDescription(t, newConfig(t, fmt.Sprintf("%spaths: {/good: {get: {operationId: good}}, %q: {get: {}}}", version30, path))), "good")
	}
}

func TestInvalidFileIsRejected(t *testing.T) {
	aliasBomb := "a0: &a0 [" + strings.Repeat("x", 10_000) + "]\n"
	for i := 1; i < 20; i++ {
		aliasBomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	for _, c := range []struct{ name, text, want string }{
		{"a.yaml", "", "the file is empty"},
		{"a.yaml", `swagger: "2.0"`, "Swagger 2.0"},
		{"a.yaml", "openapi: 3.10.0", `version is "3.10.0"`},
		{"a.yaml", version30 + "paths: {}", "no operation is selected"},
		{"a.yaml", version30 + "paths: {}\npaths: {}", `line 3: duplicate key "paths"`},
		{"a.yaml", "a: &a [*a]", "itself"},
		{"a.yaml", aliasBomb, "limit of 64 MiB"},
		{"a.json", "{\n\"openapi\": \"3.1.0\",\n}", "line 3: invalid JSON"},
	} {
		_, err := Load(config.Upstream{URL: testURL, OpenAPI: writeFiles(t, c.name, c.text)})
		assertErrorContains(t, err, c.want)
	}
}

func TestYAMLConvertsToJSON(t *testing.T) {
	got, err := convertToJSON([]byte("\ufeffbase: &base {a: 1, b: 2}\r\n200: {<<: *base, a: 123456789012345678901234567890.10}\r\nlist: [0x1F, '7', no, True, ~, 2024-01-02, .inf]"), false, 1000)
	want := `{"base":{"a":1,"b":2},"200":{"a":123456789012345678901234567890.10,"b":2},"list":[31,"7","no",true,null,"2024-01-02",".inf"]}`
	if err != nil || string(got) != want {
		t.Errorf("got %s and error %v, want %s", got, err, want)
	}
}

func TestSchemasValidateArguments(t *testing.T) {
	for _, c := range []struct {
		version, schema string
		valid, invalid  []string
	}{
		{version30, "{type: integer, maximum: 9007199254740993}", []string{"9007199254740993"}, []string{"9007199254740994", "null"}},
		{version30, "{type: number, minimum: 0, exclusiveMinimum: true, maximum: 5, exclusiveMaximum: false}", []string{"0.1", "5"}, []string{"0"}},
		{version31, "{type: number, exclusiveMinimum: 0}", []string{"0.1"}, []string{"0"}},
		{version30, "{type: string, nullable: true}", []string{"null", `"a"`}, []string{"1"}},
		{version31, "{type: string, nullable: true}", []string{`"a"`}, []string{"null"}},
		{version30, "{nullable: true, allOf: [{$ref: '#/components/schemas/Name'}]}", []string{"null", `"a"`}, []string{"1"}},
		{version30, "{$ref: '#/components/schemas/Name', maxLength: 1}", []string{`"ab"`}, []string{"1"}},
		{version31, "{$ref: '#/components/schemas/Name', maxLength: 1}", []string{`"a"`}, []string{`"ab"`, "1"}},
		{version31, "{allOf: [{minLength: 2}], $ref: '#/components/schemas/Name'}", []string{`"ab"`}, []string{`"a"`, "1"}},
		{version31, "{required: [id, example], properties: {id: {readOnly: true}, example: {type: string}}}", []string{`{"example":""}`}, []string{"{}", `{"example":1}`}},
		{version31, "{discriminator: {propertyName: kind}, oneOf: [{type: object}, {required: [kind], type: object}]}", []string{`{"kind":"a"}`}, []string{"1"}},
		{version30, "{$ref: '#/components/schemas/Tree'}", []string{`{"children":[{"children":[{"name":"a"}]}]}`}, []string{`{"children":[{"children":[{"name":1}]}]}`}},
		{version31, "{$ref: 'schemas/list.yaml'}", []string{`{"next":{"next":{"value":"a"}}}`}, []string{`{"next":{"next":{"value":1}}}`}},
	} {
		path := writeFiles(t, "api.yaml", c.version+`
paths: {/a: {post: {operationId: a, requestBody: {content: {application/json: {schema: `+c.schema+`}}}}}}
components:
  schemas:
    Name: {type: string}
    Tree: {properties: {name: {$ref: '#/components/schemas/Name'}, children: {items: {$ref: '#/components/schemas/Tree'}}}}
`, "schemas/list.yaml", "properties: {next: {$ref: '#'}, value: {$ref: '../api.yaml#/components/schemas/Name'}}")
		tool := compileCatalog(mustLoadDescription(t, config.Upstream{URL: testURL, OpenAPI: path})).FindTool("a")
		for _, value := range slices.Concat(c.valid, c.invalid) {
			if err := tool.ValidateArgs(expr.NewDoc([]byte(`{"body":` + value + `}`))); tool.Fault != "" || (err == nil) != slices.Contains(c.valid, value) {
				t.Errorf("%s with %s: got error %v and fault %q", tool.Definition, value, err, tool.Fault)
			}
		}
	}
}

func TestSharedSchemasDoNotMultiply(t *testing.T) {
	text := version31 + "paths: {/a: {post: {operationId: a, requestBody: {content: {application/json: {schema: {$ref: '#/s0'}}}}}}}\ns60: {}\n"
	for i := range 60 {
		text += fmt.Sprintf("s%d: {properties: {left: {$ref: '#/s%d'}, right: {$ref: '#/s%[2]d'}}}\n", i, i+1)
	}
	if size := len(mustLoadDescription(t, newConfig(t, text)).Contracts[0].Definition); size > 2*len(text) {
		t.Errorf("got a definition of %d bytes from a description of %d", size, len(text))
	}
}

func TestCredentialsAreNotArguments(t *testing.T) {
	cfg := newConfig(t, version31+`
components: {securitySchemes: {a: {type: apiKey, in: query, name: code}, b: {type: apiKey, in: header, name: X-Login}}}
paths:
  /a/{body}:
    post:
      operationId: a
      requestBody: {content: {application/json: {}}}
      parameters:
        - {name: body, in: query}
        - {name: body, in: path}
        - {name: page_token, in: query}
        - {name: X-Mode, in: header}
        - {name: Code, in: query}
        - {name: access_token, in: query}
        - {name: account, in: query, required: true}
        - {name: X-Login, in: header}
        - {name: X-Account, in: header}
        - {name: Authorization, in: header, required: true}
        - {name: idempotency-key, in: header, required: true}
        - {name: session, in: cookie}
`)
	cfg.URL, cfg.HeaderArguments = testURL+"?account=7", []string{"x-mode", "X-Login"}
	var names []string
	for _, member := range mcpwire.Split(mustLoadDescription(t, cfg).Contracts[0].Definition).GetObject("inputSchema").GetObject("properties") {
		names = append(names, member.Name)
	}
	if want := []string{"path_body", "query_body", "page_token", "X-Mode", "body"}; !slices.Equal(names, want) {
		t.Errorf("got arguments %q, want %q", names, want)
	}
}

func TestRevisionCoversTheRequest(t *testing.T) {
	const original = version31 + `paths: {/a: {post: {operationId: a, summary: Pay, requestBody: {content: {application/json: {}}}, parameters: [
  {name: b, in: query, explode: true}, {name: Idempotency-Key, in: header}, {name: X-Version, in: header, required: true, schema: {const: v1}}]}}}`
	revision := mustLoadDescription(t, newConfig(t, original)).Contracts[0].Revision
	for old, replacement := range map[string]string{
		"/a:": "/b:", "post": "delete", "explode: true": "explode: false", "application/json": "multipart/form-data", "Idempotency-Key": "Other", "v1": "v2",
	} {
		if mustLoadDescription(t, newConfig(t, strings.Replace(original, old, replacement, 1))).Contracts[0].Revision == revision {
			t.Errorf("replacing %q by %q left the revision unchanged", old, replacement)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(namedOperations)
	f.Add(version30 + "paths: {/a: {post: {requestBody: {content: {multipart/form-data: {schema: {$ref: '#/s'}, encoding: {a: {style: form}}}}}}}}\ns: {nullable: true, allOf: [{properties: {a: {$ref: '#/s'}}}]}")
	path := filepath.Join(f.TempDir(), "api.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
		if d, err := Load(config.Upstream{URL: testURL, OpenAPI: path}); err == nil && len(compileCatalog(d).Tools()) != len(d.toolsByName) {
			t.Errorf("the catalog does not have each of the %d tools", len(d.toolsByName))
		}
	})
}
