package eventlog

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"al.essio.dev/pkg/shellescape"

	"writ/events"
	"writ/events/logentry"
)

// CorruptionError indicates that the log differs from what writ wrote. The recipient must halt, unless the error also matches
// events.ErrArchiveUnavailable and the entry is not essential.
type CorruptionError struct {
	Partition int
	// Seq is the first entry found to be corrupt.
	Seq   uint64
	Cause error

	advice     string
	isArchived bool
}

// Error returns the entry, the cause and recovery instructions.
func (e *CorruptionError) Error() string {
	return fmt.Sprintf("the log is corrupt at entry %d of partition %d: %v. Continuing could run an effect twice.\n%s", e.Seq, e.Partition, e.Cause, e.advice)
}

// Unwrap returns the cause.
func (e *CorruptionError) Unwrap() error { return e.Cause }

// Is matches events.ErrArchiveUnavailable if the corrupt entry is archived.
func (e *CorruptionError) Is(target error) bool {
	return e.isArchived && target == events.ErrArchiveUnavailable
}

var (
	errEntryMissing = errors.New("the entry is missing")
	errHeadMismatch = errors.New("the entry's hash differs from the one that this node observed earlier")
)

func (l *Log) newCorruptionError(seq uint64, cause error) error {
	advice := l.store.buildRecoveryAdvice()
	isArchived := seq <= l.archivedSeq.Load()
	if isArchived {
		l.unreadableArchiveSeq.Store(seq)
		advice = fmt.Sprintf("If the entry was archived, it is enough to place an intact copy of its archive file in %s, which all nodes of a cluster must share.\n"+
			"Use the following steps only if there is no such copy.\n%s", l.store.getArchiveDir(), advice)
	}
	if errors.Is(cause, logentry.ErrBadMAC) {
		advice = "If writ keys revoke was run, first check that this node has the new keyring: an older one cannot verify later entries.\n" + advice
	}
	return &CorruptionError{Partition: l.partition, Seq: seq, Cause: cause, advice: advice, isArchived: isArchived}
}

func (l *Log) newTruncationError(lastSeq, knownSeq uint64) error {
	return l.newCorruptionError(lastSeq+1, fmt.Errorf("the log is truncated: its last entry is %d, but it previously reached entry %d", lastSeq, knownSeq))
}

// buildRecoveryAdvice returns instructions for recovering from corruption. A salvage contains the keyring, so its suggested path
// is in the data directory.
func (s *Store) buildRecoveryAdvice() string {
	if s.streams.IsClustered() {
		return "If one NATS server's disk is at fault, stop that server, move its store directory elsewhere and start it again: it replicates from the others. " +
			"If the cluster was restored, move this node's heads and state directories elsewhere. " +
			"Otherwise restore a backup into an empty cluster: see writ restore --help"
	}
	salvagePath := filepath.Join(s.dataDir.Path(), time.Now().UTC().Format("salvage-20060102-150405.backup"))
	return fmt.Sprintf("Stop writ, then salvage the entries before the corruption and continue from those. The corrupt files are preserved:\n"+
		"  writ backup --data %[1]s --salvage %[2]s\n"+
		"  writ restore --data %[1]s --replace %[2]s\n"+
		"If you have a backup, add --mend BACKUP to the first command: then only corruption after that backup's end loses entries",
		shellescape.Quote(s.dataDir.Path()), shellescape.Quote(salvagePath))
}
