package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"writ/events/canon"
)

// Problem is one error in a file. A Validate method may return a Problem whose Path is relative to its struct.
type Problem struct {
	// File and Line are empty until the problem has been located.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitzero"`
	// Path identifies the key, as in rules[2].when.
	Path string `json:"path,omitempty"`
	// Message states the cause and the fix. It never contains a secret.
	Message string `json:"message"`
}

// Error returns one line with the file, line and key, where known, followed by the message.
func (p Problem) Error() string {
	position := p.File
	if p.Line > 0 {
		position = fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	parts := slices.DeleteFunc([]string{position, p.Path, p.Message}, func(s string) bool { return s == "" })
	return canon.EscapeInvisible(strings.Join(parts, ": "))
}

// Problems is all the errors found in a file.
type Problems []Problem

// Error returns one line per problem.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.Error()
	}
	return strings.Join(lines, "\n")
}

// sourceMap maps the key paths of a file to line numbers.
type sourceMap struct {
	fileName    string
	linesByPath map[string]int
}

// locateProblems returns a copy of problems with File and Line set, sorted by line and without duplicates. A key that is not in the file
// gets the line of its closest ancestor.
func (m *sourceMap) locateProblems(problems Problems) Problems {
	located := slices.Clone(problems)
	for i := range located {
		p := &located[i]
		p.File = m.fileName
		for path := p.Path; p.Line == 0 && path != ""; path = path[:max(0, strings.LastIndexAny(path, ".["))] {
			p.Line = m.linesByPath[path]
		}
	}
	slices.SortStableFunc(located, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return slices.Compact(located)
}
