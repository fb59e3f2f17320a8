package agenthost

import "time"

// TimeoutHeader is the HTTP request header in which a client states how many seconds it waits for the response to a call.
const TimeoutHeader = "Writ-Timeout"

// GetCallTimeout returns how long an agent host of this kind waits for a tool call by default.
func GetCallTimeout(kind string) time.Duration {
	switch kind {
	case "claude-code": // It has only an idle timeout, which progress notifications reset.
		return time.Hour
	case "gemini-cli":
		return 10 * time.Minute
	case "codex":
		return 5 * time.Minute
	}
	return time.Minute
}
