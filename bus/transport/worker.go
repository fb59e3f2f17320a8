package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"writ/bus/eventlog"
	"writ/bus/internal/wake"
	"writ/events"
	"writ/events/logentry"
)

// HeartbeatInterval is how often a worker announces itself.
const HeartbeatInterval = time.Second

// LogOpener opens a partition's log. *eventlog.Store implements it.
type LogOpener interface {
	Open(ctx context.Context, partition int) (*eventlog.Log, error)
}

// Worker is one instance of an executor or a planner. It announces itself to every partition, reads the jobs that each log assigns
// to its ID, and resends each report until it is recorded. Its ID is new, so it never receives a job that was assigned before it
// started.
type Worker struct {
	transport Transport
	logs      LogOpener
	// ctx bounds the worker's lifetime.
	ctx         context.Context
	handleJob   func(*Job)
	fatalErrors chan error
	// partitionCount is the highest count that a leader has reported. partitionAdded is signaled when it increases.
	partitionCount atomic.Int64
	partitionAdded chan struct{}

	mu               sync.Mutex
	info             events.Worker
	partitionWorkers []*partitionWorker
}

// partitionWorker is a worker's state for one partition.
type partitionWorker struct {
	number  int
	sender  *Sender
	records *eventlog.RecordReader
	// processedSeq is the last entry whose jobs have been dispatched. openJobCount counts the jobs whose final report is not yet
	// recorded.
	processedSeq atomic.Uint64
	openJobCount atomic.Int64

	// mu serializes announcements, and guards hasDeparted.
	mu          sync.Mutex
	hasDeparted bool
}

// StartWorker starts a worker that serves info.Upstreams until ctx is done, and returns once partition 0 has registered it.
// handleJob is called once for each job, in log order within a partition and concurrently across partitions, and must not block.
// It must ensure that Job.Report is called for every job except JobInput and JobCancel.
func StartWorker(ctx context.Context, transport Transport, logs LogOpener, info events.Worker, handleJob func(*Job)) (*Worker, error) {
	id := events.NewID()
	info.ID = id[len(id)-12:]
	w := &Worker{transport: transport, logs: logs, ctx: ctx, handleJob: handleJob, info: info, fatalErrors: make(chan error, 1), partitionAdded: make(chan struct{}, 1)}
	firstPartition, err := w.joinPartition(0)
	if err == nil {
		err = w.sendHeartbeat(ctx, firstPartition)
	}
	if err != nil {
		return nil, err
	}
	go w.joinNewPartitions()
	return w, nil
}

// joinPartition follows a partition's log from its current head, and then starts sending heartbeats to its leader.
func (w *Worker) joinPartition(partition int) (*partitionWorker, error) {
	log, err := w.logs.Open(w.ctx, partition)
	if err != nil {
		return nil, err
	}
	head, err := log.ReadHead(w.ctx)
	if err != nil {
		return nil, err
	}
	p := &partitionWorker{number: partition, records: eventlog.NewRecordReader(log)}
	if p.sender, err = NewSender(w.ctx, w.transport, partition); err != nil {
		return nil, err
	}
	p.processedSeq.Store(head.Seq)
	w.mu.Lock()
	defer w.mu.Unlock()
	workerID := w.info.ID
	w.partitionWorkers, p.hasDeparted = append(w.partitionWorkers, p), w.info.Draining
	go func() {
		isAssigned := func(e *logentry.Entry) bool {
			return slices.ContainsFunc(e.Frames, func(f logentry.Frame) bool { return slices.Contains(f.WorkerIDs, workerID) })
		}
		w.reportFailure(log.Follow(w.ctx, head, isAssigned, func(e *logentry.Entry) error { return p.dispatchJobs(e, workerID, w.handleJob) }))
	}()
	go w.runHeartbeatLoop(p)
	return p, nil
}

func (w *Worker) joinNewPartitions() {
	for nextPartition := 1; ; {
		for ; int64(nextPartition) < w.partitionCount.Load(); nextPartition++ {
			if _, err := w.joinPartition(nextPartition); err != nil {
				w.reportFailure(err)
				return
			}
		}
		select {
		case <-w.partitionAdded:
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *Worker) reportFailure(err error) {
	select {
	case w.fatalErrors <- err:
	default:
	}
}

// Failed returns a channel that receives the error that stopped the worker from reading a log.
func (w *Worker) Failed() <-chan error { return w.fatalErrors }

func (w *Worker) sendHeartbeat(ctx context.Context, p *partitionWorker) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hasDeparted {
		return nil
	}
	w.mu.Lock()
	info := w.info
	w.mu.Unlock()
	response, err := p.sender.SendAndWait(ctx, &events.Command{System: &events.System{Worker: &info}})
	if err == nil && response.PartitionLayout != nil && int64(response.PartitionLayout.PartitionCount) > w.partitionCount.Load() {
		w.partitionCount.Store(int64(response.PartitionLayout.PartitionCount))
		wake.Signal(w.partitionAdded)
	}
	return err
}

func (w *Worker) runHeartbeatLoop(p *partitionWorker) {
	ticker := time.NewTicker(HeartbeatInterval)
	defer ticker.Stop()
	for {
		attemptCtx, cancel := context.WithTimeout(w.ctx, HeartbeatInterval)
		_ = w.sendHeartbeat(attemptCtx, p) // the next heartbeat retries
		cancel()
		select {
		case <-ticker.C:
		case <-w.ctx.Done():
			return
		}
	}
}

// updateInfo applies update to w.info, and then calls action concurrently for every joined partition.
func (w *Worker) updateInfo(update func(*events.Worker), action func(partition int, p *partitionWorker) error) error {
	w.mu.Lock()
	update(&w.info)
	partitionWorkers := w.partitionWorkers
	w.mu.Unlock()
	errs := make([]error, len(partitionWorkers))
	var group sync.WaitGroup
	for partition, p := range partitionWorkers {
		group.Go(func() { errs[partition] = action(partition, p) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// SetUpstreams replaces the upstreams for which the worker accepts jobs. unreachable lists those whose servers do not respond.
func (w *Worker) SetUpstreams(ctx context.Context, upstreams []string, unreachable ...string) error {
	return w.updateInfo(func(info *events.Worker) { info.Upstreams, info.UnreachableUpstreams = upstreams, unreachable }, func(partition int, p *partitionWorker) error {
		if partition == 0 {
			return w.sendHeartbeat(ctx, p)
		}
		attemptCtx, cancel := context.WithTimeout(ctx, HeartbeatInterval)
		defer cancel()
		_ = w.sendHeartbeat(attemptCtx, p) // a partition without a leader gets the change with a later heartbeat
		return nil
	})
}

func markDraining(info *events.Worker) { info.Draining = true }

// StopAccepting makes every partition stop assigning jobs to the worker.
func (w *Worker) StopAccepting(ctx context.Context) error {
	return w.updateInfo(markDraining, func(_ int, p *partitionWorker) error { return w.sendHeartbeat(ctx, p) })
}

// Drain stops accepting jobs, waits until every job's final report is recorded, and deregisters the worker. If ctx is done first,
// Drain may be called again.
func (w *Worker) Drain(ctx context.Context) error {
	return w.updateInfo(markDraining, func(_ int, p *partitionWorker) error {
		if err := w.sendHeartbeat(ctx, p); err != nil {
			return err
		}
		for lastSeq := p.sender.LastSeq(); p.processedSeq.Load() < lastSeq || p.openJobCount.Load() > 0; {
			if !events.Sleep(ctx, 2*time.Millisecond) {
				return fmt.Errorf("drain the worker: %d jobs are still in flight (expected 0), and the processed sequence is %d (expected at least %d): %w",
					p.openJobCount.Load(), p.processedSeq.Load(), lastSeq, ctx.Err())
			}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.hasDeparted = true
		_, err := p.sender.SendAndWait(ctx, &events.Command{System: &events.System{DepartedWorkerID: w.info.ID}})
		return err
	})
}
