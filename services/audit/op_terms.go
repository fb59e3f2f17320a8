package audit

import (
	"writ/events/codec"
	"writ/projections"
)

// When a segment is closed, the terms of each operation that is open or has an unknown outcome are stored with it. After a
// restart, indexing that operation's next record costs one lookup, instead of a search of every segment and a read of a whole
// entry.

// opTermsRow is the stored form of opTerms.
type opTermsRow struct {
	Terms          [9]indexTerm `msgpack:"t"`
	Progress       callProgress `msgpack:"p"`
	HasOutcome     bool         `msgpack:"o,omitempty"`
	IsCompensation bool         `msgpack:"u,omitempty"`
	IsUnknown      bool         `msgpack:"k,omitempty"`
}

func (t *opTerms) expectsMoreRecords() bool { return !t.isSettled || t.isUnknown }

// needsFlush reports whether the operation's row must be written or deleted when the open segment closes.
func (t *opTerms) needsFlush() bool { return t.isModified && (t.isStored || t.expectsMoreRecords()) }

// flushOpTerms returns the rows that update the store to match x.recentOps.
func (p *partitionIndex) flushOpTerms() (rows []projections.Row) {
	for id, t := range p.recentOps {
		if !t.needsFlush() {
			continue
		}
		row := projections.Row{Key: buildRowKey(p.partition, rowOpTerms, int64(id))}
		if t.isStored, t.isModified = t.expectsMoreRecords(), false; t.isStored {
			row.Value = codec.Encode(&opTermsRow{
				[9]indexTerm{t.subject, t.actor, t.tool, t.trace, t.correlation, t.object, t.key, t.once, t.run}, t.progress, t.hasOutcome, t.isCompensation, t.isUnknown,
			})
		}
		rows, p.recentOps[id] = append(rows, row), t
	}
	return rows
}

// loadOpTerms returns the stored terms of the operation whose ID has the term id. If there are none, the result's isStored is
// false.
func (p *partitionIndex) loadOpTerms(id indexTerm) (opTerms, error) {
	raw, err := p.store.Get(buildRowKey(p.partition, rowOpTerms, int64(id)))
	if raw == nil {
		return opTerms{}, err
	}
	row, err := codec.Decode[opTermsRow](raw)
	if err != nil {
		return opTerms{}, err
	}
	return opTerms{
		subject: row.Terms[0], actor: row.Terms[1], tool: row.Terms[2], trace: row.Terms[3], correlation: row.Terms[4], object: row.Terms[5],
		key: row.Terms[6], once: row.Terms[7], run: row.Terms[8], progress: row.Progress, hasOutcome: row.HasOutcome,
		isCompensation: row.IsCompensation, isSettled: row.IsUnknown, isUnknown: row.IsUnknown, isStored: true,
	}, nil
}
