package inflight

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"writ/events"
)

func TestReadBodyAppliesLimitAndBudget(t *testing.T) {
	const maxBytes = 1 << 20
	isTooLarge := func(err error) bool { _, ok := errors.AsType[*http.MaxBytesError](err); return ok }
	isOverloaded := func(err error) bool {
		refusal, ok := errors.AsType[*events.Refusal](err)
		return ok && refusal.Code == events.Overloaded
	}
	isNil := func(err error) bool { return err == nil }
	for _, tc := range []struct {
		name                               string
		size                               int
		isChunked, isStageFull, isDiskFull bool
		wantReservation                    bool
		isExpectedError                    func(error) bool
	}{
		{name: "small body", size: MaxUnreservedBytes, isStageFull: true, isExpectedError: isNil},
		{name: "small chunked body", size: 10, isChunked: true, isExpectedError: isNil},
		{name: "large body", size: maxBytes, wantReservation: true, isExpectedError: isNil},
		{name: "declared length over the limit", size: maxBytes + 1, isExpectedError: isTooLarge},
		{name: "chunked body over the limit", size: maxBytes + 1, isChunked: true, isExpectedError: isTooLarge},
		{name: "request stage full", size: maxBytes, isStageFull: true, isExpectedError: isOverloaded},
		{name: "disk full", size: maxBytes, isDiskFull: true, isExpectedError: isOverloaded},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				budget := New(Options{Bytes: 2 << 20, Dir: t.TempDir(), HasDiskSpace: func() bool { return !tc.isDiskFull }})
				var otherReservation *Reservation
				if tc.isStageFull {
					otherReservation, _ = budget.TryAcquire(Request, eve, maxBytes)
				}
				want := bytes.Repeat([]byte("x"), tc.size)
				request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", bytes.NewReader(want))
				if tc.isChunked {
					request.ContentLength = -1
				}
				got, reservation, err := budget.ReadBody(httptest.NewRecorder(), request, ann, maxBytes)
				if !tc.isExpectedError(err) || err == nil && !bytes.Equal(got, want) || (reservation != nil) != tc.wantReservation {
					t.Errorf("got %d of %d bytes, reservation %v and error %v; want reservation %v", len(got), len(want), reservation != nil, err, tc.wantReservation)
				}
				reservation.Release()
				otherReservation.Release()
				if reservedBytes := budget.SumReservedBytes() + budget.backlog.usedBytes; reservedBytes != 0 {
					t.Errorf("got %d reserved bytes after Release, want 0", reservedBytes)
				}
			})
		})
	}
}
