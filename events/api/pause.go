package api

import "writ/events"

// PauseRequest requests a pause.
type PauseRequest struct {
	events.Pause `json:",inline"`
	// Force records the pause even if it matches no known call and is therefore probably a mistake.
	Force bool `json:"force,omitzero"`
}

// PauseResponse is a pause that has been recorded.
type PauseResponse struct {
	events.Pause `json:",inline"`
	// Warning is set if the pause matches no known agent, tenant or tool, and therefore blocks no call yet.
	Warning string `json:"warning,omitempty"`
}
