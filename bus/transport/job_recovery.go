package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"writ/events"
)

// jobLocatorFormat has a job's partition, work ID and operation ID.
const jobLocatorFormat = "%d:%d:%s"

// ErrJobNotFound means that the log does not have the job, because it was restored from an earlier backup.
var ErrJobNotFound = errors.New("the log has no such job")

// FormatLocator returns the string from which RecoverJob reconstructs j.
func (j *Job) FormatLocator() string {
	return fmt.Sprintf(jobLocatorFormat, j.partition.number, j.ID, j.OpID)
}

// RecoverJob reads the job that locator identifies from the log, whichever worker it was assigned to, so that w can report its outcome.
// The job must not be executed again.
func (w *Worker) RecoverJob(ctx context.Context, locator string) (*Job, error) {
	var partition int
	var workID events.Ref
	var opID string
	if _, err := fmt.Sscanf(locator, jobLocatorFormat, &partition, &workID, &opID); err != nil {
		return nil, fmt.Errorf("parse the job locator %q: %w", locator, err)
	}
	w.mu.Lock()
	partitionWorkers := w.partitionWorkers
	w.mu.Unlock()
	if partition < 0 || partition >= len(partitionWorkers) {
		return nil, fmt.Errorf("the executor has not joined partition %d: expected a partition from 0 to %d", partition, len(partitionWorkers)-1)
	}
	record, err := partitionWorkers[partition].records.Get(ctx, workID)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(record.Events, func(e events.Event) bool { return e.Work != nil && e.OpID == opID })
	if i < 0 {
		return nil, fmt.Errorf("%w: record %s of partition %d has no work for operation %s", ErrJobNotFound, workID, partition, opID)
	}
	job := &Job{OpID: opID, Work: *record.Events[i].Work, Record: record, partition: partitionWorkers[partition], isRecovered: true}
	job.ID = workID
	return job, nil
}

// NotifyRecorded returns a channel that is closed once the job's final report is recorded. Call it at most once, before that report.
func (j *Job) NotifyRecorded() <-chan struct{} {
	j.recordedSignal = make(chan struct{})
	return j.recordedSignal
}
