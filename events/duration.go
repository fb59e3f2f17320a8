package events

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"
)

// ParseDuration parses a duration in a file, flag or request. It accepts the syntax of time.ParseDuration after an optional number
// of days, as in 7d or 1d12h, and rejects negative durations.
func ParseDuration(text string) (time.Duration, error) {
	days, rest, found := strings.Cut(text, "d")
	if !found {
		days, rest = "0", text
	} else if rest == "" {
		rest = "0"
	}
	daysAsHours, daysErr := time.ParseDuration(days + "h")
	remainder, err := time.ParseDuration(rest)
	switch {
	case daysErr != nil || err != nil || strings.Trim(days, "0123456789.") != "" || remainder < 0:
		return 0, fmt.Errorf("%.40q is not a valid duration: expected a non-negative number with a unit, such as 30s, 15m, 24h or 7d", text)
	case daysAsHours > (math.MaxInt64-remainder)/24:
		return 0, fmt.Errorf("%.40q is not a valid duration: the maximum is about 292 years", text)
	}
	return 24*daysAsHours + remainder, nil
}

// Sleep blocks for d or until ctx is done, and reports whether ctx is still active.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
