package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/mod/sumdb/note"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/config"
)

const (
	// witnessTimeout limits the requests to one witness for one checkpoint. It delays only exports and receipts, never a call.
	witnessTimeout = 5 * time.Second
	// witnessRefreshInterval is the interval at which an unchanged checkpoint is sent again, so that an outage is noticed.
	witnessRefreshInterval = time.Minute
	// maxWitnessSigners is the number of the newest keys that sign a request, so that a witness that knows only an older key
	// continues after a rotation. Witnesses limit the size of a request.
	maxWitnessSigners = 8
)

// witnessState is one instance's state of witnessing one partition.
type witnessState struct {
	// lock is a semaphore that admits one round at a time.
	lock      chan struct{}
	lastRound atomic.Pointer[witnessRound]
}

func newWitnessState() *witnessState { return &witnessState{lock: make(chan struct{}, 1)} }

// witnessRound is the result of sending one checkpoint to every witness. It is immutable.
type witnessRound struct {
	head       treeHead
	entryCount uint64
	startedAt  time.Time
	// cosignatures holds the signature lines of the witnesses that cosigned.
	cosignatures string
	// results has one element for each of witnesses.
	witnesses []config.Witness
	results   []witnessResult
}

type witnessResult struct {
	signatureLine string
	knownSize     int64
	err           error
}

func (r *witnessRound) isComplete() bool {
	return !slices.ContainsFunc(r.results, func(result witnessResult) bool { return result.err != nil })
}

// witnessLoop has each new checkpoint cosigned, until ctx is done.
func (s *Service) witnessLoop(ctx context.Context) {
	for delay := time.Duration(0); events.Sleep(ctx, delay); delay = s.settings.Load().Checkpoints.Interval.OrDefault(defaultCheckpointInterval) {
		if len(s.settings.Load().Checkpoints.Witnesses) == 0 {
			continue
		}
		partitions, _ := s.listPartitions(ctx) // followPartitions handles the error
		var group sync.WaitGroup
		for _, p := range partitions {
			group.Go(func() {
				if _, err := s.cosignPartition(ctx, p, func(last *witnessRound) bool {
					return last.isComplete() && last.entryCount == p.getHead().Seq && time.Since(last.startedAt) < witnessRefreshInterval
				}); err != nil && ctx.Err() == nil {
					s.opts.Logger.Warn("no checkpoint was sent to the witnesses", "partition", p.partition, "error", err)
				}
			})
		}
		group.Wait()
	}
}

// cosignPartition returns the last round if isSufficient accepts it, or if it started after this call. Otherwise it sends p's
// current checkpoint to the witnesses. A witness's failure is not an error: the round then lacks its cosignature.
func (s *Service) cosignPartition(ctx context.Context, p *indexedPartition, isSufficient func(*witnessRound) bool) (*witnessRound, error) {
	witnesses, calledAt := s.settings.Load().Checkpoints.Witnesses, time.Now()
	isReusable := func(r *witnessRound) bool {
		return r != nil && slices.Equal(r.witnesses, witnesses) && (r.startedAt.After(calledAt) || isSufficient(r))
	}
	if last := p.witnessing.lastRound.Load(); isReusable(last) {
		return last, nil
	}
	select {
	case p.witnessing.lock <- struct{}{}:
		defer func() { <-p.witnessing.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	last := p.witnessing.lastRound.Load()
	if isReusable(last) {
		return last, nil
	}
	for attempt, previous := 1, last; ; attempt++ {
		round, err := s.runWitnessRound(ctx, p, witnesses, previous)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		// A witness is ahead if another instance has just sent it a newer checkpoint, or if the log was rolled back.
		isOvertaken := slices.ContainsFunc(round.results, func(r witnessResult) bool { return errors.Is(r.err, errWitnessAhead) })
		if !isOvertaken || attempt == maxWitnessAttempts || attempt > 1 && round.head == previous.head {
			p.witnessing.lastRound.Store(round)
			s.logWitnessFailures(round, last)
			return round, nil
		}
		previous = round
	}
}

// runWitnessRound sends p's current checkpoint to all witnesses concurrently. previous may be nil.
func (s *Service) runWitnessRound(ctx context.Context, p *indexedPartition, witnesses []config.Witness, previous *witnessRound) (*witnessRound, error) {
	round := &witnessRound{startedAt: time.Now(), witnesses: witnesses, results: make([]witnessResult, len(witnesses))}
	v, err := s.catchUp(ctx, p)
	if err != nil {
		return nil, err
	}
	round.head, round.entryCount = v.computeTreeHead(), v.openSegment.Head.Seq
	keys := s.keys.Load()
	var signers []note.Signer
	for _, signer := range keys.signers[:min(len(keys.signers), maxWitnessSigners)] {
		signers = append(signers, signer)
	}
	text := round.head.formatCheckpoint(keys.signer.Name())
	signed, err := note.Sign(&note.Note{Text: text}, signers...)
	if err != nil {
		return nil, err
	}
	requestCtx, cancel := context.WithTimeoutCause(ctx, witnessTimeout, fmt.Errorf("it did not respond within %s", witnessTimeout))
	defer cancel()
	var group sync.WaitGroup
	for i, witness := range witnesses {
		request := &witnessRequest{witness: witness, text: text, signed: string(signed), tree: treeReader{newView(ctx, v.index, v.openSegment), newTagger(s.opts.Keys)}}
		if previous != nil && slices.Equal(previous.witnesses, witnesses) {
			request.knownSize = previous.results[i].knownSize
		}
		group.Go(func() {
			line, err := request.send(requestCtx)
			round.results[i] = witnessResult{line, request.knownSize, err}
		})
	}
	group.Wait()
	for _, result := range round.results {
		round.cosignatures += result.signatureLine
	}
	return round, nil
}

// logWitnessFailures logs each witness that failed in round, unless it had already failed in previous.
func (s *Service) logWitnessFailures(round, previous *witnessRound) {
	for i, result := range round.results {
		if result.err != nil && (previous == nil || !slices.Equal(previous.witnesses, round.witnesses) || previous.results[i].err == nil) {
			s.opts.Logger.Warn("a witness did not cosign a checkpoint", "witness", extractKeyName(round.witnesses[i].Key), "partition", round.head.partition, "error", result.err)
		}
	}
}

func extractKeyName(verifierKey string) string {
	name, _, _ := strings.Cut(verifierKey, "+")
	return name
}

// ListWitnessStatuses returns the result of the last request to each configured witness, for each partition. It does not block.
func (s *Service) ListWitnessStatuses() []auditapi.WitnessStatus {
	partitions, keys := s.partitionsSnapshot.Load(), s.keys.Load()
	if partitions == nil {
		return nil
	}
	var statuses []auditapi.WitnessStatus
	for _, p := range *partitions {
		round := p.witnessing.lastRound.Load()
		if round == nil || !slices.Equal(round.witnesses, s.settings.Load().Checkpoints.Witnesses) {
			continue
		}
		for i, result := range round.results {
			status := auditapi.WitnessStatus{
				Witness: extractKeyName(round.witnesses[i].Key), Origin: round.head.formatOrigin(keys.signer.Name()), RecordCount: round.head.N, Time: events.FromTime(round.startedAt),
			}
			if result.err != nil {
				status.Error, status.Advice = result.err.Error(), buildWitnessAdvice(result.err, status.Origin, keys.publicKeys[0])
			}
			statuses = append(statuses, status)
		}
	}
	return statuses
}

func buildWitnessAdvice(err error, origin, publicKey string) string {
	switch {
	case errors.Is(err, errWitnessUnknown):
		return "ask the witness's operator to add the origin " + origin + " with the key " + publicKey
	case errors.Is(err, errWitnessAhead), errors.Is(err, errWitnessConflict):
		return "the log was rolled back without writ restore, or a copy of it runs elsewhere: find the cause, and then record the loss with writ backup and writ restore"
	}
	return "calls are not affected, but exports and receipts lack this cosignature: check the witness, and its url and key in audit.checkpoints.witnesses"
}
