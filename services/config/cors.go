package config

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// CORS configures the access of other sites' pages to the HTTP API.
type CORS struct {
	Origins []string `json:"origins,omitempty" doc:"The exact origins, such as https://app.example.com, whose pages may call /v1 with a bearer token. Default: none."`
}

// Validate returns a Problem for each origin that differs from the form in which browsers send it.
func (c *CORS) Validate() error {
	var problems []error
	for i, origin := range c.Origins {
		path := fmt.Sprintf("origins[%d]", i)
		parsed, err := url.Parse(origin)
		if err != nil || !isHTTPURL(origin) || !isIdentifierText(parsed.Host, ".-_:[]") {
			problems = append(problems, Problem{Path: path, Message: fmt.Sprintf("%q is not an origin; write https://HOST or https://HOST:PORT, in ASCII and without wildcards", origin)})
			continue
		}
		defaultPortSuffix := map[string]string{"http": ":80", "https": ":443"}[parsed.Scheme]
		if expected := parsed.Scheme + "://" + strings.TrimSuffix(strings.ToLower(parsed.Host), defaultPortSuffix); origin != expected {
			problems = append(problems, Problem{Path: path, Message: fmt.Sprintf("browsers never send the origin %q; write %s", origin, expected)})
		}
	}
	return errors.Join(problems...)
}
