package contentfilter

import (
	"encoding/json/v2"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/services/config"
	"writ/simulation/testutil"
)

// redactText returns text after redaction by filter.
func redactText(filter *Filter, text string) string {
	var released string
	testutil.Must(0, json.Unmarshal(filter.FilterMessage(quote(text)), &released))
	return released
}

func TestRestoreInvertsRedaction(t *testing.T) {
	filter := testutil.Must(New(config.Results{}, nil))
	rapid.Check(t, func(t *rapid.T) {
		ending := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "line ending")
		current := "mode: dev" + ending
		for _, s := range rapid.SliceOfN(rapid.SampledFrom(secretSamples), 1, 4).Draw(t, "samples") {
			if !strings.Contains(s.before, "\x1b") {
				current += rapid.SampledFrom([]string{"", "  ", "\t"}).Draw(t, "indentation") + s.before + s.secret + s.after + ending
			}
		}
		got, err := filter.Restore(current, redactText(filter, current)+"added: 1")
		if err != nil || got != current+"added: 1" {
			t.Fatalf("got %q, %v; want the original text plus the added line", got, err)
		}
	})
}

func TestRestoreKeepsEachValueOnItsLine(t *testing.T) {
	filter := testutil.Must(New(config.Results{}, nil))
	const staging, production = "staging:\n  DB_PASSWORD: tr0ub4dor&3xyz\n", "production:\n  DB_PASSWORD: Sup3r$S3cret-99\n"
	const literal = "# a comment about " + markerStart + "kind]\n"
	current := staging + production + literal
	for _, want := range []string{production + staging, production, "first: 1\n" + literal + staging, strings.ReplaceAll(current, "  ", "\t")} {
		if got, err := filter.Restore(current, redactText(filter, want)); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	redacted := redactText(filter, current)
	for name, edited := range map[string]string{
		"ambiguous":  strings.Replace(redacted, "staging", "test", 1),
		"repeated":   redacted + redacted,
		"renamed":    strings.Replace(redacted, "DB_PASSWORD", "NOTE", 1),
		"wrapped":    strings.Replace(redacted, " by ", "\nby ", 1),
		"lower case": strings.Replace(redacted, "REDACTED", "redacted", 1),
		"not text":   "GIF89a\n" + redacted,
	} {
		if got, err := filter.Restore(current, edited); err == nil {
			t.Errorf("%s: got %q, want an error", name, got)
		}
	}
	// This value is redacted only because of the line before it.
	current = "Authorization:\n  Token " + randomToken + "\n"
	if got, err := filter.Restore(current, strings.Replace(redactText(filter, current), "Authorization", "Note", 1)); err == nil {
		t.Errorf("got %q, want an error because the edit exposes the value", got)
	}
}
