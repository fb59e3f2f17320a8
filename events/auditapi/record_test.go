package auditapi

import "testing"

func FuzzRecordIDRoundTrip(f *testing.F) {
	f.Add("0:12.3")
	f.Add("65535:281474976710655.0")
	f.Fuzz(func(t *testing.T, text string) {
		var parsed, reparsed RecordID
		if parsed.UnmarshalText([]byte(text)) != nil {
			return
		}
		if err := reparsed.UnmarshalText([]byte(parsed.String())); err != nil || reparsed != parsed {
			t.Fatalf("round trip of %s: got %s, error %v", parsed, reparsed, err)
		}
	})
}
