package mcp

import (
	"bufio"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/events/mcpwire"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// writeTestCertificate writes httptest's self-signed certificate for 127.0.0.1, and its key.
func writeTestCertificate(t *testing.T, w *harness.Writ) (certificatePath, keyPath string) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	certificate := server.TLS.Certificates[0]
	encode := func(blockType string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}))
	}
	return w.WriteFile("certificate.pem", encode("CERTIFICATE", certificate.Certificate[0])),
		w.WriteFile("key.pem", encode("PRIVATE KEY", requireValue(x509.MarshalPKCS8PrivateKey(certificate.PrivateKey))(t)))
}

// TestClientGetsSameOutcomeThroughWrit runs the table in testutil/node/transparency-cases.mjs.
func TestClientGetsSameOutcomeThroughWrit(t *testing.T) {
	w := harness.New(t, "")
	certificatePath, keyPath := writeTestCertificate(t, w)
	w.Env = []string{"NODE_EXTRA_CA_CERTS=" + certificatePath}
	cmd := exec.CommandContext(t.Context(), "node", testutil.RequireNodePath(t, "compare-transparency.mjs"), certificatePath, keyPath)
	cmd.Env, cmd.Stderr = append(os.Environ(), w.Env...), os.Stderr
	stdin, stdout := requireValue(cmd.StdinPipe())(t), bufio.NewReader(requireValue(cmd.StdoutPipe())(t))
	testutil.RequireNoError(t, cmd.Start())
	config := requireValue(stdout.ReadString('\n'))(t)
	w.WriteConfig(config)
	w.Start()
	token := w.MintAgentToken("ann", "host")
	testutil.WaitUntil(t, "the tools of all upstreams", func() bool {
		names := strings.Join(listToolNames(t, w, token), " ")
		return !slices.ContainsFunc(mcpwire.Split([]byte(config)).GetObject("upstreams"), func(upstream mcpwire.Member) bool { return !strings.Contains(names, upstream.Name) })
	})
	_, err := fmt.Fprintf(stdin, `{"url":%q,"token":%q}`, w.URL+"/mcp", token)
	testutil.RequireNoError(t, errors.Join(err, stdin.Close()))
	output := requireValue(io.ReadAll(stdout))(t)
	testutil.RequireNoError(t, cmd.Wait())

	type observation struct {
		Value     any `json:"value"`
		CallCount int `json:"callCount"`
	}
	for _, c := range harness.DecodeJSON[[]struct {
		Name              string       `json:"name"`
		Expected          any          `json:"expected"`
		ExpectedRefusal   string       `json:"expectedRefusal"`
		ExpectedCallCount int          `json:"expectedCallCount"`
		Direct            *observation `json:"direct"`
		Proxied           observation  `json:"proxied"`
	}](t, output) {
		t.Run(c.Name, func(t *testing.T) {
			if c.Direct != nil && !reflect.DeepEqual(c.Direct.Value, c.Expected) {
				t.Errorf("directly: got %v, want %v", c.Direct.Value, c.Expected)
			}
			if c.ExpectedRefusal == "" && !reflect.DeepEqual(c.Proxied.Value, c.Expected) {
				t.Errorf("through writ: got %v, want %v", c.Proxied.Value, c.Expected)
			} else if !strings.Contains(fmt.Sprint(c.Proxied.Value), c.ExpectedRefusal) {
				t.Errorf("through writ: got %v, want a refusal with %q", c.Proxied.Value, c.ExpectedRefusal)
			}
			if c.Proxied.CallCount != c.ExpectedCallCount {
				t.Errorf("through writ the server got %d calls, want %d", c.Proxied.CallCount, c.ExpectedCallCount)
			}
		})
	}
}

func TestBatchMembersAreAuthorizedSeparately(t *testing.T) {
	p := newToolServer(t, harness.MCP2025, "peer")
	w := harness.Start(t, "rules: [{then: allow}, {tools: [pay], when: has(args.region), then: deny}]\n"+p.formatConfig(", tools: {interview: {scope: talk}}"))
	token := w.MintAgentToken("ann", "host")
	formatBatch := func(key string) string {
		const call = `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":%s}},`
		return "[" + fmt.Sprintf(call, 1, "pay", `{"key":"`+key+`"}`) + fmt.Sprintf(call, 2, "pay", `{"region":"eu"}`) + fmt.Sprintf(call, 3, "interview", `{}`) +
			`{"jsonrpc":"2.0","method":"notifications/initialized"}]`
	}
	connect := w.NewCommand("connect")
	connect.Env, connect.Stdin = append(connect.Env, "WRIT_TOKEN="+token), strings.NewReader(formatBatch("stdio")+"\n")
	for transport, body := range map[string][]byte{
		"http":  w.SendHTTP(token, http.MethodPost, "/mcp", formatBatch("http"), mcpwire.HeaderRevision, "2025-03-26").Body,
		"stdio": []byte(harness.RunCommand(t, connect).Stdout),
	} {
		var outcomes []string
		for _, response := range mcpwire.SplitArray(body) {
			message := mcpwire.Split(response).ToMessage()
			state := mcpwire.Split(message.Result).GetObject("_meta").GetObject("writ/operation").GetString("state")
			outcomes = append(outcomes, fmt.Sprint(string(message.ID), ":", state, ":", strings.Contains(string(message.Error), "403")))
		}
		if got, want := strings.Join(outcomes, " "), "1:committed:false 2:not_started:false 3::true"; got != want {
			t.Errorf("%s: got %s, want %s, in %s", transport, got, want, body)
		}
	}
	if got := p.getCount("pay"); got != 2 {
		t.Errorf("pay ran %d times, want once for each transport", got)
	}
}

func TestFirstToolsAfterEmptyListArePinned(t *testing.T) {
	p := newEmptyToolServer(t, harness.MCP2025)
	w := harness.Start(t, allowAllRules+p.formatConfig(""))
	token := w.MintAgentToken("ann", "host")
	testutil.WaitUntil(t, "the first tool to be usable", func() bool {
		p.addTool("first", newTextHandler("first")) // The server drops its notification until writ's stream is open.
		return w.CallTool(token, "first", `{}`).State == events.Committed
	})

	p.addTool("second", newTextHandler("second"))
	testutil.WaitUntil(t, "the second tool in the inbox", func() bool { return strings.Contains(w.MustRun("inbox"), "writ tools pin peer/second@") })
	if got := w.CallTool(token, "second", `{}`); got.State != events.NotStarted {
		t.Errorf("the unpinned tool: got %s, want not_started", got.Result)
	}
}
