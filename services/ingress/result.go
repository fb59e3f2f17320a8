package ingress

import (
	"context"
	"errors"

	"writ/bus/inflight"
	"writ/events"
)

const erasedResultDetail = "the operation's result has been erased"

// DeferredResult is a payload that is decrypted only immediately before it is used.
type DeferredResult struct {
	// Size is the payload's length in bytes, or zero if it is unknown.
	Size int
	Open func() ([]byte, error)
}

// openOrDeferResult returns the result of view's operation. sealed is that result, or zero if it must be read from the log.
// A result that is large or cannot be read now is deferred to LoadResult, so that the state is always reported.
func (s *Service) openOrDeferResult(view *OperationView, sealed events.Sealed) ([]byte, error) {
	var err error
	if sealed.IsZero() {
		sealed, err = s.readSealedResult(s.ctx, view.Op)
	}
	if err == nil && sealed.Size > inflight.MaxUnreservedBytes {
		view.Deferred = s.deferResult(sealed)
		return nil, nil
	}
	var payload []byte
	if err == nil {
		payload, err = s.Vault.Open(sealed)
	}
	if err != nil && !errors.Is(err, events.ErrErased) {
		view.Deferred = deferError(err)
		return nil, nil
	}
	return payload, err
}

func (s *Service) deferResult(sealed events.Sealed) *DeferredResult {
	return &DeferredResult{Size: sealed.Size, Open: func() ([]byte, error) { return s.Vault.Open(sealed) }}
}

func deferError(err error) *DeferredResult {
	return &DeferredResult{Open: func() ([]byte, error) { return nil, err }}
}

// LoadResult opens view's deferred result, if it has one, waiting for memory until ctx is done. The caller must release the
// reservation once it has used the result. After an error, view still has the operation's state, and reports the result as withheld.
func (s *Service) LoadResult(ctx context.Context, principal *events.Principal, view *OperationView) (*inflight.Reservation, error) {
	if view == nil || view.Deferred == nil {
		return nil, nil
	}
	deferred := view.Deferred
	view.Deferred = nil
	var payload []byte
	reservation, err := s.MemoryBudget.Acquire(ctx, inflight.Response, inflight.NewOwner(principal), deferred.Size)
	if err == nil {
		payload, err = deferred.Open()
	}
	switch {
	case err == nil:
		view.Result, view.Error = splitPayload(view.Op, payload)
	case errors.Is(err, events.ErrErased):
		if view.Reason != events.AlreadyDone {
			view.Reason, view.Detail = events.Erased, erasedResultDetail
			setAdvice(view)
		}
	default:
		reservation.Release()
		if view.ConfirmDelivery = false; view.Reason != events.AlreadyDone {
			view.Reason, view.Detail = events.ResultWithheld, "writ could not read the recorded result"
			if errors.Is(err, events.ErrArchiveUnavailable) {
				view.Detail += ": " + events.ErrArchiveUnavailable.Error()
			}
			view.Next = "Do not make the call again. Ask for this operation's outcome again later."
		}
		return nil, err
	}
	return reservation, nil
}

// splitPayload returns op's payload as rpcError if the upstream responded with a JSON-RPC error, and otherwise as result.
func splitPayload(op *events.Op, payload []byte) (result, rpcError []byte) {
	if op.GetDetails().IsRPCError {
		return nil, payload
	}
	return payload, nil
}

// readSealedResult reads op's sealed result from the log. It returns the zero Sealed if op has none.
func (s *Service) readSealedResult(ctx context.Context, op *events.Op) (events.Sealed, error) {
	if op.ResultRef == 0 {
		return events.Sealed{}, nil
	}
	record, err := s.Policy.ReadRecord(ctx, op.Tenant, op.ResultRef)
	if err != nil {
		return events.Sealed{}, err
	}
	return op.ExtractResult(record), nil
}

// readResult reads and opens op's result. It returns nil if op has none.
func (s *Service) readResult(ctx context.Context, op *events.Op) ([]byte, error) {
	sealed, err := s.readSealedResult(ctx, op)
	if err != nil {
		return nil, err
	}
	return s.Vault.Open(sealed)
}

// readReportPayload reads and opens the payload of op's report at ref. It returns nil if ref is 0.
func (s *Service) readReportPayload(ctx context.Context, op *events.Op, ref events.Ref) ([]byte, error) {
	if ref == 0 {
		return nil, nil
	}
	record, err := s.Policy.ReadRecord(ctx, op.Tenant, ref)
	if err != nil {
		return nil, err
	}
	return s.Vault.Open(record.Command.Report.Result)
}
