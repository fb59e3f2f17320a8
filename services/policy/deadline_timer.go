package policy

import "time"

// deadlineTimer fires once, at the earliest deadline scheduled since it last fired. It signals on an ordinary channel, which is
// cheaper in a select than a time.Timer's channel; the writer loop runs one select per command.
type deadlineTimer struct {
	expirySignal chan struct{}
	timer        *time.Timer
	// deadline is non-zero from the time it is scheduled until its firing is acknowledged.
	deadline time.Time
}

func newDeadlineTimer() *deadlineTimer {
	t := &deadlineTimer{expirySignal: make(chan struct{}, 1), deadline: time.Now()}
	t.timer = time.AfterFunc(0, func() {
		select {
		case t.expirySignal <- struct{}{}:
		default:
		}
	})
	return t
}

// scheduleBy makes t fire no later than deadline.
func (t *deadlineTimer) scheduleBy(deadline time.Time) {
	if t.deadline.IsZero() || deadline.Before(t.deadline) {
		t.deadline = deadline
		t.timer.Reset(time.Until(deadline))
	}
}

// clearDeadline must be called after each receive from t.expirySignal.
func (t *deadlineTimer) clearDeadline() { t.deadline = time.Time{} }

func (t *deadlineTimer) stop() { t.timer.Stop() }
