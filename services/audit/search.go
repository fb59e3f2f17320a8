package audit

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"writ/events"
	"writ/events/auditapi"
)

// A page ends early after maxMissCount candidates that do not match, or after maxPagePayloadBytes of payloads.
const (
	maxMissCount        = 20000
	maxPagePayloadBytes = 8 << 20
)

// logSnapshot is a snapshot of every partition, from the live log or from an export.
type logSnapshot struct {
	views []*partitionView
	vault events.Vault
	// isPartial reports whether other tenants' records are withheld.
	isPartial bool
	// tempDir is the parent directory of the temporary stores that replays use.
	tempDir string
}

func (l *logSnapshot) serveRequest(req *auditapi.Request, w io.Writer) error {
	switch req.Topic {
	case auditapi.TopicRecords:
		return newResponseWriter[*auditapi.Page](w)(l.searchRecords(&req.Query))
	case auditapi.TopicExplain:
		return newResponseWriter[*auditapi.OperationHistory](w)(l.buildOpHistory(&req.Query))
	case auditapi.TopicReplay:
		return l.runReplayRequest(req, w)
	}
	return newInvalidRequest("audit request %q is not supported here: expected records, explain or replay", req.Topic)
}

// newResponseWriter returns a function that writes a response to w as one line of JSON. If its error argument is not nil, the
// function returns that error instead.
func newResponseWriter[T any](w io.Writer) func(T, error) error {
	return func(response T, err error) error {
		if err != nil {
			return err
		}
		line, err := json.Marshal(response, jsontext.AllowInvalidUTF8(true))
		if err == nil {
			_, err = w.Write(append(line, '\n'))
		}
		return err
	}
}

// A pageCursor holds, for each partition, the position of the boundary between read and unread records. Positions depend only on
// the log, so any instance can continue from a cursor.
type pageCursor []int64

// encodeCursor appends to c the time of the last restore, if any, because positions are reused after one.
func (l *logSnapshot) encodeCursor(c pageCursor) string {
	parts := make([]string, len(c))
	for i, position := range c {
		parts[i] = strconv.FormatInt(position, 10)
	}
	text := strings.Join(parts, "-")
	if restoredAt := l.getRestoreTime(); restoredAt != 0 {
		text += "." + strconv.FormatInt(int64(restoredAt), 10)
	}
	return text
}

// getRestoreTime returns when the log was last restored, or 0. A restore always includes partition 0.
func (l *logSnapshot) getRestoreTime() events.Time { return l.views[0].openSegment.RestoredAt }

func (l *logSnapshot) getEndCursor() pageCursor {
	end := make(pageCursor, len(l.views))
	for i, v := range l.views {
		end[i] = v.countRecords()
	}
	return end
}

func (l *logSnapshot) parseCursor(q *auditapi.Query) (pageCursor, error) {
	if q.Cursor == "" && q.NewestFirst {
		return l.getEndCursor(), nil
	}
	c := make(pageCursor, len(l.views))
	if q.Cursor == "" {
		return c, nil
	}
	errInvalidCursor := newInvalidRequest("after is not a cursor of this log: expected the next or end member of an earlier page")
	positions, suffix, _ := strings.Cut(q.Cursor, ".")
	cursorRestoredAt, err := strconv.ParseInt(cmp.Or(suffix, "0"), 10, 64)
	restoredAt := l.getRestoreTime()
	if err != nil || events.Time(cursorRestoredAt) > restoredAt || strings.Trim(positions, "0123456789-") != "" {
		return nil, errInvalidCursor
	}
	if events.Time(cursorRestoredAt) < restoredAt {
		return nil, newInvalidRequest("after is a cursor from before the log was restored from a backup at %s, and would skip records: "+
			"query again without after, with since set to the time of the last record that you read", restoredAt)
	}
	for i, part := range strings.Split(positions, "-") {
		position, err := strconv.ParseUint(part, 10, 62)
		if err != nil || i >= len(c) || int64(position) > l.views[i].countRecords() {
			return nil, errInvalidCursor
		}
		c[i] = int64(position)
	}
	return c, nil
}

// partitionIterator iterates over one partition's candidate records. next is nil when it is exhausted.
type partitionIterator struct {
	pull func() (*storedRecord, error, bool)
	next *storedRecord
}

func (iterator *partitionIterator) advance() (err error) {
	iterator.next, err, _ = iterator.pull()
	return err
}

// selectNextPartition returns the index of the iterator whose next record comes first in the requested time order, or -1 if all
// are exhausted.
func selectNextPartition(iterators []partitionIterator, newestFirst bool) int {
	best := -1
	for i, iterator := range iterators {
		if iterator.next != nil && (best < 0 || (iterator.next.Time < iterators[best].next.Time) != newestFirst) {
			best = i
		}
	}
	return best
}

func (l *logSnapshot) searchRecords(q *auditapi.Query) (*auditapi.Page, error) {
	if q.Limit < 0 || q.Limit > auditapi.MaxLimit {
		return nil, newInvalidRequest("the limit must be from 1 to %d, got %d", auditapi.MaxLimit, q.Limit)
	}
	s, err := l.compileFilter(q)
	if err != nil {
		return nil, err
	}
	positions, err := l.parseCursor(q)
	if err != nil {
		return nil, err
	}
	iterators := make([]partitionIterator, len(l.views))
	for i, v := range l.views {
		from, to := positions[i], v.countRecords()
		if q.NewestFirst {
			from, to = 0, positions[i]
		}
		if from, to, err = s.narrowRange(v, from, to); err != nil {
			return nil, err
		}
		pull, stop := iter.Pull2(v.findRecords(s.conditions, from, to, q.NewestFirst, s.termSets...))
		defer stop()
		iterators[i].pull = pull
		if err := iterators[i].advance(); err != nil {
			return nil, err
		}
	}
	page := &auditapi.Page{EndCursor: l.encodeCursor(l.getEndCursor())}
	if err := l.fillPage(page, q, s, iterators); err != nil {
		return nil, err
	}
	for i, iterator := range iterators {
		switch page.HasMore = page.HasMore || iterator.next != nil; {
		case iterator.next != nil && q.NewestFirst:
			positions[i] = iterator.next.position + 1
		case iterator.next != nil:
			positions[i] = iterator.next.position
		case q.NewestFirst:
			positions[i] = 0
		default:
			positions[i] = l.views[i].countRecords()
		}
	}
	page.NextCursor = l.encodeCursor(positions)
	return page, nil
}

// fillPage appends matching records until the page is full. It never splits the records of one decision, so the page may exceed
// the limit slightly.
func (l *logSnapshot) fillPage(page *auditapi.Page, q *auditapi.Query, s *compiledFilter, iterators []partitionIterator) error {
	missCount, payloadBytes := 0, 0
	for len(page.Records) < cmp.Or(q.Limit, auditapi.DefaultLimit) && missCount < maxMissCount && payloadBytes < maxPagePayloadBytes {
		i := selectNextPartition(iterators, q.NewestFirst)
		if i < 0 {
			break
		}
		matching, err := l.describeMatching(l.views[i], iterators[i].next, s.matches, q.Disclose, q.PayloadName)
		if err != nil {
			return err
		}
		if len(matching) == 0 {
			missCount++
		} else if q.NewestFirst {
			slices.Reverse(matching)
		}
		for _, r := range matching {
			for _, payload := range r.Payloads {
				payloadBytes += len(payload.Value)
			}
		}
		page.Records = append(page.Records, matching...)
		if err := iterators[i].advance(); err != nil {
			return err
		}
	}
	return nil
}
