package policy

import "writ/events"

// HandleExecutorCommand is like HandleCommand, for a command that was sent with an executor credential.
func (c *Core) HandleExecutorCommand(now events.Time, cmd *events.Command, replyTo Address) {
	switch permitted, err := c.decider.RestrictExecutorCommand(cmd); {
	case err != nil:
		c.OnError(err)
	case permitted != nil:
		c.HandleCommand(now, permitted, replyTo)
	case replyTo.Inbox != "":
		c.enqueueResponse(newUnrecordedRefusal(events.NotPermitted, "an executor credential cannot send this command: use a node that has the keyring", 0), replyTo)
	}
}
