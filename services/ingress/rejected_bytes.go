package ingress

import (
	"time"

	"writ/bus/vault"
	"writ/events"
	"writ/services/decide"
	"writ/services/ratelimit"
)

// A large payload is stored before its call is decided. Without a limit on the bytes that each
// subject stores for refused, shed and replayed calls, such calls could fill the disk.

// rejectedBytesBurst is the capacity of a subject's bucket, in bytes.
const rejectedBytesBurst = 64 << 20

// computeRejectedBytesQuota returns the quota under the cached catalog. ok is false if none is cached yet.
func (s *Service) computeRejectedBytesQuota() (quota ratelimit.Quota, ok bool) {
	tools := s.Policy.CachedCatalog()
	if tools == nil {
		return ratelimit.Quota{}, false
	}
	return ratelimit.Quota{PerSecond: decide.ResolveLimits(tools.Policy).MaxRefusalsPerSecond * decide.BytesPerRefusal, Burst: rejectedBytesBurst}, true
}

// chargeRejectedBytes charges principal's subject for payload, if that is in the payload store.
func (s *Service) chargeRejectedBytes(principal *events.Principal, payload events.Sealed) {
	if payload.BlobHash == "" {
		return
	}
	if quota, ok := s.computeRejectedBytesQuota(); ok {
		s.rejectedBytes.Charge(time.Now(), principal, quota, payload.Size)
	}
}

// checkRejectedBytes returns a refusal while the bucket of principal's subject is overdrawn.
func (s *Service) checkRejectedBytes(principal *events.Principal) error {
	quota, ok := s.computeRejectedBytesQuota()
	if !ok {
		return nil
	}
	balance := s.rejectedBytes.CountTokens(time.Now(), principal, quota)
	if balance >= 0 {
		return nil
	}
	return &events.Refusal{
		Code: events.Overloaded, Detail: "too many of the subject's large requests have been refused or repeated; small requests are still accepted",
		RetryAfter: 1 + int(-1000*balance/float64(quota.PerSecond)),
	}
}

// SealRateLimited is SealText for a caller's text that may be large, and is stored before the
// leader has accepted it. The stored bytes count against the subject's limit on rejected bytes.
func (s *Service) SealRateLimited(principal *events.Principal, opID string, text []byte) (events.Sealed, error) {
	if len(text) > s.Vault.InlineLimit() {
		if err := s.checkRejectedBytes(principal); err != nil {
			return events.Sealed{}, err
		}
	}
	sealed, err := s.SealText(principal, opID, text)
	s.chargeRejectedBytes(principal, sealed)
	return sealed, err
}

// isAcceptedCall reports whether response shows that the call created the operation opID, and so uses its payloads.
func isAcceptedCall(response *events.Response, opID string) bool {
	return response != nil && response.Op != nil && response.Op.ID == opID && response.Op.State != events.NotStarted
}

// mayStorePayload reports whether preparing r may write to the payload store, which blocks on the disk.
func (r *Request) mayStorePayload() bool {
	const memberOverheadBytes = 16 // quotes, punctuation and the name of a trace context member
	metaBytes := 2*(len(r.Tracestate)+len(r.Baggage)) + 2*memberOverheadBytes
	for _, member := range r.Meta {
		metaBytes += len(member.Name) + len(member.Value) + memberOverheadBytes
	}
	return max(len(r.Args), metaBytes, len(r.Justification), len(r.EditMessage)) > vault.MaxInlinePayload || r.Plan != nil
}
