package contentfilter

import (
	"encoding/json/v2"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/services/config"
)

func TestAccountTokensAreRedactedForEverySubject(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, _ := New(config.Results{Secrets: "keep"}, nil)
		tokens := rapid.SliceOfN(rapid.StringMatching(`[a-zA-Z0-9/+]{0,20}[A-Z0-9]{8}[/+=.]{0,3}`), 1, 20).Draw(t, "tokens")
		f.AddTokens(tokens...)
		token := rapid.SampledFrom(tokens).Draw(t, "token")
		result := fmt.Appendf(nil, `{"content":[{"type":"text","text":"last: %s"}]}`, strings.ReplaceAll(token, "/", `\/`))
		for name, got := range map[string][]byte{
			"result":   f.FilterResult(t.Context(), Input{Method: "tools/call", Result: result}).Result,
			"message":  f.FilterMessage(result),
			"original": RemoveCredentials(result, []*Filter{f}),
		} {
			var decoded struct {
				Content []struct {
					Text string `json:"text"`
				} `json:"content"`
			}
			if err := json.Unmarshal(got, &decoded); err != nil || strings.Contains(decoded.Content[0].Text, token) {
				t.Errorf("the %s is %s with error %v, want JSON without the token %q", name, got, err, token)
			}
		}
	})
}

func TestAccountTokensAreBounded(t *testing.T) {
	f, _ := New(config.Results{}, nil)
	for i := range maxIndexedTokens + 1 {
		f.AddTokens(fmt.Sprintf("token-%08d", i), "token-in-use")
	}
	got := f.findAccountTokens([]byte("token-00000000 token-00000002 token-in-use"))
	if anchorCount := len(f.accountTokens.Load().tokensByAnchor); fmt.Sprint(got) != "[token-00000002 token-in-use]" || anchorCount != maxIndexedTokens {
		t.Errorf("found %q with %d anchors, want all but the oldest token, and %d anchors", got, anchorCount, maxIndexedTokens)
	}
}
