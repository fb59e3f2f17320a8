package transport

import (
	"context"
	"slices"
	"time"

	"writ/events"
	"writ/events/logentry"
)

// Job is one unit of work that the log has assigned to a worker.
type Job struct {
	OpID string
	events.Work
	// Record is the record that assigned the job.
	Record    *events.Record
	partition *partitionWorker
	// isRecovered is set if the job is from RecoverJob, and so does not count as open.
	isRecovered bool
	// recordedSignal is the channel of NotifyRecorded, or nil.
	recordedSignal chan struct{}
}

// dispatchJobs calls handleJob for each job that entry assigns to workerID.
func (p *partitionWorker) dispatchJobs(entry *logentry.Entry, workerID string, handleJob func(*Job)) error {
	p.sender.ObserveSeq(entry.Head.Seq)
	for i, frame := range entry.Frames {
		if !slices.Contains(frame.WorkerIDs, workerID) {
			continue
		}
		record, err := frame.DecodeRecord()
		if err != nil {
			return err
		}
		for _, e := range record.Events {
			if e.Work == nil || e.Work.WorkerID != workerID {
				continue
			}
			job := &Job{OpID: e.OpID, Work: *e.Work, Record: record, partition: p}
			job.ID = events.NewRef(entry.Head.Seq, i)
			if job.Job != events.JobInput && job.Job != events.JobCancel {
				p.openJobCount.Add(1)
			}
			handleJob(job)
		}
	}
	p.processedSeq.Store(entry.Head.Seq)
	return nil
}

// ReadRequest returns the command that created the job's operation.
func (j *Job) ReadRequest(ctx context.Context) (*events.Command, error) {
	if j.CallRef == 0 {
		return &j.Record.Command, nil
	}
	return j.ReadCommand(ctx, j.CallRef)
}

// ReadCommand returns the command of the earlier record at ref.
func (j *Job) ReadCommand(ctx context.Context, ref events.Ref) (*events.Command, error) {
	record, err := j.partition.records.Get(ctx, ref)
	if err != nil {
		return nil, err
	}
	return &record.Command, nil
}

// Report resends r in the background until it is recorded. Any outcome except NeedsInput and ResultPending completes the job.
func (j *Job) Report(r events.Report) {
	r.OpID, r.WorkID = j.OpID, j.ID
	p, isFinal := j.partition, r.Outcome != events.NeedsInput && r.Outcome != events.ResultPending
	p.sender.Send(&events.Command{Report: &r}, time.Time{}, func(_ *events.Response, err error) {
		if isFinal && err == nil && j.recordedSignal != nil {
			close(j.recordedSignal)
		}
		if isFinal && !j.isRecovered {
			p.openJobCount.Add(-1)
		}
	})
}
