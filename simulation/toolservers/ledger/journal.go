// Package ledger is a tool server that records every call and effect, so that a test can compare writ's records with what was
// executed. Its only state is a journal file, which a test shares with any number of server processes.
package ledger

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"

	"writ/simulation/toolservers/fault"
)

// Call is a tool call as the server received it.
type Call struct {
	Tool string `json:"tool"`
	// ID is the call's "id" argument.
	ID   string         `json:"id"`
	Args jsontext.Value `json:"args,omitempty"`
	// Meta holds the members of _meta.
	Meta map[string]jsontext.Value `json:"meta,omitempty"`
	// Header is set over HTTP, and Env over stdio.
	Header http.Header `json:"header,omitempty"`
	Env    []string    `json:"env,omitempty"`
	PID    int         `json:"pid,omitzero"`
}

type entryKind string

const (
	kindReceived  entryKind = "received"
	kindCommitted entryKind = "committed"
	kindInjected  entryKind = "injected"
	kindReleased  entryKind = "released"
)

type journalEntry struct {
	Kind  entryKind `json:"kind"`
	Call  `json:",inline"`
	Fault fault.Fault `json:"fault,omitempty"`
}

type entryKey struct {
	kind     entryKind
	tool, id string
}

// Ledger reads and writes one journal. Its methods panic on an I/O error, which would invalidate the counts.
type Ledger struct {
	// URL is set by Start and Command by NewStdio. Each is the YAML value of the upstream setting with the same name.
	URL, Command string

	mu           sync.Mutex
	file         *os.File
	partialLine  []byte
	offset       int64
	entries      []journalEntry
	entriesByKey map[entryKey][]journalEntry
	closed       bool
}

// Open opens the journal at path, or creates it.
func Open(path string) (*Ledger, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o600)
	return &Ledger{file: file, entriesByKey: map[entryKey][]journalEntry{}}, err
}

// Close releases every stalled call and closes the journal. Later calls are not recorded.
func (l *Ledger) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	return l.file.Close()
}

func (l *Ledger) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

func panicOnError(err error) {
	if err != nil && !errors.Is(err, os.ErrClosed) {
		panic(err)
	}
}

func (l *Ledger) appendEntry(entry journalEntry) {
	data, err := json.Marshal(entry)
	panicOnError(err)
	_, err = l.file.Write(append(data, '\n'))
	panicOnError(err)
	if entry.Kind == kindCommitted {
		panicOnError(l.file.Sync())
	}
}

// readNewEntries indexes the entries that any process has appended since the previous call. The caller must hold l.mu.
func (l *Ledger) readNewEntries() {
	data, err := io.ReadAll(io.NewSectionReader(l.file, l.offset, 1<<40))
	panicOnError(err)
	l.offset += int64(len(data))
	l.partialLine = append(l.partialLine, data...)
	for {
		text, rest, isComplete := bytes.Cut(l.partialLine, []byte("\n"))
		if !isComplete {
			return
		}
		var entry journalEntry
		panicOnError(json.Unmarshal(text, &entry))
		key := entryKey{entry.Kind, entry.Tool, entry.ID}
		l.partialLine, l.entries, l.entriesByKey[key] = rest, append(l.entries, entry), append(l.entriesByKey[key], entry)
	}
}

func (l *Ledger) findEntries(kind entryKind, tool, id string) []journalEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readNewEntries()
	return slices.Clip(l.entriesByKey[entryKey{kind, tool, id}])
}

func (l *Ledger) listCallsByKind(kind entryKind) []Call {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readNewEntries()
	var calls []Call
	for _, entry := range l.entries {
		if entry.Kind == kind {
			calls = append(calls, entry.Call)
		}
	}
	return calls
}

// ListCalls returns every received call, including reads, in order.
func (l *Ledger) ListCalls() []Call { return l.listCallsByKind(kindReceived) }

// ListEffects returns the tool, ID and arguments of every committed effect, in order.
func (l *Ledger) ListEffects() []Call { return l.listCallsByKind(kindCommitted) }

// CountReceived returns the number of received calls of tool for id.
func (l *Ledger) CountReceived(tool, id string) int {
	return len(l.findEntries(kindReceived, tool, id))
}

// CountCommitted returns the number of calls of tool for id that took effect.
func (l *Ledger) CountCommitted(tool, id string) int {
	return len(l.findEntries(kindCommitted, tool, id))
}

// InjectFaults assigns faults, in order, to the first calls of tool for id. It must be called before those calls arrive.
func (l *Ledger) InjectFaults(tool, id string, faults ...fault.Fault) {
	for _, f := range faults {
		l.appendEntry(journalEntry{Kind: kindInjected, Tool: tool, ID: id, Fault: f})
	}
}

// ReleaseStalls releases the current and future stalled calls of tool for id.
func (l *Ledger) ReleaseStalls(tool, id string) {
	l.appendEntry(journalEntry{Kind: kindReleased, Tool: tool, ID: id})
}
