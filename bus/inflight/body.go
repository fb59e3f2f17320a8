package inflight

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

const (
	// ReadTimeout is how long a client may take to send a small request, and each further 64 KiB of a large one.
	// It must be the http.Server's ReadTimeout.
	ReadTimeout = 10 * time.Second
	// WriteTimeout is how long a client may take to read a large response.
	WriteTimeout = time.Minute
	// requestTimeout is how long a large request waits for the Request stage before it is refused.
	requestTimeout = 20 * time.Second
)

// ReadBody returns the body of r, which may have up to maxBytes bytes. The caller must release the reservation once it no longer
// references the body. The error is an *events.Refusal if the budget cannot accept the body now, and an *http.MaxBytesError if the
// body exceeds maxBytes.
func (b *Budget) ReadBody(w http.ResponseWriter, r *http.Request, owner Owner, maxBytes int64) ([]byte, *Reservation, error) {
	if r.ContentLength > maxBytes {
		return nil, nil, &http.MaxBytesError{Limit: maxBytes}
	}
	if 0 <= r.ContentLength && r.ContentLength <= MaxUnreservedBytes {
		body := make([]byte, r.ContentLength)
		_, err := io.ReadFull(r.Body, body)
		return body, nil, err
	}
	spool := &Spool{budget: b, owner: owner}
	var backlog []*Reservation
	discard := func() {
		spool.Close()
		for _, part := range backlog {
			part.Release()
		}
		backlog = nil
	}
	defer discard()

	// Bytes are charged only as they arrive. A refused body is still read to EOF, or the client would not receive the refusal.
	controller, reader := http.NewResponseController(w), http.MaxBytesReader(w, r.Body, maxBytes)
	part, size, isRefused := make([]byte, 16<<10), 0, false
	for nextDeadlineOffset, isEOF := 0, false; !isEOF; {
		if size >= nextDeadlineOffset {
			_ = controller.SetReadDeadline(time.Now().Add(ReadTimeout)) // fails only on a closed connection
			nextDeadlineOffset = size + chunkSize
		}
		n, err := reader.Read(part)
		if isEOF = errors.Is(err, io.EOF); err != nil && !isEOF {
			return nil, nil, err
		}
		if size += n; !isRefused && size > MaxUnreservedBytes+len(backlog)*chunkSize {
			backlog = append(backlog, b.backlog.tryAcquire(owner, chunkSize))
			isRefused = backlog[len(backlog)-1] == nil
		}
		if !isRefused {
			_, err = spool.Write(part[:n])
			isRefused = err != nil
		}
		if isRefused {
			discard()
		}
	}
	_ = controller.SetReadDeadline(time.Time{}) // otherwise the deadline would cancel the request while its tool runs
	if !isRefused {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		if body, reservation, err := spool.Load(ctx, Request, owner); err == nil {
			return body, reservation, nil
		}
	}
	if b.onBodyRefused != nil {
		b.onBodyRefused(owner)
	}
	return nil, nil, NewOverloadedError(size)
}
