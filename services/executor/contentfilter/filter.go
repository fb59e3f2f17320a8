// Package contentfilter checks the data that passes between an upstream and its callers. It redacts or withholds results, errors
// and progress messages, and applies the egress policy to URLs in arguments and to outgoing connections. Content with no findings
// passes byte for byte. Every change is marked in the content itself.
package contentfilter

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"writ/services/config"
)

// Filter is the content filter of one upstream. It is safe for concurrent use.
type Filter struct {
	cfg config.Results // with defaults filled in
	// limitsRowsInText extends cfg.MaxRows to strings that contain JSON.
	limitsRowsInText bool
	credentials      []string // every encoding of the upstream's configured credentials
	// ambiguousCredentials are the credentials that could be ordinary words or numbers. See findAssignedCredentials.
	ambiguousCredentials []string
	// addedCredentials are those of AddEnvironment, whose calls addedMu serializes.
	addedCredentials atomic.Pointer[[]string]
	addedMu          sync.Mutex
	// accountTokens is nil until the first call of AddTokens.
	accountTokens     atomic.Pointer[tokenIndex]
	personalDataRules []personalDataRule
	egress            *egressPolicy
}

// Input is an unfiltered result from an upstream.
type Input struct {
	Method string
	Result []byte
	// ValidateOutput checks the result's structured content against the tool's output schema. structuredContent is empty if the
	// result has none.
	ValidateOutput func(structuredContent []byte) error
	// Credential is the credential that writ sent with this call.
	Credential string
	// IsLookup marks a result that writ evaluates itself and no model reads. Its personal data, which may identify an owner, is
	// not redacted, and it gets no evidence wrapper or notice.
	IsLookup bool
}

// Output is a filtered result.
type Output struct {
	// Result is nil if the result is withheld. It aliases Input.Result if nothing changed.
	Result []byte
	// WithheldReason is set if the result is withheld. It never quotes the upstream.
	WithheldReason string
	// Notes describe the changes to the result. They never quote the upstream.
	Notes []string
}

// New validates cfg and returns a Filter that redacts each of secrets. It ignores values that look like plain settings, such as
// "warn" or a path.
func New(cfg config.Results, secrets []string) (*Filter, error) {
	f, err := newFilter(cfg)
	if err != nil {
		return nil, err
	}
	for _, v := range secrets {
		f.addCredentials(extractSecrets("", v))
	}
	return f, nil
}

// NewForUpstream returns the Filter of a configured upstream. It redacts extraSecrets and the credentials in u, which it
// distinguishes from settings by name as well as by value. It allows connections to the host of u.URL.
func NewForUpstream(u config.Upstream, extraSecrets ...string) (*Filter, error) {
	f, err := newFilter(u.Results)
	if err != nil {
		return nil, err
	}
	f.addCredentials(extractUpstreamSecrets(u))
	f.credentials = append(f.credentials, extraSecrets...)
	f.egress.exemptUpstream(u.URL)
	return f, nil
}

func newFilter(cfg config.Results) (*Filter, error) {
	f := &Filter{limitsRowsInText: cfg.MaxRows > 0}
	archives := &cfg.Archives
	if minLimit := min(cfg.MaxBytes, cfg.MaxRows, cfg.MaxDepth, archives.MaxBytes, archives.MaxEntries, archives.MaxDepth); minLimit < 0 {
		return nil, fmt.Errorf("results: max_bytes, max_rows, max_depth and the limits under archives must not be negative, got %d", minLimit)
	}
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, 16<<20)
	cfg.MaxRows = cmp.Or(cfg.MaxRows, 100_000)
	cfg.MaxDepth = cmp.Or(cfg.MaxDepth, 128)
	archives.MaxBytes = cmp.Or(archives.MaxBytes, 64<<20)
	archives.MaxEntries = cmp.Or(archives.MaxEntries, 10_000)
	archives.MaxDepth = cmp.Or(archives.MaxDepth, 3)
	if len(cfg.MediaTypes) == 0 {
		cfg.MediaTypes = defaultMediaTypes
	}
	f.cfg = cfg
	var egressErr, personalDataErr error
	f.egress, egressErr = newEgressPolicy(cfg.URLs)
	f.personalDataRules, personalDataErr = compilePersonalDataRules(cfg.PersonalData)
	return f, errors.Join(egressErr, personalDataErr, checkMediaTypes(cfg.MediaTypes))
}

// MaxBytes returns the maximum size of a result. A transport must stop reading beyond it.
func (f *Filter) MaxBytes() int { return f.cfg.MaxBytes }

// FilterResult redacts or withholds one result. A released result conforms to the tool's output schema, has no _meta key with the
// prefix "writ/", and has a marker wherever text was redacted.
func (f *Filter) FilterResult(ctx context.Context, in Input) Output {
	if len(in.Result) > f.cfg.MaxBytes {
		return Output{WithheldReason: fmt.Sprintf("the result is larger than %d bytes (results.max_bytes); request less data", f.cfg.MaxBytes)}
	}
	w := f.newWalker(in.Result, in.Credential)
	defer w.releaseToPool()
	w.isLookup = in.IsLookup
	w.wrapsEvidence = f.cfg.Evidence && !in.IsLookup && (in.Method == "tools/call" || in.Method == "resources/read")
	err := w.walkDocument(inResult)
	if err == nil {
		err = w.checkOutput(in.ValidateOutput)
	}
	if err == nil && f.cfg.Clamd != "" {
		err = scanForMalware(ctx, f.cfg.Clamd, append(w.scanInputs, in.Result))
	}
	if err != nil {
		return Output{WithheldReason: describeError(err)}
	}
	notes := w.describeEdits()
	if len(notes) > 0 && in.Method == "tools/call" && !in.IsLookup {
		w.addNotice(notes)
	}
	if w.hasForgedMeta {
		notes = append(notes, "removed _meta keys that only writ may set")
	}
	return Output{Result: w.applyEdits(span{0, len(w.src)}), Notes: notes}
}

// maxMessageBytes limits an error, progress or log message, and maxMessageStringBytes each string in one.
const (
	maxMessageBytes       = 1 << 20
	maxMessageStringBytes = 16 << 10
)

// FilterMessage redacts the JSON of an error, or of a progress or log message. It always returns valid JSON, and an object if raw
// is one. If the content must be withheld, the returned message states the reason.
func (f *Filter) FilterMessage(raw []byte, callCredentials ...string) []byte {
	return f.filterMessage(raw, maxMessageBytes, maxMessageStringBytes, callCredentials)
}

// FilterInputRequests is FilterMessage for a server's input requests. Like a result, they are limited only by results.max_bytes,
// because a sampling prompt that is cut has another meaning.
func (f *Filter) FilterInputRequests(raw []byte) []byte {
	return f.filterMessage(raw, f.cfg.MaxBytes, f.cfg.MaxBytes, nil)
}

func (f *Filter) filterMessage(raw []byte, maxBytes, maxStringBytes int, callCredentials []string) []byte {
	if len(raw) == 0 {
		return raw
	}
	if len(raw) > maxBytes {
		return buildWithheldMessage(raw, fmt.Sprintf("the message is larger than %d bytes", maxBytes))
	}
	w := f.newWalker(raw, callCredentials...)
	defer w.releaseToPool()
	w.maxStringBytes = maxStringBytes
	if err := w.walkDocument(inProtocol); err != nil {
		return buildWithheldMessage(raw, describeError(err))
	}
	return w.applyEdits(span{0, len(raw)})
}

// buildWithheldMessage returns a replacement for raw that states reason. It preserves only the numeric members code, progress and
// total.
func buildWithheldMessage(raw []byte, reason string) []byte {
	text := "[withheld by writ: " + reason + "]"
	if jsontext.Value(raw).Kind() != '{' {
		return quote(text)
	}
	var m struct {
		Code     *int64   `json:"code,omitempty"`
		Progress *float64 `json:"progress,omitempty"`
		Total    *float64 `json:"total,omitempty"`
		Level    string   `json:"level,omitempty"`
		Message  string   `json:"message"`
		Data     string   `json:"data,omitempty"`
	}
	_ = json.Unmarshal(raw, &m, json.WithUnmarshalers(json.UnmarshalFunc(func(_ []byte, s *string) error {
		*s = "warning" // Records that the member is present and discards the upstream's text.
		return nil
	})))
	m.Message, m.Data = text, text
	out, _ := json.Marshal(m) // Strings and finite numbers always marshal.
	return out
}

// refusal is a reason to withhold content. Its text is safe to release.
type refusal string

func (r refusal) Error() string { return string(r) }

func newRefusal(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// describeError returns a releasable reason for err. It never returns a library's error text, which may quote the upstream.
func describeError(err error) string {
	if r, ok := errors.AsType[refusal](err); ok {
		return string(r)
	}
	if errors.Is(err, jsontext.ErrDuplicateName) {
		return "the upstream's JSON repeats a member name, so parsers could interpret it differently"
	}
	return "the upstream's response is not valid JSON"
}

// checkOutput validates the structured content as it will be released.
func (w *walker) checkOutput(validate func([]byte) error) error {
	switch {
	case validate == nil || w.isError || w.isIncomplete:
		return nil
	case validate(w.applyEdits(w.structuredContentSpan)) == nil:
		return nil
	case w.structuredContentSpan == span{}:
		return refusal("the tool declares an output schema, but the result has no structured content")
	case validate(w.src[w.structuredContentSpan.start:w.structuredContentSpan.end]) == nil:
		return newRefusal("the result would not fit the tool's output schema after writ %s", strings.Join(w.describeEdits(), " and "))
	}
	// The validation error is omitted because it could quote the result.
	return refusal("the result does not fit the tool's output schema")
}
