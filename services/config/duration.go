package config

import (
	"errors"
	"time"

	"writ/events"
)

// Duration is a time.Duration that is written with its unit, as in 90s or 15m.
type Duration time.Duration

// OrDefault returns d, or fallback if d is zero.
func (d Duration) OrDefault(fallback time.Duration) time.Duration {
	if d == 0 {
		return fallback
	}
	return time.Duration(d)
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(b []byte) error {
	parsed, err := events.ParseDuration(string(b))
	if err == nil && parsed == 0 {
		err = errors.New("the duration must be greater than zero, but is 0; remove the key to use the default")
	}
	*d = Duration(parsed)
	return err
}

// NonNegativeDuration is a Duration that may be zero.
type NonNegativeDuration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d NonNegativeDuration) MarshalText() ([]byte, error) { return Duration(d).MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *NonNegativeDuration) UnmarshalText(b []byte) error {
	parsed, err := events.ParseDuration(string(b))
	*d = NonNegativeDuration(parsed)
	return err
}
