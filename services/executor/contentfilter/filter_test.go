package contentfilter

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"image"
	"image/png"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/services/config"
	"writ/simulation/testutil"
)

// These tokens are fake. The literal is split so that secret scanners do not report this file.
const (
	githubToken = "ghp" + "_x7Kq2mVb9TnR4cLw8ZsYd1HfJ6gPe3Ua0NiO"
	randomToken = "q8Zr3LmX0vTb7NcK2wHy5PdJ9sGf4AeU6iRo1YxB"
)

func filterToolResult(cfg config.Results, result string) Output {
	return testutil.Must(New(cfg, nil)).FilterResult(context.Background(), Input{Method: "tools/call", Result: []byte(result)})
}

func buildTextResult(text string) string {
	return `{"content":[{"type":"text","text":` + string(quote(text)) + `}]}`
}

func buildBlobResult(mediaType string, data []byte) string {
	return fmt.Sprintf(`{"content":[{"type":"resource","resource":{"uri":"file:///f","blob":%q,"mimeType":%q}}]}`, base64.StdEncoding.EncodeToString(data), mediaType)
}

func buildMarkupResult(mediaType, text string) string {
	return fmt.Sprintf(`{"content":[{"type":"resource","resource":{"uri":"file:///f","mimeType":%q,"text":%s}}]}`, mediaType, quote(text))
}

func buildPNG() []byte {
	var b bytes.Buffer
	testutil.Must(0, png.Encode(&b, image.NewGray(image.Rect(0, 0, 8, 8))))
	return b.Bytes()
}

func buildZip(name string, entryCount int, data []byte) []byte {
	var b bytes.Buffer
	z := zip.NewWriter(&b)
	for i := range entryCount {
		testutil.Must(testutil.Must(z.Create(fmt.Sprint(name, i))).Write(data))
	}
	testutil.Must(0, z.Close())
	return b.Bytes()
}

func buildTarGz(h tar.Header) []byte {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	w := tar.NewWriter(z)
	testutil.Must(0, errors.Join(w.WriteHeader(&h), w.Close(), z.Close()))
	return b.Bytes()
}

func TestCleanResultsPassUnchanged(t *testing.T) {
	for name, result := range map[string]string{
		"spacing and digits": `{ "content" : [ ], "structuredContent": {"id": 9007199254740993, "x": 1.50, "s": "\u00e9\/", "data": "plain text", "_meta": {"writ/x": 1}} }`,
		"unpaired surrogate": `{"content":[{"type":"text","text":"cut \ud83d"}]}`,
		"HTML source":        buildTextResult(`<html><script src="app.js"></script><a onclick="go()">`),
		"prose on metadata":  buildTextResult("EC2 serves it at http://169.254.169.254/latest/"),
		"placeholders":       buildTextResult("API_KEY=${API_KEY}\nDB_PASSWORD=changeme\npostgres://postgres:postgres@localhost/db\nAKIAIOSFODNN7EXAMPLE\ntoken := cfg.twitterAccessSecret"),
		"code and messages":  buildTextResult("TOKEN=$(cat token1.txt)\nAPI_KEY=os.environ[key_1]\nDB_PASSWORD=/run/secrets/db1\n\"RESET_PASSWORD\": \"Use 8 letters or more\"\nhttp://me:your_password@host\nhttp://me:$DB_PASS_1@host"),
		"code about secrets": buildTextResult("const HEAD = '-----BEGIN PRIVATE" + " KEY-----'\n" + strings.Repeat("body = wrap(body, 64)\n", 9) + "const TAIL = '-----END PRIVATE KEY-----'\n" +
			"AUTH0_SECRET: process.env.AUTH0_SECRET,\nset S3_SECRET_KEY=%S3_SECRET_KEY%\npostgres://$user:$dbCredential@host\nhttp://host:8080?email=john.doe@example.com"),
		"names with digits": buildTextResult(`{"authorization":"iauth_1JVXl82eZvKYlo2CPIiWlzrn"}` + "\nAuthorization: OAuth2PasswordRequestForm = Depends()\n" +
			"Authorization: see docs/security/oauth2-authorization-flow.md\nconst TOKEN = oauth2.accessToken;\nDB_PASSWORD = db1_password\n" +
			`"API_TOKEN=" + base64Token + ";"` + "\nRENDER_PASS = 'gbuffer_depth_2'\nINVALID_TOKEN=401,EXPIRED=402,OTHER=403"),
		"image":       buildBlobResult("image/png", buildPNG()),
		"static SVG":  buildBlobResult("image/svg+xml", []byte(`<svg xmlns="http://www.w3.org/2000/svg"><!-- a dot --><circle r="1"/></svg>`)),
		"static HTML": buildMarkupResult("text/html", `<!doctype html><p>Hello <a href="https://example.com">there</a>`),
		"MCP App":     buildMarkupResult("text/html;profile=mcp-app", `<script>go()</script>`),
		"zip":         buildBlobResult("application/zip", buildZip("dir/a", 3, []byte("hello"))),
		"tar.gz":      buildBlobResult("application/gzip", buildTarGz(tar.Header{Name: "a/b", Typeflag: tar.TypeSymlink, Linkname: "../c"})),
		"link":        `{"content":[{"type":"resource_link","uri":"http://localhost:3000/","name":"n"}]}`,
		"cursor":      `{"content":[],"nextCursor":"` + githubToken + `"}`,
	} {
		if out := filterToolResult(config.Results{}, result); string(out.Result) != result || out.Notes != nil {
			t.Errorf("%s: got %s, withheld %q; want the input unchanged", name, out.Result, out.WithheldReason)
		}
	}
}

func TestFilterResultWithholdsViolations(t *testing.T) {
	elf := append([]byte("\x7fELF\x02\x01\x01"), make([]byte, 64)...)
	buildSVGResult := func(body string) string {
		return buildBlobResult("image/png", []byte(`<svg xmlns="http://www.w3.org/2000/svg">`+body+`</svg>`))
	}
	defaults := config.Results{}
	for i, c := range []struct {
		cfg          config.Results
		result, want string
	}{
		{config.Results{MaxBytes: 10}, buildTextResult("x"), "max_bytes"},
		{config.Results{MaxRows: 2}, `{"structuredContent":{"rows":[1,2,3]}}`, "max_rows"},
		{config.Results{MaxRows: 2}, buildTextResult(`{"rows":[{},{},{}]}`), "max_rows"},
		{config.Results{MaxDepth: 3}, `{"structuredContent":{"a":[[]]}}`, "max_depth"},
		{defaults, `[]`, "not a JSON object"},
		{defaults, `{"content":[}`, "not valid JSON"},
		{defaults, `{} {}`, "not valid JSON"},
		{defaults, `{"_meta":{},"_meta":{"writ/operation":1}}`, "repeats a member"},
		{defaults, `{"_META":{"writ/operation":1}}`, "wrong letter case"},
		{defaults, `{"structuredContent":{"` + githubToken + `":1}}`, "member name"},
		{defaults, buildBlobResult("image/png", elf), "application/x-elf"},
		{config.Results{MediaTypes: []string{"text/*"}}, buildBlobResult("text/plain", buildPNG()), "image/png"},
		{defaults, `{"content":[{"type":"image","data":"*f0VMRg","mimeType":"image/png"}]}`, "not base64"},
		{defaults, buildSVGResult(`<script>1</script>`), "active_content"},
		{defaults, buildSVGResult(`<g ONload="x"/>`), "active_content"},
		{defaults, buildSVGResult(`<style><x:script/></style>`), "active_content"},
		{defaults, buildSVGResult(`<a href="java&#9;script&colon;x"/>`), "active_content"},
		{defaults, buildSVGResult(`<![CDATA[ ><!-- ]]><g onload="x"/> -->`), "active_content"},
		{config.Results{ActiveContent: "withhold"}, buildMarkupResult("text/html", `<iframe>`), "active_content"},
		{defaults, buildBlobResult("text/plain", []byte("token "+githubToken)), "github-pat"},
		{defaults, buildBlobResult("application/zip", buildZip("env", 1, []byte("token "+githubToken))), "github-pat"},
		{config.Results{Archives: config.Archives{MaxBytes: 1 << 20}}, buildBlobResult("application/zip", buildZip("a", 3, make([]byte, 1<<19))), "archives.max_bytes"},
		{config.Results{Archives: config.Archives{MaxEntries: 2}}, buildBlobResult("application/zip", buildZip("a", 3, nil)), "max_entries"},
		{defaults, buildBlobResult("application/zip", buildZip("a", 1, buildZip("b", 1, buildZip("c", 1, buildZip("d", 1, nil))))), "archives.max_depth"},
		{defaults, buildBlobResult("application/zip", buildZip(`a\..\..\b`, 1, nil)), "outside the extraction directory"},
		{defaults, buildBlobResult("application/gzip", buildTarGz(tar.Header{Name: "a", Typeflag: tar.TypeSymlink, Linkname: "../c"})), "outside the extraction directory"},
		{defaults, buildBlobResult("application/zip", buildZip("a", 1, []byte("hello"))[:50]), "corrupt"},
		{defaults, `{"content":[{"type":"resource_link","uri":" Java\nScript:x"}]}`, "a script"},
		{defaults, `{"content":[{"type":"resource_link","uri":"http://169.254.169.254/"}]}`, "metadata"},
	} {
		if out := filterToolResult(c.cfg, c.result); out.Result != nil || !strings.Contains(out.WithheldReason, c.want) || strings.Contains(out.WithheldReason, githubToken) {
			t.Errorf("case %d: withheld %q, want %q; released %.200s", i, out.WithheldReason, c.want, out.Result)
		}
	}
}

func TestFilterResultMarksChanges(t *testing.T) {
	out := filterToolResult(config.Results{}, `{"content":[{"type":"text","text":"a `+githubToken+` b"}],"structuredContent":{"n":9007199254740993,"t":"`+githubToken+`"}}`)
	for _, want := range []string{`"a [REDACTED by writ: github-pat] b"`, `{"n":9007199254740993,"t":"[REDACTED by writ: github-pat]"}`, "writ changed this result: redacted github-pat (2)"} {
		if !strings.Contains(string(out.Result), want) {
			t.Errorf("got %s, want it to contain %s", out.Result, want)
		}
	}
	out = filterToolResult(config.Results{}, buildMarkupResult("text/html", "<script>go()</script>"))
	if got := string(out.Result); !strings.Contains(got, `"mimeType":"text/plain","text":"<script>go()</script>"`) || !strings.Contains(got, "relabelled") {
		t.Errorf("got %s, want active HTML relabelled as text/plain", got)
	}
}

func TestEvidenceWrapperSkipsLookups(t *testing.T) {
	filter := testutil.Must(New(config.Results{Evidence: true, PersonalData: []string{"email"}}, nil))
	in := Input{Method: "tools/call", Result: []byte(buildTextResult("ann@example.com"))}
	if got := string(filter.FilterResult(t.Context(), in).Result); !strings.Contains(got, `"<evidence-`) || strings.Contains(got, "ann@") {
		t.Errorf("got %s, want an evidence wrapper and no email address", got)
	}
	in.IsLookup = true
	if got := filter.FilterResult(t.Context(), in).Result; !bytes.Equal(got, in.Result) {
		t.Errorf("got %s, want the lookup result unchanged", got)
	}
}

func TestFilterResultValidatesOutputSchema(t *testing.T) {
	validate := func(v []byte) error {
		if !bytes.HasPrefix(v, []byte(`{"t":"gh`)) {
			return fmt.Errorf(`structured content is %s, want the prefix {"t":"gh`, v)
		}
		return nil
	}
	for result, want := range map[string]string{
		`{"structuredContent" : {"t":"gh"}}`:                "",
		`{"content":[],"isError":true}`:                     "",
		`{"resultType":"input_required"}`:                   "",
		`{"content":[]}`:                                    "the tool declares an output schema, but the result has no structured content",
		`{"structuredContent":{"t":1}}`:                     "the result does not fit the tool's output schema",
		`{"structuredContent":{"t":"` + githubToken + `"}}`: "the result would not fit the tool's output schema after writ redacted github-pat (1)",
	} {
		out := testutil.Must(New(config.Results{}, nil)).FilterResult(t.Context(), Input{Method: "tools/call", Result: []byte(result), ValidateOutput: validate})
		if out.WithheldReason != want {
			t.Errorf("%s: withheld %q, want %q", result, out.WithheldReason, want)
		}
	}
}

func TestFilterResultRemovesReservedMeta(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOfDistinct(rapid.SampledFrom([]string{`writ/operation`, `writ\/age`, `\u0077rit/x`, `WRIT/y`, "a", "b", "writ"}), rapid.ID).Draw(t, "keys")
		var members []string
		want := 0
		for _, k := range keys {
			members = append(members, `"`+k+`" : {"v":[1]}`)
			if len(k) <= 4 {
				want++
			}
		}
		meta := "{ " + strings.Join(members, rapid.SampledFrom([]string{",", " ,\n"}).Draw(t, "comma")) + " }"
		out := filterToolResult(config.Results{}, `{"_meta":`+meta+`,"content":[{"_meta":`+meta+`}]}`)
		var got struct {
			Meta    map[string]jsontext.Value `json:"_meta"`
			Content []struct {
				Meta map[string]jsontext.Value `json:"_meta"`
			} `json:"content"`
		}
		if err := json.Unmarshal(out.Result, &got); err != nil || len(got.Meta) != want || len(got.Content[0].Meta) != want {
			t.Fatalf("got %s (%v), want %d keys", out.Result, err, want)
		}
	})
}

func TestFilterMessage(t *testing.T) {
	filter := testutil.Must(New(config.Results{}, nil))
	for raw, want := range map[string]string{
		`{"code":-1,"message":"no","data":"why"}`:                 `{"code":-1,"message":"no","data":"why"}`,
		`{"code":-1,"message":"bad call-credential"}`:             `{"code":-1,"message":"bad [REDACTED by writ: upstream-credential]"}`,
		`{"level":"info","data":{"t":["` + githubToken + `"]}}`:   `{"t":["[REDACTED by writ: github-pat]"]}`,
		`"` + strings.Repeat("x ", maxMessageStringBytes) + `"`:   `[CUT by writ: 16384 more bytes]"`,
		`{"code":-7,"data":{"` + githubToken + `":1},"a":"text"}`: `{"code":-7,"message":"[withheld by writ: a member name`,
	} {
		if got := filter.FilterMessage([]byte(raw), "Bearer call-credential"); !strings.Contains(string(got), want) || !jsontext.Value(got).IsValid() {
			t.Errorf("got %.200s, want %s", got, want)
		}
	}
}

func TestNewRejectsInvalidSettings(t *testing.T) {
	for _, cfg := range []config.Results{
		{MaxRows: -1}, {MediaTypes: []string{"png"}}, {PersonalData: []string{"mail"}},
		{URLs: config.URLs{Deny: []string{"https://example.com"}}},
	} {
		if _, err := New(cfg, nil); err == nil {
			t.Errorf("New(%+v) succeeded, want an error", cfg)
		}
	}
}

func FuzzResult(f *testing.F) {
	f.Add(buildTextResult("a " + githubToken))
	f.Add(`{"_meta":{"writ/a":1,"b":"own-secret-1"},"content":[],"structuredContent":{"data":"x","blob":"y","mimeType":"z"}}`)
	f.Add(buildMarkupResult("text/html", "<script>"))
	f.Add(buildBlobResult("application/zip", buildZip("a", 1, []byte("b"))))
	filter := testutil.Must(New(config.Results{URLs: config.URLs{Deny: []string{"example.com"}}}, []string{"own-secret-1"}))
	f.Fuzz(func(t *testing.T, raw string) {
		_ = filter.CheckArguments(t.Context(), []byte(raw))
		for _, out := range [][]byte{filter.FilterResult(t.Context(), Input{Method: "tools/call", Result: []byte(raw)}).Result, filter.FilterMessage([]byte(raw))} {
			if len(out) > 0 && (!jsontext.Value(out).IsValid(allowInvalidUTF8) || bytes.Contains(out, []byte("own-secret-1"))) {
				t.Fatalf("got %s, want valid JSON without the secret", out)
			}
		}
	})
}

func BenchmarkResult(b *testing.B) {
	for name, result := range map[string]string{
		"200B":     `{"content":[{"type":"text","text":"{\"order_id\":\"W2378156\",\"status\":\"cancelled\"}"}],"structuredContent":{"order_id":"W2378156","status":"cancelled","amount":129.5},"resultType":"complete"}`,
		"4MB-text": buildTextResult(strings.Repeat("The order was sent to the customer, who asked for a \"refund\" on 3 May.\n", 56000)),
		"4MB-png":  buildBlobResult("image/png", append(buildPNG(), make([]byte, 3<<20)...)),
	} {
		b.Run(name, func(b *testing.B) {
			filter, in := testutil.Must(New(config.Results{}, []string{randomToken})), Input{Method: "tools/call", Result: []byte(result)}
			filter.FilterResult(b.Context(), in)
			b.SetBytes(int64(len(result)))
			b.ReportAllocs()
			for b.Loop() {
				if out := filter.FilterResult(b.Context(), in); len(out.Result) != len(result) {
					b.Fatal(out.WithheldReason, out.Notes)
				}
			}
		})
	}
}
