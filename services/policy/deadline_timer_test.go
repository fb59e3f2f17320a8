package policy

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestDeadlineTimerFiresAtEarliestDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timer := newDeadlineTimer()
		defer timer.stop()
		<-timer.expirySignal // a new timer fires immediately
		for _, delays := range [][]time.Duration{{time.Second}, {time.Minute, time.Second}, {time.Second, time.Minute}} {
			timer.clearDeadline()
			start := time.Now()
			for _, delay := range delays {
				timer.scheduleBy(start.Add(delay))
			}
			<-timer.expirySignal
			if got := time.Since(start); got != time.Second {
				t.Errorf("with delays %v the timer fired after %s, want 1s", delays, got)
			}
		}
	})
}
