package notify

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"writ/bus/retry"
	"writ/events"
	"writ/events/auditapi"
	"writ/services/config"
)

const (
	// maxSIEMBatchSize is the number of audit records after which a batch ends.
	maxSIEMBatchSize     = 256
	maxSIEMResponseBytes = 64 << 10
)

// siemFormat is a wire format for audit records.
type siemFormat struct {
	contentType string
	encodeBatch func([]siemEvent) ([]byte, error)
	// describeRejection describes the records that a successful response reports as dropped. It may be nil.
	describeRejection func(response []byte) string
}

var siemFormats = map[string]*siemFormat{
	config.SIEMFormatOCSF: {"application/x-ndjson", encodeOCSF, nil},
	config.SIEMFormatOTLP: {"application/x-protobuf", encodeOTLP, describeOTLPRejection},
}

// siemEvent is an audit record without any sealed content, with an ID that is the same in every delivery.
type siemEvent struct {
	id string
	*auditapi.Record
}

// buildSIEMEvents converts records, which must include every audit record of each decision among them. An ID has the decision's
// time, because a restore reuses record IDs.
func buildSIEMEvents(records []auditapi.Record) []siemEvent {
	batch, index := make([]siemEvent, len(records)), 0
	for i := range records {
		r := &records[i]
		if index++; i == 0 || r.RecordID != records[i-1].RecordID {
			index = 0
		}
		r.Run = "" // The name is sealed in the log, and is erased with its subject.
		batch[i] = siemEvent{fmt.Sprintf("%s.%d@%d", r.RecordID, index, r.Time), r}
	}
	return batch
}

// siemReader may read the records of all tenants.
var siemReader = &events.Principal{Tenant: events.DefaultTenant, Subject: "siem", IsUser: true, Roles: []string{events.RoleOperator}}

// siemSender sends the log to one SIEM, one batch at a time. It saves its cursor after the SIEM has accepted a batch.
type siemSender struct {
	config.SIEM
	index     int
	opts      *SIEMOptions
	lastError atomic.Pointer[string]
}

// siemProgress is the delivery state of one run of a siemSender.
type siemProgress struct {
	// cursor is empty at the start of the log.
	cursor    string
	isLoaded  bool
	savedAt   time.Time
	batchSize int
	// retryAfter is the delay that the last response requested.
	retryAfter time.Duration
}

// formatSIEMCursorKey omits the headers from the key, so that a rotated credential continues at the same record.
func formatSIEMCursorKey(endpoint config.SIEM) string {
	return fmt.Sprintf("siem-%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", endpoint.URL, endpoint.Format, endpoint.Tenant)))
}

// start sends records in the background. stop returns once it has ended.
func (s *siemSender) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.sendUntilDone(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

func (s *siemSender) sendUntilDone(ctx context.Context) {
	defer s.lastError.Store(nil)
	progress := &siemProgress{batchSize: maxSIEMBatchSize}
	backoff := retry.Policy{InitialDelay: min(s.opts.PollInterval, maxRetryDelay), MaxDelay: maxRetryDelay}.NewBackoff()
	for ctx.Err() == nil {
		progress.retryAfter = 0
		if err := s.sendBatch(ctx, progress); err == nil {
			s.lastError.Store(nil)
			backoff.Reset()
		} else if ctx.Err() == nil {
			s.lastError.Store(new(err.Error()))
			s.opts.Logger.Warn("sending audit records failed and will be retried", "siem", s.index, "error", err)
			events.Sleep(ctx, max(backoff.NextDelay(), progress.retryAfter))
		}
	}
}

func (s *siemSender) loadCursor(ctx context.Context) (string, error) {
	cursor, err := s.opts.Cursors.Get(ctx, formatSIEMCursorKey(s.SIEM))
	return string(cursor), err
}

// readPage returns the records after query's cursor. If a restore has invalidated the cursor, it starts at the beginning of the log.
func (s *siemSender) readPage(ctx context.Context, query auditapi.Query) (*auditapi.Page, error) {
	query.Tenant = s.Tenant
	page, err := s.opts.Audit.Search(ctx, siemReader, query)
	if refusal, isRefusal := errors.AsType[*events.Refusal](err); isRefusal && refusal.Code == events.InvalidRequest {
		query.Cursor = ""
		return s.opts.Audit.Search(ctx, siemReader, query)
	}
	return page, err
}

// sendBatch waits for the next records, delivers them, and then advances progress.
func (s *siemSender) sendBatch(ctx context.Context, progress *siemProgress) (err error) {
	if !progress.isLoaded {
		if progress.cursor, err = s.loadCursor(ctx); err != nil {
			return err
		}
		progress.isLoaded = true
	}
	page, err := s.readPage(ctx, auditapi.Query{Cursor: progress.cursor, Limit: progress.batchSize, Wait: true})
	if err == nil && len(page.Records) > 0 {
		err = s.postRecords(ctx, page.Records, progress)
	}
	if err != nil {
		return err
	}
	if progress.cursor = page.NextCursor; len(page.Records) > 0 || time.Since(progress.savedAt) > cursorSaveInterval {
		progress.savedAt = time.Time{}
		if err = s.opts.Cursors.Put(ctx, formatSIEMCursorKey(s.SIEM), []byte(progress.cursor), cursorTTL); err == nil {
			progress.savedAt = time.Now()
		}
	}
	return err
}

// postRecords returns nil once the SIEM has accepted records. It halves the batch size if the request is too large.
func (s *siemSender) postRecords(ctx context.Context, records []auditapi.Record, progress *siemProgress) error {
	format := siemFormats[s.Format]
	body, err := format.encodeBatch(buildSIEMEvents(records))
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, bytes.NewReader(body))
	if err != nil {
		return errors.Unwrap(err)
	}
	request.Header.Set("Content-Type", format.contentType)
	for name, value := range s.Headers {
		request.Header.Set(name, value)
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return errors.Unwrap(err) // Omit the URL, which may contain a credential.
	}
	defer func() { _ = response.Body.Close() }()
	responseBody, _ := io.ReadAll(io.LimitReader(response.Body, maxSIEMResponseBytes)) // The status decides the delivery.
	if response.StatusCode/100 != 2 {
		if response.StatusCode == http.StatusRequestEntityTooLarge {
			progress.batchSize = max(min(progress.batchSize, len(records))/2, 1)
		}
		progress.retryAfter = parseRetryAfter(response.Header.Get("Retry-After"), time.Now())
		return fmt.Errorf("the endpoint returned status %d for %d records in %d bytes, expected 2xx", response.StatusCode, len(records), len(body))
	}
	if format.describeRejection != nil {
		if rejection := format.describeRejection(responseBody); rejection != "" {
			s.opts.Logger.Error("a SIEM accepted a batch only in part", "siem", s.index, "from", records[0].RecordID, "to", records[len(records)-1].RecordID, "detail", rejection)
		}
	}
	return nil
}

// measureLag returns the age of the first record after the stored cursor, or zero if there is none.
func (s *siemSender) measureLag(ctx context.Context) (time.Duration, error) {
	cursor, err := s.loadCursor(ctx)
	if err != nil {
		return 0, err
	}
	page, err := s.readPage(ctx, auditapi.Query{Cursor: cursor, Limit: 1})
	if err != nil || len(page.Records) == 0 {
		return 0, err
	}
	return max(events.Now().Sub(page.Records[0].Time), time.Microsecond), nil
}
