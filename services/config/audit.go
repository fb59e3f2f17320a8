package config

import (
	"fmt"
	"time"
)

const day = 24 * time.Hour

// DefaultRetention is how long payloads remain readable if no configuration has set audit.retention.
const DefaultRetention = 90 * day

// FormatRetention formats retention in days, such as "90d", if it is a whole number of days, and like time.Duration otherwise.
func FormatRetention(retention time.Duration) string {
	if retention%day == 0 {
		return fmt.Sprintf("%dd", retention/day)
	}
	return retention.String()
}

// Audit configures payload retention, and the delivery of checkpoints and records.
type Audit struct {
	Retention   Duration    `json:"retention,omitzero" doc:"How long arguments, results and facts remain readable. The records themselves are never deleted. Default 90d, or the recorded retention if that is longer."`
	Checkpoints Checkpoints `json:"checkpoints,omitzero" doc:"Where to deliver each signed checkpoint when it is created."`
	SIEM        []SIEM      `json:"siem,omitempty" doc:"Endpoints that receive every audit record, without payloads."`
}

// Checkpoints configures the interval and the destinations of signed checkpoints.
type Checkpoints struct {
	Interval  Duration          `json:"every,omitzero" doc:"The interval between checkpoints. A checkpoint is created only if the log has grown. Default 10s."`
	File      string            `json:"file,omitempty" path:"file" doc:"A file to append each checkpoint to. A relative path starts at the directory of the configuration file."`
	Webhook   string            `json:"webhook,omitempty" doc:"A URL to post each checkpoint to."`
	Headers   map[string]string `json:"headers,omitempty" doc:"HTTP headers for each request to webhook."`
	Witnesses []Witness         `json:"witnesses,omitempty" doc:"The witnesses that cosign checkpoints, by the C2SP tlog-witness protocol."`
}

// Validate returns a Problem if Webhook is not an HTTP URL, or if Headers is set without Webhook.
func (c *Checkpoints) Validate() error {
	switch {
	case c.Webhook == "" && len(c.Headers) > 0:
		return Problem{Path: "headers", Message: "headers requires a webhook; set webhook, or remove headers"}
	case c.Webhook != "" && !isHTTPURL(c.Webhook):
		return Problem{Path: "webhook", Message: notHTTPURLMessage}
	}
	return nil
}
