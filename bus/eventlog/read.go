package eventlog

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/events/logentry"
)

// End is the untilSeq with which Read continues to the end of the log.
const End uint64 = math.MaxUint64

// The limits of one request of Scan.
const (
	maxBatchEntries = 4096
	maxBatchBytes   = 2 << 20
)

// Read calls visit, in order, for each verified entry that follows the head after, up to and including untilSeq or the end of the
// log. An untilSeq of 0 means End. Read returns visit's first error unchanged, or a *CorruptionError for the first entry that is
// missing, modified or inconsistent with after or the high-water mark. visit may retain the entries.
func (l *Log) Read(ctx context.Context, after logentry.Head, untilSeq uint64, visit func(*logentry.Entry) error) error {
	untilSeq = cmp.Or(untilSeq, End)
	mark := l.highWaterMark.getHead()
	knownSeq := max(mark.Seq, after.Seq)
	lastSeq, err := l.readLastSeq(ctx, knownSeq)
	if err != nil {
		return err
	}
	head := after
	err = l.Scan(ctx, after.Seq+1, min(untilSeq, lastSeq), func(e *logentry.Entry) error {
		if err := e.CheckFollows(l.partition, head); err != nil {
			return l.newCorruptionError(e.Head.Seq, err)
		}
		if e.Head.Seq == mark.Seq && e.Head != mark {
			return l.newCorruptionError(mark.Seq, errHeadMismatch)
		}
		head = e.Head
		return visit(e)
	})
	switch {
	case err != nil:
		return err
	case lastSeq < min(knownSeq, untilSeq):
		return l.newTruncationError(lastSeq, knownSeq)
	case head == after:
		// No entry was read, so the head after has not yet been verified against this log.
		return l.VerifyHead(ctx, after)
	case mark.Seq < after.Seq:
		if err := l.VerifyHead(ctx, mark); err != nil {
			return err
		}
	}
	l.highWaterMark.advance(head)
	return nil
}

// Scan calls visit for the entries firstSeq to lastSeq, which must exist. It verifies each entry's MAC, partition and sequence,
// but not the hash chain. It keeps no state on the server, so a reconnection or a leader election costs only one request.
func (l *Log) Scan(ctx context.Context, firstSeq, lastSeq uint64, visit func(*logentry.Entry) error) error {
	for seq := firstSeq; seq <= lastSeq; {
		var batch [][]byte
		if count := min(lastSeq-seq+1, maxBatchEntries); seq > l.archivedSeq.Load() {
			batch = l.readBatch(ctx, seq, count)
		} else if archived, err := l.readArchiveChunk(seq); err == nil {
			batch = archived[:min(count, uint64(len(archived)))]
		}
		if len(batch) == 0 {
			// A lagging replica, a lost request and a lost entry are indistinguishable here. Only the leader's response is
			// authoritative.
			e, err := l.readExisting(ctx, seq)
			if err != nil {
				return err
			}
			batch = [][]byte{e.Raw}
		}
		for _, raw := range batch {
			e, err := l.decodeEntry(seq, raw)
			if err != nil {
				return err
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := visit(e); err != nil {
				return err
			}
			seq++
		}
	}
	return nil
}

// readBatch requests count entries starting at seq from any replica, and returns those that arrive without a gap.
func (l *Log) readBatch(ctx context.Context, seq, count uint64) (batch [][]byte) {
	conn := l.store.streams.JetStream().Conn()
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil
	}
	defer func() { _ = inbox.Unsubscribe() }()
	request := fmt.Appendf(nil, `{"seq":%d,"batch":%d,"max_bytes":%d}`, seq, count, maxBatchBytes)
	if conn.PublishRequest(fmt.Sprintf(server.JSDirectMsgGetT, l.streamName), inbox.Subject, request) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, bus.AttemptTimeout)
	defer cancel()
	for nextSeq := seq; nextSeq < seq+count; nextSeq++ {
		msg, err := inbox.NextMsgWithContext(ctx)
		// A batch ends with a status message, which has no sequence.
		if err != nil || msg.Header.Get(jetstream.SequenceHeader) != strconv.FormatUint(nextSeq, 10) {
			break
		}
		batch = append(batch, msg.Data)
	}
	return batch
}
