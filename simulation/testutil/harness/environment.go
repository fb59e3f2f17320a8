package harness

import (
	"os"

	"writ/events/agenthost"
)

// Tests may run in a shell that an agent host started. Its variables are removed from the test
// process, so that no child process inherits them: a test that needs one sets it in the command's Env.
func init() {
	for _, name := range agenthost.ListVariables() {
		_ = os.Unsetenv(name) // fails only for an invalid name
	}
}
