// Package ratelimit keeps one token bucket for each subject. The leader uses it to limit recorded refusals, and
// ingress to limit the bytes that are stored for calls that do not run.
package ratelimit

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"writ/events"
)

// maxBuckets limits the buckets in memory. The subject of an evicted bucket starts again with a full one.
const maxBuckets = 1 << 16

// Quota is the refill rate and the capacity of a bucket, in tokens.
type Quota struct{ PerSecond, Burst int }

type subjectKey struct{ tenant, subject string }

// Limiter holds the buckets. A bucket starts full, and starts full again when its Quota changes.
// The zero value is ready to use, and it is safe for concurrent use.
type Limiter struct {
	mu      sync.Mutex
	buckets *simplelru.LRU[subjectKey, *rate.Limiter]
}

// CountTokens returns the tokens in the bucket of principal's subject at now. The count is negative while the bucket is overdrawn.
func (l *Limiter) CountTokens(now time.Time, principal *events.Principal, quota Quota) float64 {
	return l.findOrAddBucket(principal, quota).TokensAt(now)
}

// Charge takes tokenCount tokens from the bucket of principal's subject, even if that overdraws the bucket.
func (l *Limiter) Charge(now time.Time, principal *events.Principal, quota Quota, tokenCount int) {
	bucket := l.findOrAddBucket(principal, quota)
	// ReserveN ignores a reservation that exceeds the burst.
	for remaining := tokenCount; remaining > 0 && quota.Burst > 0; remaining -= quota.Burst {
		bucket.ReserveN(now, min(remaining, quota.Burst))
	}
}

func (l *Limiter) findOrAddBucket(principal *events.Principal, quota Quota) *rate.Limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buckets == nil {
		l.buckets, _ = simplelru.NewLRU[subjectKey, *rate.Limiter](maxBuckets, nil) // It fails only for a size below 1.
	}
	key := subjectKey{principal.Tenant, principal.Subject}
	bucket, ok := l.buckets.Get(key)
	if !ok || bucket.Limit() != rate.Limit(quota.PerSecond) || bucket.Burst() != quota.Burst {
		bucket = rate.NewLimiter(rate.Limit(quota.PerSecond), quota.Burst)
		l.buckets.Add(key, bucket)
	}
	return bucket
}
