package render

// CallerGoneNotice explains api.Inspection.CallerGone to an approver.
const CallerGoneNotice = "The agent is no longer waiting for this call. If you approve it, it can still run, and the agent may never see the result."
