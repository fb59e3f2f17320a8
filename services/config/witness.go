package config

import (
	"regexp"
	"sync"
)

// Witness is a service that cosigns checkpoints, by the protocol c2sp.org/tlog-witness.
type Witness struct {
	URL string `json:"url" doc:"The witness's submission prefix. Checkpoints are posted to its path add-checkpoint."`
	Key string `json:"key" doc:"The witness's verifier key, as NAME+HASH+BASE64."`
}

var verifierKeyPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[^\s+]+\+[0-9a-f]{8}\+[A-Za-z0-9+/]{44,}={0,2}$`)
})

// Validate returns a Problem if URL is not an HTTP URL, or if Key does not have the form of a verifier key.
func (w *Witness) Validate() error {
	switch {
	case !isHTTPURL(w.URL):
		return Problem{Path: "url", Message: notHTTPURLMessage}
	case !verifierKeyPattern().MatchString(w.Key):
		return Problem{Path: "key", Message: "expected the witness's verifier key, in the form NAME+HASH+BASE64"}
	}
	return nil
}
