package contentfilter

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/services/config"
)

var allPersonalDataKinds = config.Results{PersonalData: []string{"email", "phone", "card", "iban", "ssn"}}

func TestPersonalDataRedactionIsOptIn(t *testing.T) {
	const nonMatches = "; not 4111 1111 1111 1112, 0.4111111111111111, logo@2x.png, v1.2.3+20270108 or 2027-01-05"
	text := "请联系zoë@example.com获取, (202) 555 0143, +44 20 7946 0958, (202) 555-0143, 4111 1111 1111 1111, GB82 WEST 1234 5698 7654 32, 078-05-1120" + nonMatches
	if out := filterToolResult(config.Results{}, buildTextResult(text)); out.Notes != nil {
		t.Errorf("got notes %v under the default configuration, want none", out.Notes)
	}
	want := "请联系email]获取, phone], phone], phone], card], iban], ssn]" + nonMatches
	if got := strings.ReplaceAll(string(filterToolResult(allPersonalDataKinds, buildTextResult(text)).Result), markerStart, ""); !strings.Contains(got, `"`+want+`"`) {
		t.Errorf("got %s, want it to contain %s", got, want)
	}
}

func TestPersonalDataRedactionIgnoresAdjacentText(t *testing.T) {
	samples := rapid.SampledFrom([]string{
		"zoë@example.com", "202-555-0143", "078-05-1120", "4111 1111 1111 1111", "4111111111111111", "3782-822463-10005",
		"BE68 5390 0754 7034", "BE68539007547034", "ES91\u00a02100\u00a00418\u00a04502\u00a00005\u00a01332", "MT84 MALT 0110 0001 2345 MTLC AST0 01S",
	})
	adjacentTexts := rapid.SampledFrom([]string{"to", "BANK", "100 EUR", "2027", "12,50", "2027-01-08", "PO12", "é"})
	separators := rapid.SampledFrom([]string{" ", "\n", "\t", ": ", "&", "/"})
	rapid.Check(t, func(t *rapid.T) {
		sample := samples.Draw(t, "sample")
		text := adjacentTexts.Draw(t, "before") + separators.Draw(t, "gap") + sample + separators.Draw(t, "gap") + adjacentTexts.Draw(t, "after")
		if got := filterEscapedText(t, allPersonalDataKinds, text); strings.Contains(got, sample[:4]) || strings.Contains(got, sample[len(sample)-4:]) {
			t.Fatalf("got %s, want %q redacted", got, sample)
		}
	})
}

func TestPersonalDataRedactsJSONNumbers(t *testing.T) {
	out := filterToolResult(allPersonalDataKinds, `{"structuredContent":{"card":4111111111111111,"id":4111111111111112,"share":0.4111111111111111}}`)
	if want := `{"structuredContent":{"card":"` + markerStart + `card]","id":4111111111111112,"share":0.4111111111111111}}`; string(out.Result) != want {
		t.Errorf("got %s, withheld %q; want %s", out.Result, out.WithheldReason, want)
	}
}

func TestPersonalDataRulesSkipBinaryFiles(t *testing.T) {
	if out := filterToolResult(allPersonalDataKinds, buildBlobResult("application/pdf", []byte("%PDF-1.4\n\x9c\x01a@b.cd\x02"))); out.WithheldReason != "" {
		t.Errorf("binary file withheld (%s), want it released", out.WithheldReason)
	}
	if out := filterToolResult(allPersonalDataKinds, buildBlobResult("text/plain", []byte("write to a@b.cd"))); !strings.Contains(out.WithheldReason, "email") {
		t.Errorf("got %s, want the text file withheld", out.Result)
	}
}
