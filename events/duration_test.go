package events

import (
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	for text, hours := range map[string]time.Duration{"0": 0, "120m": 2, "7d": 168, "1.5d": 36, "1d12h": 36, "106751d": 106751 * 24} {
		if got, err := ParseDuration(text); err != nil || got != hours*time.Hour {
			t.Errorf("ParseDuration(%q) = %s, %v; want %s", text, got, err, hours*time.Hour)
		}
	}
	for _, text := range []string{"", "15", "d", "-1h", "-1d", "1d-1h", "1h1d", "1d2", "1dd", "7 days", "106752d", "106751d24h"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("ParseDuration(%q) = %s, want an error", text, got)
		}
	}
}

func FuzzParseDuration(f *testing.F) {
	f.Add("1.5d2h3m")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseDuration(text)
		if stdlibDuration, stdlibErr := time.ParseDuration(text); got < 0 || stdlibErr == nil && stdlibDuration >= 0 && (err != nil || got != stdlibDuration) {
			t.Fatalf("ParseDuration(%q) = %s, %v; time.ParseDuration returns %s, %v", text, got, err, stdlibDuration, stdlibErr)
		}
	})
}
