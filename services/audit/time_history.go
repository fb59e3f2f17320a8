package audit

import (
	"cmp"
	"time"

	"writ/events"
)

// confirmationPeriod is how far the clock must advance past a time before retention relies on that time.
const confirmationPeriod = 24 * time.Hour

// timeHistory summarizes a partition's record times, which decrease at a clock correction.
type timeHistory struct {
	// LastTime is the time of the newest record.
	LastTime events.Time `msgpack:"l,omitempty"`
	// ConfirmedTime is the time of a record that was followed by another at least confirmationPeriod later. CandidateTime is the
	// next time to be confirmed.
	ConfirmedTime events.Time `msgpack:"c,omitempty"`
	CandidateTime events.Time `msgpack:"n,omitempty"`
	// CorrectedTo is the earliest time to which any correction set the clock. CorrectionPosition is the position of the last
	// correction.
	CorrectedTo        events.Time `msgpack:"t,omitempty"`
	CorrectionPosition int64       `msgpack:"p,omitempty"`
}

func (h *timeHistory) addRecord(recordTime events.Time, position int64) {
	if recordTime < h.LastTime {
		h.CorrectedTo, h.CorrectionPosition = min(cmp.Or(h.CorrectedTo, recordTime), recordTime), position
		h.ConfirmedTime, h.CandidateTime = min(h.ConfirmedTime, recordTime), min(h.CandidateTime, recordTime)
	}
	if h.LastTime = recordTime; recordTime.Sub(h.CandidateTime) >= confirmationPeriod {
		h.ConfirmedTime, h.CandidateTime = h.CandidateTime, recordTime
	}
}

// mayReturnTo reports whether a correction after position may have set the time back to t or earlier.
func (h *timeHistory) mayReturnTo(t events.Time, position int64) bool {
	return position < h.CorrectionPosition && h.CorrectedTo <= t
}
