package api

import "encoding/json/jsontext"

// ToolStatus is the pin status of a tool.
type ToolStatus string

// The tool statuses. Only a tool with status ToolPinned is served.
const (
	ToolPinned   ToolStatus = "pinned"
	ToolNew      ToolStatus = "new"
	ToolChanged  ToolStatus = "changed"
	ToolRemoved  ToolStatus = "gone"
	ToolUnlisted ToolStatus = "unlisted"
	ToolInvalid  ToolStatus = "faulty"
)

// NeedsPin reports whether the listed contract differs from the pinned one, so that the operator must accept the change.
func (s ToolStatus) NeedsPin() bool { return s == ToolNew || s == ToolChanged || s == ToolRemoved }

// Tool describes a contract and its pin status.
type Tool struct {
	Name     string     `json:"name"`
	Upstream string     `json:"upstream"`
	Effect   bool       `json:"effect"`
	Status   ToolStatus `json:"status"`
	// IsSensitive reports that the upstream's profile excludes the tool from an approval for the whole server.
	IsSensitive bool `json:"sensitive,omitzero"`
	// IsInstructions reports that the item is the server's instructions text instead of a tool.
	IsInstructions bool `json:"instructions,omitzero"`
	// Fault describes an error that prevents serving the tool, regardless of its pin.
	Fault       string `json:"fault,omitempty"`
	Description string `json:"description,omitempty"`
	// Hidden lists the fields of the newest contract that contain invisible or bidirectional control characters.
	Hidden []string `json:"hidden_characters,omitempty"`
	// Pin is the request body that accepts the listed contract.
	Pin Pin `json:"pin,omitzero"`
	// Revision and Definition describe the pinned contract. ListedDefinition is the server's current definition, if it differs.
	Revision         string         `json:"revision,omitempty"`
	Definition       jsontext.Value `json:"definition,omitzero"`
	ListedDefinition jsontext.Value `json:"offered,omitzero"`
}

// ToolStatusList lists tools, sorted by name.
type ToolStatusList struct {
	Tools []Tool `json:"tools"`
}

// Pin accepts one contract, provided that the server still lists that revision.
type Pin struct {
	Upstream string `json:"upstream"`
	// Name is the upstream's own name for the tool. It is empty for the server's instructions.
	Name string `json:"name"`
	// Revision is empty to accept the removal of the tool.
	Revision string `json:"revision"`
}

// AwaitsReview reports whether the server lists a contract that is withheld until the operator pins it.
func (s ToolStatus) AwaitsReview() bool { return s == ToolNew || s == ToolChanged }
