package gateway

import (
	"encoding/json/v2"
	"fmt"
	"strconv"
	"strings"

	"writ/events"
	"writ/events/api"
)

// idempotencyKeyHeader is the HTTP header that a client may send instead of writ/key.
const idempotencyKeyHeader = "Idempotency-Key"

// hasKey reports whether req has an idempotency key, which may be invalid.
func (req *request) hasKey() bool {
	return req.meta.Get("writ/key") != nil || req.r.Header[idempotencyKeyHeader] != nil
}

// parseIntentMeta sets the fields of intent from the writ/ members of _meta, and from the Idempotency-Key header.
func (req *request) parseIntentMeta(intent *api.Intent) error {
	for _, member := range req.meta {
		var expected string
		parseString := func(field *string) {
			if *field = req.meta.GetString(member.Name); *field == "" {
				expected = "a non-empty string"
			}
		}
		switch member.Name {
		case "writ/key":
			parseString(&intent.Key)
		case "writ/run":
			parseString(&intent.Run)
		case "writ/turn":
			parseString(&intent.Turn)
		case "writ/correlation":
			parseString(&intent.Correlation)
		case "writ/justification":
			parseString(&intent.Justification)
		case "writ/seen":
			var seen []string
			if json.Unmarshal(member.Value, &seen) != nil {
				expected = "an array of operation IDs"
			}
			intent.Seen = seen
		case "writ/expect":
			version, err := strconv.ParseUint(string(member.Value), 10, 64)
			if intent.Expect = &version; err != nil {
				expected = "a version: a whole number, 0 or more"
			}
		default:
			// A misspelt member must not be ignored.
			if strings.HasPrefix(member.Name, "writ/") {
				return newInvalidRequest("_meta has the unknown member %.60q; expected writ/key, writ/expect, writ/run, writ/turn, writ/seen, writ/justification or writ/correlation", member.Name)
			}
		}
		if expected != "" {
			return newInvalidRequest("%s must be %s", member.Name, expected)
		}
	}
	return req.parseKeyHeader(intent)
}

// parseKeyHeader sets intent.Key from the Idempotency-Key header, if there is one. The value may be quoted, as in a structured field.
func (req *request) parseKeyHeader(intent *api.Intent) error {
	values := req.r.Header[idempotencyKeyHeader]
	if values == nil {
		return nil
	}
	key := values[0]
	if unquoted, err := strconv.Unquote(key); err == nil && key[0] == '"' {
		key = unquoted
	}
	switch {
	case len(values) > 1:
		return newInvalidRequest("the %s header has %d values, and must have one non-empty value", idempotencyKeyHeader, len(values))
	case key == "":
		return newInvalidRequest("the %s header is empty, and must have one non-empty value", idempotencyKeyHeader)
	case intent.Key != "" && intent.Key != key:
		return newInvalidRequest("the %s header differs from writ/key: send only one of them", idempotencyKeyHeader)
	}
	intent.Key = key
	return nil
}

func newInvalidRequest(format string, args ...any) error {
	return &events.Refusal{Code: events.InvalidRequest, Detail: fmt.Sprintf(format, args...)}
}
