package policy

import (
	"writ/events"
	"writ/services/decide"
	"writ/services/ratelimit"
)

// burstSeconds is the burst size of a subject's refusal limit, as a multiple of its rate per second.
const burstSeconds = 100

// refusalLimiter limits the rate at which each subject's refusals are recorded, so that refusals cannot fill the disk.
type refusalLimiter struct{ buckets ratelimit.Limiter }

// allowRefusal reports whether a refusal whose record has recordBytes bytes may be recorded, and if so charges principal's subject for it.
// A large record counts as several refusals, and may overdraw the bucket.
func (l *refusalLimiter) allowRefusal(now events.Time, principal *events.Principal, recordBytes, perSecond int) bool {
	quota := ratelimit.Quota{PerSecond: perSecond, Burst: perSecond * burstSeconds}
	if l.buckets.CountTokens(now.Time(), principal, quota) < 1 {
		return false
	}
	l.buckets.Charge(now.Time(), principal, quota, 1+recordBytes/decide.BytesPerRefusal)
	return true
}
