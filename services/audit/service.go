// Package audit verifies the log independently of its writer, signs checkpoints of it, indexes, exports and replays it, and erases
// payloads. It never appends to the log, and all of its state can be rebuilt from the log, so any number of instances may run
// concurrently.
package audit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"writ/bus"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/bus/vault"
	"writ/events"
	"writ/events/keyring"
	"writ/events/logentry"
	"writ/projections/pebblestore"
	"writ/services/config"
)

// Options configure a Service. Bus, Logs, Vault, DataDir, Erasures, Keys and Dir are required.
type Options struct {
	Bus      *bus.Bus
	Logs     *eventlog.Store
	Vault    *vault.Vault
	DataDir  *datadir.Dir
	Erasures *datadir.ErasureList
	Keys     *keyring.Keyring
	// Dir is a directory reserved for this instance's index. It may be deleted while the service is stopped.
	Dir      string
	Settings config.Audit
	// RecordErasure asks the policy service to record an erasure, and returns when the record is durable. If it is nil, erasure is
	// disabled. legalHoldsVersion is the value of System.LegalHoldsVersion.
	RecordErasure func(ctx context.Context, erasure *events.Erasure, legalHoldsVersion uint64) error
	// LegalHolds is required if RecordErasure is set.
	LegalHolds LegalHoldStore
	// RecordAdminAct returns when the act is durable. If it is nil, exports and disclosures are not recorded.
	RecordAdminAct func(context.Context, events.AdminAct) error
	// Retention supplies the inputs of retention sweeps. If it is nil, payloads never expire.
	Retention RetentionSource
	// Logger receives warnings and errors. If it is nil, they are discarded.
	Logger *slog.Logger
}

// Service is one instance of the audit service.
type Service struct {
	opts     Options
	vault    *vault.Vault
	store    *pebblestore.Store
	keys     atomic.Pointer[auditKeys]
	settings atomic.Pointer[config.Audit]

	// Close cancels ctx and waits for activeRequests.
	ctx            context.Context
	cancel         context.CancelFunc
	activeRequests sync.WaitGroup

	partitionsMu   sync.Mutex
	openPartitions []*indexedPartition
	// partitionsSnapshot is a copy of openPartitions for readers that must not block on partitionsMu while a log is being opened.
	partitionsSnapshot atomic.Pointer[[]*indexedPartition]

	// keysByHeldTenant caches the keys of the tenants under a legal hold. Only retention sweeps use it.
	keysByHeldTenant map[string]*tenantKeys

	mu           sync.Mutex
	loadByTenant map[string]int
	// entryAdded is closed when the next entry is indexed. It is nil while there are no waiters.
	entryAdded chan struct{}
}

type indexedPartition struct {
	*partitionIndex
	log *eventlog.Log
	// catchUpLock is a semaphore that admits one request at a time to catch up with the log.
	catchUpLock chan struct{}
	witnessing  *witnessState
}

// Open opens the index. ServeRequest can be called immediately, and indexes any missing entries on demand. Run follows the log and
// serves requests from the bus.
func Open(opts Options) (_ *Service, err error) {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	s := &Service{opts: opts, vault: opts.Vault, loadByTenant: map[string]int{}}
	s.Reload(opts.Settings)
	if err := s.SetKeyring(opts.Keys); err != nil {
		return nil, err
	}
	// Indexing a record adds its erasure to the erasure list, so a lost list is recovered by rebuilding the index.
	if !opts.Erasures.Exists() {
		if err := os.RemoveAll(opts.Dir); err != nil {
			return nil, err
		}
		if err := opts.Erasures.Add(); err != nil {
			return nil, err
		}
	}
	if s.store, err = openStore(opts); err != nil {
		return nil, err
	}
	s.store.ObserveErrors(func(err error) { opts.DataDir.SetFileError(opts.Dir, err) })
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// openStore opens the index's store. The index is only a cache, so a store that cannot be opened is deleted and rebuilt, unless
// the cause is resource exhaustion.
func openStore(opts Options) (*pebblestore.Store, error) {
	dirEntries, _ := os.ReadDir(opts.Dir) // Open reports any problem with the directory
	for _, entry := range dirEntries {
		if strings.HasPrefix(entry.Name(), replayDirPrefix) { // left by a replay that crashed
			if err := os.RemoveAll(filepath.Join(opts.Dir, entry.Name())); err != nil {
				return nil, err
			}
		}
	}
	store, err := pebblestore.Open(opts.Dir, opts.Logger)
	if err == nil {
		if err = checkLayout(store); err != nil {
			err = errors.Join(err, store.Close())
		}
	}
	if err == nil || events.IsResourceError(err) {
		return store, err
	}
	opts.Logger.Warn("rebuilding the audit index from the log", "cause", err)
	if err := os.RemoveAll(opts.Dir); err != nil {
		return nil, err
	}
	return pebblestore.Open(opts.Dir, opts.Logger)
}

// checkLayout returns an error if store has a row whose layout is not layoutVersion.
func checkLayout(store *pebblestore.Store) (err error) {
	reportRow := func(key string, _ []byte) bool {
		err = fmt.Errorf("the index has layout version %d, expected %d", key[0], layoutVersion)
		return false
	}
	scanErr := errors.Join(store.Scan("\x00", string([]byte{layoutVersion}), reportRow), store.Scan(string([]byte{layoutVersion + 1}), "\xff", reportRow))
	return errors.Join(scanErr, err)
}

// Reload applies settings.
func (s *Service) Reload(settings config.Audit) { s.settings.Store(&settings) }

// Close cancels the requests in flight and closes the index. Run must have returned.
func (s *Service) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.activeRequests.Wait()
	return s.store.Close()
}

// partitionPollInterval is the interval between checks for new partitions.
const partitionPollInterval = 5 * time.Second

// Run serves until ctx is done, and then returns nil. It calls onReady once it accepts requests from the bus. If the log is
// corrupt, it returns a *bus.CorruptionError, and writ must halt.
func (s *Service) Run(ctx context.Context, onReady func()) error {
	stop, err := s.subscribe()
	if err != nil {
		return err
	}
	defer stop()
	onReady()
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.followPartitions(groupCtx, group) })
	group.Go(func() error { s.retentionLoop(groupCtx); return nil })
	group.Go(func() error { s.witnessLoop(groupCtx); return nil })
	for _, d := range checkpointSinks {
		group.Go(func() error { s.deliveryLoop(groupCtx, d); return nil })
	}
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func (s *Service) followPartitions(ctx context.Context, group *errgroup.Group) error {
	for followedCount := 0; ; {
		partitions, err := s.listPartitions(ctx)
		var corruption *eventlog.CorruptionError
		if errors.As(err, &corruption) || err != nil && followedCount == 0 {
			return err
		}
		for ; followedCount < len(partitions); followedCount++ {
			p := partitions[followedCount]
			group.Go(func() error { return s.followPartition(ctx, p) })
		}
		if !events.Sleep(ctx, partitionPollInterval) {
			return nil
		}
	}
}

// followPartition indexes p's entries as they are appended. It pauses while a required archive file is unavailable.
func (s *Service) followPartition(ctx context.Context, p *indexedPartition) error {
	for {
		err := p.log.Follow(ctx, p.getHead(), eventlog.BatchedDelivery, func(e *logentry.Entry) error { return s.indexEntry(p, e) })
		if !errors.Is(err, events.ErrArchiveUnavailable) {
			return err
		}
		s.opts.Logger.Error("audit indexing is paused until an archive file is available", "error", err)
		for unavailable := true; unavailable; unavailable = p.log.CheckArchives() != nil {
			if !events.Sleep(ctx, time.Second) {
				return ctx.Err()
			}
		}
	}
}

// listPartitions returns all current partitions, opening any new ones.
func (s *Service) listPartitions(ctx context.Context) ([]*indexedPartition, error) {
	count, err := s.opts.Logs.CountPartitions(ctx)
	if err != nil {
		return nil, err
	}
	s.partitionsMu.Lock()
	defer s.partitionsMu.Unlock()
	for number := len(s.openPartitions); number < count; number++ {
		log, err := s.opts.Logs.Open(ctx, number)
		if err != nil {
			return nil, err
		}
		index, err := openIndex(number, log, s.store)
		if err != nil {
			return nil, err
		}
		index.tagger, index.onErasure = newTagger(s.opts.Keys), s.applyErasure
		s.openPartitions = append(s.openPartitions, &indexedPartition{index, log, make(chan struct{}, 1), newWitnessState()})
		s.partitionsSnapshot.Store(new(slices.Clip(s.openPartitions)))
	}
	return slices.Clone(s.openPartitions), nil
}

// GetIndexedSeq returns the sequence number of the last indexed entry of a partition, or 0 if the partition is not open.
func (s *Service) GetIndexedSeq(partition int) uint64 {
	if partitions := s.partitionsSnapshot.Load(); partitions != nil && partition < len(*partitions) {
		return (*partitions)[partition].getHead().Seq
	}
	return 0
}

// indexEntry indexes e and wakes long polls. It uses the service's context, so that a cancelled request cannot leave an entry
// partly indexed.
func (s *Service) indexEntry(p *indexedPartition, e *logentry.Entry) error {
	err := p.indexEntry(s.ctx, e)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entryAdded != nil {
		close(s.entryAdded)
		s.entryAdded = nil
	}
	return err
}

// watchNextEntry returns a channel that is closed when an entry of any partition is indexed.
func (s *Service) watchNextEntry() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entryAdded == nil {
		s.entryAdded = make(chan struct{})
	}
	return s.entryAdded
}

// catchUp indexes p to the end of its log, and returns a view that includes every entry committed before the call.
func (s *Service) catchUp(ctx context.Context, p *indexedPartition) (*partitionView, error) {
	select {
	case p.catchUpLock <- struct{}{}:
		defer func() { <-p.catchUpLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	head := p.getHead()
	if err := p.log.Read(ctx, head, eventlog.End, func(e *logentry.Entry) error { return s.indexEntry(p, e) }); err != nil {
		return nil, fmt.Errorf("read the log entries after entry %d: %w", head.Seq, err)
	}
	v, err := p.takeView(ctx)
	v.backlogCount = v.openSegment.Head.Seq - head.Seq
	return v, err
}

// takeSnapshot returns an up-to-date view of every partition.
func (s *Service) takeSnapshot(ctx context.Context) (*logSnapshot, error) {
	partitions, err := s.listPartitions(ctx)
	if err != nil {
		return nil, err
	}
	h := &logSnapshot{vault: s.vault, tempDir: s.opts.Dir}
	for _, p := range partitions {
		v, err := s.catchUp(ctx, p)
		if err != nil {
			return nil, err
		}
		h.views = append(h.views, v)
	}
	return h, nil
}

// auditKeys holds the signing key and the verifier keys that are derived from one keyring.
type auditKeys struct {
	signer      *checkpointSigner
	trustedKeys *TrustedKeys
	publicKeys  []string
	// signers has every key of publicKeys, in the same order.
	signers []*checkpointSigner
	// endorsements let a verifier that trusts an older key accept the newer ones.
	endorsements []string
	// revokedKeys are in trustedKeys, which verifies only callers' saved checkpoints and this service's own proofs.
	revokedKeys []string
}

// SetKeyring replaces the service's signing and verifier keys, for use after a key rotation.
func (s *Service) SetKeyring(ring *keyring.Keyring) (err error) {
	keys := new(auditKeys)
	if keys.signers, err = listSigners(ring); err != nil {
		return err
	}
	keys.signer = keys.signers[0]
	if keys.publicKeys, err = ListPublicKeys(ring); err != nil {
		return err
	}
	if keys.endorsements, err = keys.signEndorsements(ring.HasPreparedKeys()); err != nil {
		return err
	}
	if keys.revokedKeys, err = formatVerifierKeys(ring, ring.ListRevokedAuditKeys()); err != nil {
		return err
	}
	if keys.trustedKeys, err = NewTrustedKeys(slices.Concat(keys.publicKeys, keys.revokedKeys)); err == nil {
		s.keys.Store(keys)
	}
	return err
}
