package bus

import (
	"context"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/vmihailenco/msgpack/v5"

	"writ/events"
)

const (
	principalSubjectPrefix = "writ.principal."
	maxPrincipalBytes      = 256 << 20
	maxCachedPrincipals    = 1 << 16
	// principalCacheTTL bounds how long a node may use an outdated principal for a token.
	principalCacheTTL = time.Minute
)

// principalStore maps caller IDs to principals, for all nodes. An entry outlives the caller's connection, and contains no token.
type principalStore struct {
	store ttlStore
	cache *lru.Cache[string, cachedPrincipal]
}

type cachedPrincipal struct {
	*events.Principal
	cachedAt time.Time
}

func openPrincipalStore(ctx context.Context, streams *Streams) (*principalStore, error) {
	storage := jetstream.MemoryStorage
	if streams.IsClustered() { // callers' connections outlive the restart of other servers
		storage = jetstream.FileStorage
	}
	store, err := openTTLStore(ctx, streams, "WRIT_PRINCIPALS", principalSubjectPrefix, storage, maxPrincipalBytes)
	if err != nil {
		return nil, err
	}
	cache, err := lru.New[string, cachedPrincipal](maxCachedPrincipals)
	return &principalStore{store: store, cache: cache}, err
}

// putPrincipal stores p for callerID until shortly after expiresAt.
func (s *principalStore) putPrincipal(ctx context.Context, callerID string, p *events.Principal, expiresAt time.Time) error {
	encoded, err := msgpack.Marshal(p)
	if err != nil {
		return err
	}
	if err := s.store.putValue(ctx, callerID, encoded, time.Until(expiresAt)+time.Minute); err != nil {
		return fmt.Errorf("store the principal of caller %s: %w", callerID, err)
	}
	s.cache.Add(callerID, cachedPrincipal{p, time.Now()})
	return nil
}

func (s *principalStore) lookupPrincipal(callerID string, now time.Time) (*events.Principal, error) {
	cached, isCached := s.cache.Get(callerID)
	if isCached && now.Sub(cached.cachedAt) < principalCacheTTL {
		return cached.Principal, nil
	}
	ctx, cancel := context.WithTimeout(s.store.streams.Context(), AttemptTimeout)
	defer cancel()
	p := new(events.Principal)
	msg, err := s.store.stream.GetLastMsgForSubject(ctx, principalSubjectPrefix+callerID)
	if err == nil {
		err = msgpack.Unmarshal(msg.Data, p)
	}
	if isCached && IsTransientError(err) {
		p = cached.Principal // a leader election must not lock out callers that are cached
	} else if err != nil {
		return nil, fmt.Errorf("look up the principal of caller %s: %w", callerID, err)
	}
	s.cache.Add(callerID, cachedPrincipal{p, now})
	return p, nil
}
