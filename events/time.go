package events

import "time"

// Time is a timestamp in microseconds since the Unix epoch. Zero means unset.
type Time int64

// FromTime converts t to a Time.
func FromTime(t time.Time) Time { return Time(t.UnixMicro()) }

// Now returns the current time. Package decide must not call it.
func Now() Time { return FromTime(time.Now()) }

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub returns the duration t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t-u) * time.Microsecond }

// RoundUpToSecond returns the first whole second that is not before t.
func (t Time) RoundUpToSecond() Time {
	return FromTime(t.Time().Add(time.Second - time.Microsecond).Truncate(time.Second))
}

// Time converts t to a time.Time in UTC.
func (t Time) Time() time.Time { return time.UnixMicro(int64(t)).UTC() }

// String formats t as RFC 3339, to the second.
func (t Time) String() string { return t.Time().Format(time.RFC3339) }

// MarshalJSON writes t as an RFC 3339 string.
func (t Time) MarshalJSON() ([]byte, error) { return t.Time().MarshalJSON() }

// UnmarshalJSON reads an RFC 3339 string.
func (t *Time) UnmarshalJSON(data []byte) error {
	var parsed time.Time
	if err := parsed.UnmarshalJSON(data); err != nil {
		return err
	}
	*t = FromTime(parsed)
	return nil
}
