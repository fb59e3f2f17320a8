package ingress

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"writ/events"
)

// ConvertError returns the refusal that a caller gets for err. If err is not a refusal, isInternal
// is true and the code is events.NoAnswer: the request may have been recorded.
func ConvertError(err error) (refusal *events.Refusal, isInternal bool) {
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		return refusal, false
	}
	return &events.Refusal{Code: events.NoAnswer, Detail: "writ could not complete the request, and may have recorded it: " + err.Error()}, true
}

// SetRetryAfter sets the Retry-After header to refusal's delay, rounded up to seconds. It does nothing if refusal has no delay.
func SetRetryAfter(header http.Header, refusal *events.Refusal) {
	if refusal.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa((refusal.RetryAfter+999)/1000))
	}
}

func newInvalidRequest(format string, args ...any) error {
	return &events.Refusal{Code: events.InvalidRequest, Detail: fmt.Sprintf(format, args...)}
}
