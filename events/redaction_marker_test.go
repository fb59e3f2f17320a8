package events

import (
	"encoding/base64"
	"net/url"
	"strconv"
	"strings"
	"testing"
)

func TestHasRedactionMarker(t *testing.T) {
	const marker = RedactionMarker + "github-pat]"
	reformatted := []string{
		marker, strings.ToLower(marker), strings.ToUpper(marker), url.QueryEscape(marker), url.PathEscape(marker),
		"key: [REDACTED by\n    writ: github-pat]", "# [REDACTED\r\n# by writ: github-pat]", `"[REDACTED by " +` + "\n\t" + `"writ: x]"`,
		"[\n  REDACTED by writ : github-pat\n]", "[REDACTEDbywrit:x]", "[REDACTED&nbsp;by\u00a0writ: x]", "REDACTED_BY_WRIT_GITHUB_PAT", `\[REDACTED by<br/>writ\: x\]`,
	}
	for index := 1; index < len(marker); index++ {
		reformatted = append(reformatted, marker[:index]+"\n"+marker[index:])
	}
	for padding := range 3 {
		reformatted = append(reformatted, base64.StdEncoding.EncodeToString([]byte("xx"[:padding]+marker)))
	}
	for _, text := range reformatted {
		if !HasRedactionMarker([]byte(text)) || !HasRedactionMarker([]byte(strconv.Quote(text))) {
			t.Errorf("HasRedactionMarker(%q) = false, want true", text)
		}
	}
	for _, text := range []string{"", "R", "[", "[REDACTED]", "Redacted by writ, says the log", "it was redacted by writ", "[REDACTED by writers]", "REDACTED by the writ"} {
		if HasRedactionMarker([]byte(text)) {
			t.Errorf("HasRedactionMarker(%q) = true, want false", text)
		}
	}
}
