package busapi

import (
	"fmt"
	"sync"

	"writ/bus"
	"writ/bus/inflight"
	"writ/events"
)

// The limits on requests that have their own goroutine. Small calls have none, and ingress limits
// them. The memory budget limits large requests.
const (
	maxOpenRequests           = 16384
	maxOpenRequestsPerSubject = 4096
	maxOpenRequestBytes       = 256 << 20
)

// requestLimiter counts open requests, so that one subject cannot use all of a server's capacity. The zero value is ready to use.
type requestLimiter struct {
	mu                     sync.Mutex
	countsByOwner          map[inflight.Owner]int
	totalCount, totalBytes int
}

// acquire counts r as open until release is called. If that would exceed a limit, it returns a refusal that names the limit.
func (l *requestLimiter) acquire(r bus.Request) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	owner := inflight.NewOwner(r.Principal)
	switch {
	case l.countsByOwner[owner] >= maxOpenRequestsPerSubject:
		return newOverloadedRefusal("the subject has reached its limit of %d open bus requests", maxOpenRequestsPerSubject)
	case l.totalCount >= maxOpenRequests:
		return newOverloadedRefusal("this node has reached its limit of %d open bus requests", maxOpenRequests)
	case l.totalBytes+len(r.Data) > maxOpenRequestBytes:
		return newOverloadedRefusal("the request would exceed this node's limit of %d MiB in open bus requests", maxOpenRequestBytes>>20)
	case l.countsByOwner == nil:
		l.countsByOwner = map[inflight.Owner]int{}
	}
	l.countsByOwner[owner]++
	l.totalCount, l.totalBytes = l.totalCount+1, l.totalBytes+len(r.Data)
	return nil
}

func (l *requestLimiter) release(r bus.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	owner := inflight.NewOwner(r.Principal)
	l.totalCount, l.totalBytes = l.totalCount-1, l.totalBytes-len(r.Data)
	if l.countsByOwner[owner]--; l.countsByOwner[owner] == 0 {
		delete(l.countsByOwner, owner)
	}
}

func newOverloadedRefusal(format string, limit int) error {
	return &events.Refusal{Code: events.Overloaded, Detail: fmt.Sprintf(format, limit), RetryAfter: retryAfterMillis}
}
