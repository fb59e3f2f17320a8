package api

import "writ/events"

// SourceCall identifies an earlier call of the same subject.
type SourceCall struct {
	Operation string      `json:"operation"`
	Tool      string      `json:"tool"`
	Upstream  string      `json:"upstream,omitempty"`
	Time      events.Time `json:"at"`
}

// ArgumentSource reports that text in a call's arguments also occurs in an untrusted result that its subject had read. It is an aid
// for approvers: no decision reads it, and a value without an ArgumentSource may still come from an untrusted result.
type ArgumentSource struct {
	// Path is the argument, in JavaScript syntax. Text is the start of the part of its value that occurs in the result.
	Path       string `json:"path"`
	Text       string `json:"text"`
	SourceCall `json:",inline"`
}

// PreviousContent is the content of a file that a call would overwrite, as an earlier call read or wrote it. The file may have changed
// since.
type PreviousContent struct {
	Text       string `json:"text"`
	SourceCall `json:",inline"`
}
