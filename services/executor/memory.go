package executor

import (
	"context"
	"errors"
	"time"

	"writ/bus/inflight"
)

// argumentsCheckTimeout is the time before a job's start deadline that is reserved for opening and checking large arguments.
const argumentsCheckTimeout = 2 * time.Second

var errNoMemory = errors.New("the executor could not reserve memory for the arguments before the start deadline")

// reserveArguments reserves memory for the call's arguments, or returns errNoMemory.
func (r *jobRun) reserveArguments() (err error) {
	if r.call.Args.Size <= inflight.MaxUnreservedBytes {
		return nil
	}
	ctx, cancel := context.WithDeadline(r.callsCtx, r.job.StartDeadline.Time().Add(-argumentsCheckTimeout))
	defer cancel()
	if r.argumentsMemory, err = r.budget.Acquire(ctx, inflight.Arguments, inflight.NewOwner(r.principal), r.call.Args.Size); err != nil {
		return errNoMemory
	}
	r.restartTimeout()
	return nil
}

// LoadResult implements upstream.ResultLoader. The server has responded, so only a shutdown cancels the wait.
func (r *jobRun) LoadResult(spool *inflight.Spool) (result []byte, err error) {
	r.ReleaseResult()
	r.hasResult.Store(true)
	if result, r.resultMemory, err = spool.Load(r.callsCtx, inflight.Result, inflight.NewOwner(r.principal)); err != nil {
		r.Logger.Error("load a spooled result", "operation", r.job.OpID, "error", err)
	}
	return result, err
}

// ReleaseResult implements upstream.ResultLoader.
func (r *jobRun) ReleaseResult() {
	if r.hasResult.Load() {
		r.hasResult.Store(false)
		r.resultMemory.Release()
	}
}

// releaseMemory releases the job's memory reservations.
func (r *jobRun) releaseMemory() {
	r.argumentsMemory.Release()
	r.resultMemory.Release()
}
