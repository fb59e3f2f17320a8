package config

// Notify configures notifications about operations that need a person's action.
type Notify struct {
	Desktop  string    `json:"desktop,omitempty" enum:"on,off" doc:"Whether to show desktop notifications. Default: on if writ runs in a desktop session."`
	Webhooks []Webhook `json:"webhooks,omitempty" doc:"Endpoints that are notified of each approval request, unknown outcome and alarm, and optionally of outcomes."`
}

// OutcomesAll is the value of Webhook.Outcomes that includes reads.
const OutcomesAll = "all"

// Webhook is an endpoint that receives notifications.
type Webhook struct {
	URL              string   `json:"url" doc:"The URL to post to. Plain HTTP is allowed only for loopback addresses."`
	Secret           string   `json:"secret,omitempty" doc:"The Standard Webhooks signing secret: whsec_ followed by 24 to 64 random bytes in base64. Required unless format is slack."`
	Format           string   `json:"format,omitempty" enum:"standard,slack" doc:"The format of the request body. Default standard."`
	Tenants          []string `json:"tenants,omitempty" empty:"refuse" doc:"The tenants whose notifications are sent, as names or patterns. Default: the tenant named default."`
	Outcomes         string   `json:"outcomes,omitempty" enum:"effects,all" doc:"Also send the outcome of each effect, or of each call, with its key, run, correlation and the approver's message. Not with format slack. Default: no outcomes."`
	IncludeArguments bool     `json:"arguments,omitzero" doc:"Include the call's arguments and justification in each notification, except those of outcomes."`
}
