package main

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"writ/events"
	"writ/events/auditapi"
)

// sendAuditRequest is an auditapi.Client that uses the HTTP API. The server derives the principal from c's token.
func (c *apiClient) sendAuditRequest(ctx context.Context, _ *events.Principal, original *auditapi.Request, w io.Writer) error {
	req, method, path := *original, http.MethodGet, string(original.Topic)
	switch req.Topic {
	case auditapi.TopicExplain:
		path, req.Op = "operations/"+escapePathSegment(req.Op), ""
	case auditapi.TopicReceipt:
		path, req.Op = "operations/"+escapePathSegment(req.Op)+"/receipt", ""
	case auditapi.TopicProve:
		method, path = http.MethodPost, "proofs"
	case auditapi.TopicErase:
		method, path = http.MethodPost, "erasures"
	case auditapi.TopicPlaceHold:
		method, path = http.MethodPost, "holds"
	case auditapi.TopicReleaseHold:
		method, path = http.MethodPost, "holds/release"
	case auditapi.TopicReplay:
		method = http.MethodPost
	}
	body, err := json.Marshal(req)
	if err != nil {
		return usageError{err}
	}
	if method == http.MethodGet {
		query, err := convertToQuery(body)
		if err != nil {
			return err
		}
		path, body = path+"?"+query.Encode(), nil
	}
	response, err := c.sendRequest(ctx, method, "/v1/audit/"+path, "application/json", body)
	if err != nil {
		return err
	}
	if _, err = io.Copy(w, response); err != nil {
		err = fmt.Errorf("writ's response was interrupted: %w", err)
	}
	return errors.Join(err, response.Close())
}

// convertToQuery converts a flat JSON object to URL query parameters.
func convertToQuery(object []byte) (url.Values, error) {
	var members map[string]jsontext.Value
	err := json.Unmarshal(object, &members)
	query := url.Values{}
	for name, value := range members {
		if text, err := jsontext.AppendUnquote(nil, value); err == nil {
			value = text
		}
		query.Set(name, string(value))
	}
	return query, err
}
