package openapi

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/yosida95/uritemplate/v3"
	"pgregory.net/rapid"

	"writ/services/executor/upstream"
	"writ/simulation/testutil"
)

// buildTestRequest returns the request of d's tool named a.
func buildTestRequest(d *Description, args string) (upstream.HTTPRequest, error) {
	return d.buildRequest(d.toolsByName["a"], []byte(args))
}

func loadParameter(t testing.TB, template, settings string) *Description {
	return mustLoadDescription(t, newConfig(t, fmt.Sprintf("%spaths: {%q: {get: {operationId: a, parameters: [{name: p, %s}]}}}", version31, template, settings)))
}

func TestParameterStyles(t *testing.T) {
	values := []string{`"a b"`, `[1,"x/y"]`, `{"k":true,"m":2}`}
	for settings, wants := range map[string][]string{
		"in: path":                                   {"/a%20b", "/1,x%2Fy", "/k,true,m,2"},
		"in: path, explode: true":                    {"/a%20b", "/1,x%2Fy", "/k=true,m=2"},
		"in: path, style: label":                     {"/.a%20b", "/.1,x%2Fy", "/.k,true,m,2"},
		"in: path, style: label, explode: true":      {"/.a%20b", "/.1.x%2Fy", "/.k=true.m=2"},
		"in: path, style: matrix":                    {"/;p=a%20b", "/;p=1,x%2Fy", "/;p=k,true,m,2"},
		"in: path, style: matrix, explode: true":     {"/;p=a%20b", "/;p=1;p=x%2Fy", "/;k=true;m=2"},
		"in: path, allowReserved: true":              {"/a%20b", "/1,x%2Fy", "/k,true,m,2"},
		"in: query":                                  {"/?p=a%20b", "/?p=1&p=x%2Fy", "/?k=true&m=2"},
		"in: query, allowReserved: true":             {"/?p=a%20b", "/?p=1&p=x/y", "/?k=true&m=2"},
		"in: query, explode: false":                  {"/?p=a%20b", "/?p=1,x%2Fy", "/?p=k,true,m,2"},
		"in: query, style: spaceDelimited":           {"/?p=a%20b", "/?p=1%20x%2Fy", "/?p=k%20true%20m%202"},
		"in: query, style: pipeDelimited":            {"/?p=a%20b", "/?p=1%7Cx%2Fy", "/?p=k%7Ctrue%7Cm%7C2"},
		"in: query, style: deepObject":               {"/?p=a%20b", "/?p%5B0%5D=1&p%5B1%5D=x%2Fy", "/?p%5Bk%5D=true&p%5Bm%5D=2"},
		"in: query, content: {application/json: {}}": {"/?p=%22a%20b%22", "/?p=%5B1%2C%22x%2Fy%22%5D", "/?p=%7B%22k%22%3Atrue%2C%22m%22%3A2%7D"},
	} {
		template := "/"
		if strings.Contains(settings, "path") {
			template = "/{p}"
		}
		d := loadParameter(t, template, settings)
		for i, value := range values {
			if request, err := buildTestRequest(d, `{"p":`+value+`}`); err != nil || request.URL.String() != testURL+wants[i] {
				t.Errorf("%s with %s: got %v and error %v, want %s", settings, value, request.URL, err, wants[i])
			}
		}
	}
}

func TestNumbersAreExactDecimals(t *testing.T) {
	d := loadParameter(t, "/{p}", "in: path")
	for literal, want := range map[string]string{
		"9007199254740993": "9007199254740993", "1e3": "1000", "7.0": "7", "100": "100", "0.0": "0", "-1.5E-7": "-0.00000015",
		"0.12345678901234567890123456789": "0.12345678901234567890123456789",
	} {
		if request, err := buildTestRequest(d, `{"p":`+literal+`}`); err != nil || request.URL.String() != testURL+"/"+want {
			t.Errorf("%s: got %v and error %v, want %s", literal, request.URL, err, want)
		}
	}
	_, err := buildTestRequest(d, `{"p":1e99999}`)
	assertErrorContains(t, err, "digits")
}

const orderOperations = version31 + `
paths:
  /orders/{id}:
    post:
      operationId: a
      parameters:
        - {name: id, in: path}
        - {name: limit, in: query}
        - {name: filter, in: query}
        - {name: deep, in: query, style: deepObject}
        - {name: words, in: query, style: spaceDelimited}
        - {name: X-Mode, in: header}
  /orders/all: {post: {}}
  /orders/{id}:cancel: {post: {}}
  /orders/{id}/refund: {post: {}}
`

func loadOrders(t testing.TB) *Description {
	cfg := newConfig(t, orderOperations)
	cfg.URL, cfg.Operations, cfg.HeaderArguments = testURL+"/?account=7", []string{"a"}, []string{"X-Mode"}
	return mustLoadDescription(t, cfg)
}

func TestArgumentsCannotChangeTheTarget(t *testing.T) {
	d := loadOrders(t)
	for want, values := range map[string][]string{
		"must not be empty":   {`""`, `[]`, `[""]`},
		"is required":         {`null`},
		"only of slashes":     {`"/"`, `"\\"`, `"%2F"`},
		"must not be . or ..": {`"."`, `".."`, `"../admin"`, `"a/../../b"`, `"..\\a"`, `"%2e%2e"`, `"..%2Fa"`, `"..;x"`, `[".."]`},
		"trailing slash":      {`"7/"`, `"/7"`, `"7//"`, `"7\\"`, `"7%2F"`, `"all/"`},
		"another operation":   {`"all"`, `"ALL"`, `"7/refund"`, `"7//Refund/"`, `"7%2Frefund"`, `"7:cancel"`},
		"another parameter":   {`7,"filter":{"LIMIT":1}`, `7,"filter":{"account":8}`, `7,"filter":{"_method":"DELETE"}`, `7,"filter":{"api_key":"k"}`},
		"bracket":             {`7,"filter":{"deep[a]":1}`, `7,"deep":{"a][b":1}`},
		"delimiter":           {`7,"words":["a b"]`},
		"requires a string":   {`7,"limit":[[1]]`, `7,"limit":[null]`},
		"line break":          {`7,"X-Mode":"a\r\nAuthorization: b"`},
		"no argument":         {`7,"Idempotency-Key":"k"`, `7,"body":{}`},
		"larger than":         {`"` + strings.Repeat("x", maxURLBytes) + `"`, `7,"limit":[` + strings.Repeat("1,", maxURLBytes/8) + `1]`},
	} {
		for _, value := range values {
			if request, err := buildTestRequest(d, `{"id":`+value+`}`); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("id %.60s: got %.100v and error %v, want an error that contains %q", value, request.URL, err, want)
			}
		}
	}
	request, err := buildTestRequest(d, `{"id":"a/b?c#d%2F","limit":null,"X-Mode":"fast"}`)
	if want := testURL + "/orders/a%2Fb%3Fc%23d%252F?account=7"; err != nil || request.URL.String() != want || request.Header.Get("X-Mode") != "fast" {
		t.Errorf("got %+v and error %v, want %s", request, err, want)
	}
}

var syntaxText = rapid.Custom(func(t *rapid.T) string {
	token := rapid.SampledFrom([]string{"/", `\`, ".", "..", "%", "%2F", "%2e", "?", "#", "&", "=", ";", ",", "+", " ", "[", "\x00", "\n", "é", "a", "refund"})
	return strings.Join(rapid.SliceOfN(rapid.OneOf(token, token, rapid.StringN(0, 3, -1)), 0, 5).Draw(t, "tokens"), "")
})

// checkRoundTrip asserts that net/url parses the request for id and limit to exactly those values, unless the request is refused.
func checkRoundTrip(t rapid.TB, d *Description, id, limit string) {
	args, err := json.Marshal(map[string]any{"id": id, "limit": []string{limit, id}, "deep": map[string]string{"k": limit}})
	if err != nil {
		return // The text is not UTF-8.
	}
	request, err := buildTestRequest(d, string(args))
	if err != nil {
		if id != "" && len(args) < 1000 && !strings.ContainsAny(id, `/\.%:`) && strings.ToLower(id) != "all" {
			t.Fatalf("%s was refused: %v", args, err)
		}
		return
	}
	parsed := testutil.Must(url.ParseRequestURI(request.URL.RequestURI()))
	segment, hasPrefix := strings.CutPrefix(parsed.EscapedPath(), "/v1/orders/")
	if !hasPrefix || strings.Contains(segment, "/") || testutil.Must(url.PathUnescape(segment)) != id {
		t.Fatalf("%s: got path %s", args, parsed.EscapedPath())
	}
	if normalized := path.Clean(strings.ReplaceAll(parsed.Path, `\`, "/")); !strings.HasPrefix(normalized, "/v1/orders/") {
		t.Fatalf("%s: a server that decodes the path would route it to %s", args, normalized)
	}
	want := url.Values{"account": {"7"}, "limit": {limit, id}, "deep[k]": {limit}}
	if got := testutil.Must(url.ParseQuery(parsed.RawQuery)); !maps.EqualFunc(got, want, slices.Equal) {
		t.Fatalf("%s: got query %v, want %v", args, got, want)
	}
}

func TestPathAndQueryRoundTrip(t *testing.T) {
	d := loadOrders(t)
	rapid.Check(t, func(t *rapid.T) { checkRoundTrip(t, d, syntaxText.Draw(t, "id"), syntaxText.Draw(t, "limit")) })
}

func FuzzPathAndQuery(f *testing.F) {
	d := loadOrders(f)
	f.Add("a/../%2e", "&account=8#")
	f.Add("a/b", "+ ;")
	f.Fuzz(func(t *testing.T, id, limit string) { checkRoundTrip(t, d, id, limit) })
}

func TestStylesMatchRFC6570(t *testing.T) {
	for expression, settings := range map[string]string{
		"{p}": "in: path", "{.p}": "in: path, style: label", "{.p*}": "in: path, style: label, explode: true", "{;p}": "in: path, style: matrix",
		"{;p*}": "in: path, style: matrix, explode: true", "{?p}": "in: query, explode: false", "{?p*}": "in: query",
	} {
		template := "/x"
		if strings.Contains(settings, "path") {
			template = "/x{p}"
		}
		d, reference := loadParameter(t, template, settings), uritemplate.MustNew(testURL+"/x"+expression)
		rapid.Check(t, func(t *rapid.T) {
			items := rapid.SliceOfN(rapid.StringMatching(`[a-z][ -\-0-\[\]-~]{0,4}`), 1, 3).Draw(t, "items")
			request, err := buildTestRequest(d, fmt.Sprintf(`{"p":%s}`, testutil.Must(json.Marshal(items))))
			want := testutil.Must(reference.Expand(uritemplate.Values{"p": uritemplate.List(items...)}))
			if err != nil || request.URL.String() != want {
				t.Fatalf("%s: got %v and error %v, want %s", expression, request.URL, err, want)
			}
		})
	}
}

func loadBody(t *testing.T, content string) *Description {
	return mustLoadDescription(t, newConfig(t, version30+"paths: {/a: {post: {operationId: a, requestBody: {content: {"+content+"}}}}}"))
}

func TestBodies(t *testing.T) {
	const form = "application/x-www-form-urlencoded: {schema: {properties: {'tags[]': {}, amount: {}}}, encoding: {items: {style: deepObject}, ids: {explode: false}, flat: {style: form}}}"
	for _, c := range []struct{ content, value, wantType, want string }{
		{"text/plain: {}, application/json: {}", `{"n":9007199254740993.10}`, "application/json", `{"n":9007199254740993.10}`},
		{"application/merge-patch+json: {}", `null`, "application/merge-patch+json", `null`},
		{"'*/*': {}", `[1]`, "application/json", `[1]`},
		{"text/markdown: {}", `"# é"`, "text/markdown; charset=utf-8", "# é"},
		{form, `{"amount":9007199254740993,"note":"a&b=c","tags[]":[1,2],"none":null}`, formMediaType, "amount=9007199254740993&note=a%26b%3Dc&tags%5B%5D=1&tags%5B%5D=2"},
		{form, `{"items":[{"price":1}],"ids":[1,2],"flat":{"k":1},"object":{"a": 1}}`, formMediaType, "items%5B0%5D%5Bprice%5D=1&ids=1,2&k=1&object=%7B%22a%22%3A1%7D"},
	} {
		request, err := buildTestRequest(loadBody(t, c.content), `{"body":`+c.value+`}`)
		if err != nil || string(request.Body) != c.want || request.Header.Get("Content-Type") != c.wantType {
			t.Errorf("%s: got %s, headers %v and error %v, want %s as %s", c.value, request.Body, request.Header, err, c.want, c.wantType)
		}
	}
	for value, want := range map[string]string{
		`{"items[0][price]":1}`: "bracket", `{"flat":{"amount":1}}`: "another parameter", `{"_method":"DELETE"}`: "reserved", `[]`: "must be an object",
		`{"` + strings.Repeat("k", 50_000) + `":[` + strings.Repeat("1,", 1000) + `1]}`: "larger than",
	} {
		_, err := buildTestRequest(loadBody(t, form), `{"body":`+value+`}`)
		assertErrorContains(t, err, want)
	}
	_, err := buildTestRequest(loadBody(t, "application/json: {}"), `{"body":{"_method":"DELETE"}}`)
	assertErrorContains(t, err, "reserved")
}

func TestMultipartBody(t *testing.T) {
	d := loadBody(t, "multipart/form-data: {schema: {properties: {file: {type: string, format: binary}}}}")
	request := testutil.Must(buildTestRequest(d, `{"body":{"file":"a,b\n","tags":["x",2],"options":{"a":1}}}`))
	received := &http.Request{Method: http.MethodPost, Header: request.Header, Body: io.NopCloser(bytes.NewReader(request.Body))}
	file, _, err := received.FormFile("file")
	testutil.RequireNoError(t, err)
	want := url.Values{"tags": {"x", "2"}, "options": {`{"a":1}`}}
	if content := testutil.Must(io.ReadAll(file)); string(content) != "a,b\n" || !maps.EqualFunc(received.PostForm, want, slices.Equal) {
		t.Errorf("got file %q and fields %v, want fields %v", content, received.PostForm, want)
	}
	_, err = buildTestRequest(d, `{"body":{"a\"; name=\"b":1}}`)
	assertErrorContains(t, err, "quote")
}
