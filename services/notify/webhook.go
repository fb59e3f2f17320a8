package notify

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"writ/events"
	"writ/events/api"
	"writ/events/canon"
	"writ/services/config"
)

const (
	// maxArgumentBytes keeps a payload within the size limits of common receivers.
	maxArgumentBytes = 16 << 10
	// minSecretLength is the base64 length of 24 bytes, the minimum that Standard Webhooks allows.
	minSecretLength = 32
	// maxRetryAfter limits the delay that an endpoint can request.
	maxRetryAfter = time.Hour
)

var httpClient = &http.Client{
	Timeout:       15 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

type webhookSender struct {
	config.Webhook
	signer *standardwebhooks.Webhook
	opts   *Options
	name   string
	// pausedUntil is the events.Time from the last Retry-After header. isGone is set by status 410.
	pausedUntil atomic.Int64
	isGone      atomic.Bool
}

var errEndpointGone = errors.New("the webhook endpoint returned status 410")

func newWebhookSender(name string, cfg config.Webhook, opts *Options) (*webhookSender, error) {
	h := &webhookSender{Webhook: cfg, opts: opts, name: name}
	if len(h.Tenants) == 0 {
		h.Tenants = []string{events.DefaultTenant}
	}
	err := checkEndpointURL(cfg.URL)
	switch {
	case err != nil:
		return nil, err
	case cfg.Format == "slack" && cfg.Outcomes != "":
		return nil, errors.New("outcomes requires format standard, got format slack")
	case cfg.Format == "slack" && cfg.Secret == "":
		return h, nil
	}
	const secretRequirement = "secret must be whsec_ followed by at least 24 random bytes in base64, such as the output of `openssl rand -base64 32`"
	if length := len(strings.TrimPrefix(cfg.Secret, "whsec_")); length < minSecretLength {
		return nil, fmt.Errorf("%s: got %d characters, expected at least %d", secretRequirement, length, minSecretLength)
	}
	if h.signer, err = standardwebhooks.NewWebhook(cfg.Secret); err != nil { // A base64 error contains only an offset.
		return nil, fmt.Errorf("%s: %w", secretRequirement, err)
	}
	return h, nil
}

// checkEndpointURL's errors omit rawURL and the parse error, which quotes it, because the path may be a secret.
func checkEndpointURL(rawURL string) error {
	switch u, err := url.Parse(rawURL); {
	case err != nil:
		return errors.New("url must be an absolute URL that starts with https://, but has invalid URL syntax")
	case u.Host == "":
		return errors.New("url must be an absolute URL that starts with https://, but has no host")
	case u.Scheme != "https" && (u.Scheme != "http" || !api.IsLoopback(u.Hostname())):
		return fmt.Errorf("url must start with https://, or with http:// for a loopback address, got scheme %.80q and host %.80q", u.Scheme, u.Hostname())
	}
	return nil
}

// getPause returns the remaining delay that the endpoint requested with Retry-After.
func (s *webhookSender) getPause() time.Duration {
	return max(0, events.Time(s.pausedUntil.Load()).Sub(events.Now()))
}

func (s *webhookSender) isAvailable() bool { return !s.isGone.Load() && s.getPause() == 0 }

func (s *webhookSender) shouldNotify(tenant string) bool { return config.Match(s.Tenants, tenant) }

func (s *webhookSender) send(ctx context.Context, due []notification) (int, error) {
	body, err := s.buildBody(ctx, due[0])
	if err == nil {
		err = s.postBody(ctx, due[0].id, body)
	}
	return 1, err
}

func (s *webhookSender) postBody(ctx context.Context, id string, body []byte) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	if now := time.Now(); s.signer != nil {
		signature, err := s.signer.Sign(id, now, body)
		if err != nil {
			return err
		}
		r.Header.Set(standardwebhooks.HeaderWebhookID, id)
		r.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
		r.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	}
	resp, err := httpClient.Do(r)
	if err != nil {
		return errors.Unwrap(err) // Omit the URL, which is a secret for Slack webhooks.
	}
	_ = resp.Body.Close()
	if resp.StatusCode/100 == 2 {
		return nil
	}
	if resp.StatusCode == http.StatusGone {
		if !s.isGone.Swap(true) {
			s.opts.Logger.Error("a webhook endpoint returned status 410, and gets no more requests until its configuration changes or writ restarts", "channel", s.name)
		}
		return errEndpointGone
	}
	if delay := parseRetryAfter(resp.Header.Get("Retry-After"), time.Now()); delay > 0 {
		s.pausedUntil.Store(int64(events.Now().Add(delay)))
	}
	return fmt.Errorf("the webhook endpoint returned status %d, expected 2xx", resp.StatusCode)
}

// parseRetryAfter returns the delay in a Retry-After header, which has seconds or an HTTP date. It is at most maxRetryAfter, and 0 for
// an invalid value.
func parseRetryAfter(value string, now time.Time) time.Duration {
	if date, err := http.ParseTime(value); err == nil {
		return min(max(date.Sub(now), 0), maxRetryAfter)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32) // The result is 0 for invalid syntax, and the maximum for an overflow.
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}

// operationData is the data member of a webhook payload. Arguments and Justification are its only sealed content, and are set only
// if the webhook enables arguments.
type operationData struct {
	ID                string         `json:"id"`
	State             events.State   `json:"state"`
	Tenant            string         `json:"tenant"`
	Subject           string         `json:"subject"`
	Actor             string         `json:"actor"`
	Upstream          string         `json:"upstream"`
	Tool              string         `json:"tool"`
	Rule              string         `json:"rule,omitempty"`
	Expires           events.Time    `json:"expires,omitzero"`
	URL               string         `json:"url"`
	Arguments         jsontext.Value `json:"arguments,omitzero"`
	ArgumentsTooLarge bool           `json:"arguments_too_large,omitzero"`
	Justification     string         `json:"justification,omitempty"`
}

func (s *webhookSender) buildBody(ctx context.Context, n notification) ([]byte, error) {
	if n.passkey != nil {
		return s.buildPasskeyBody(n)
	}
	op := n.op
	data := operationData{ID: op.ID, State: op.State, Tenant: op.Tenant, Subject: op.Subject, Actor: op.Actor, Upstream: op.Upstream, Tool: op.Tool, Rule: op.Rule, URL: s.opts.BuildPageURL(op.ID)}
	if a := op.GetDetails().Approval; a != nil && op.State == events.AwaitingApproval {
		data.Expires = a.Expires
	}
	if s.IncludeArguments {
		args, justification, err := s.opts.ReadArguments(ctx, op)
		if err != nil {
			return nil, fmt.Errorf("read the arguments of operation %s: %w", op.ID, err)
		}
		data.Justification = justification
		if data.ArgumentsTooLarge = len(args) > maxArgumentBytes; !data.ArgumentsTooLarge && len(args) > 0 {
			data.Arguments = args
		}
	}
	if s.Format == "slack" {
		return json.Marshal(buildSlackMessage(n, data))
	}
	return encodePayload(n.eventType, op.Updated, data)
}

// encodePayload returns the body of a Standard Webhooks request.
func encodePayload[T any](eventType string, timestamp events.Time, data T) ([]byte, error) {
	return json.Marshal(struct {
		Type      string      `json:"type"`
		Timestamp events.Time `json:"timestamp"`
		Data      T           `json:"data"`
	}{eventType, timestamp, data}, jsontext.AllowInvalidUTF8(true))
}

type slackMessage struct {
	Text   string       `json:"text"`
	Blocks []slackBlock `json:"blocks"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// buildSlackMessage puts caller-supplied text only in plain_text blocks, where Slack interprets neither mentions nor links.
func buildSlackMessage(n notification, op operationData) slackMessage {
	newPlainTextBlock := func(text string) slackBlock {
		return slackBlock{"section", slackText{"plain_text", canon.Truncate(canon.EscapeInvisible(text), 2900)}}
	}
	m := slackMessage{
		Text:   fmt.Sprintf("writ: %s %s. %s", sanitizeName(op.Tool), n.statusText, op.URL),
		Blocks: []slackBlock{newPlainTextBlock(fmt.Sprintf("%s at %s, called by %s for %s, %s.", op.Tool, op.Upstream, op.Actor, op.Subject, n.statusText))},
	}
	if op.Arguments != nil {
		m.Blocks = append(m.Blocks, newPlainTextBlock(string(op.Arguments)))
	}
	if op.Justification != "" {
		m.Blocks = append(m.Blocks, newPlainTextBlock("The agent's justification, unverified: "+op.Justification))
	}
	m.Blocks = append(m.Blocks, slackBlock{"section", slackText{"mrkdwn", "<" + op.URL + "|Open it in writ>"}})
	return m
}
