package console

import (
	"net/http"
	"strings"

	"writ/events"
	"writ/events/agenthost"
)

// CommandUserAgent is the prefix of the User-Agent header that writ's CLI sends.
const CommandUserAgent = "writ-cli/"

// addChannel returns a copy of principal with the channel of r, or principal itself if it is not a user. r can add an agent host
// to those in which the credential was created, but never remove one.
func addChannel(principal *events.Principal, r *http.Request) *events.Principal {
	if !principal.IsUser {
		return principal
	}
	user := *principal // the verifier caches the original
	switch {
	case r.Header.Get(sessionKeyHeader) != "":
		user.Channel = events.ChannelConsole
	case strings.HasPrefix(r.UserAgent(), CommandUserAgent):
		user.Channel = events.ChannelCLI
	default:
		user.Channel = events.ChannelAPI
	}
	user.ChannelHost = agenthost.Merge(principal.ChannelHost, r.Header.Get(agenthost.Header))
	return &user
}
