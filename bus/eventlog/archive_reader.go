package eventlog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"writ/bus/bundle"
	"writ/bus/datadir"
	"writ/bus/durable"
	"writ/events"
	"writ/events/fileformat"
	"writ/events/logentry"
)

const (
	archiveNameFormat = "entries-%d-%d-%d.zip"
	// pendingFileTTL is how long a pending file may go unmodified before it is treated as a crash's leftover.
	pendingFileTTL = 24 * time.Hour
)

var archiveFormat = fileformat.FileFormat{Kind: "archive", Version: logentry.FormatVersion}

// archiveFile is a file that holds the entries firstSeq to lastSeq. Two files may overlap if archiving was interrupted and
// repeated.
type archiveFile struct {
	path              string
	firstSeq, lastSeq uint64
}

func (s *Store) getArchiveDir() string { return s.dataDir.Join(datadir.ArchiveDir) }

// listArchiveDir returns the file names in the archive directory, or none if the directory does not exist.
func (s *Store) listArchiveDir() (names []string, err error) {
	files, err := os.ReadDir(s.getArchiveDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, f := range files {
		names = append(names, f.Name())
	}
	return names, err
}

// createPendingFile creates a temporary file in the archive directory, and deletes those older than pendingFileTTL.
func (s *Store) createPendingFile() (*datadir.PendingFile, error) {
	if err := durable.MakeDir(s.getArchiveDir()); err != nil {
		return nil, err
	}
	names, err := s.listArchiveDir()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if isPending, _ := filepath.Match(datadir.PendingFilePattern, name); !isPending {
			continue
		}
		path := filepath.Join(s.getArchiveDir(), name)
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > pendingFileTTL {
			_ = os.Remove(path) // another node may have deleted it already
		}
	}
	return datadir.NewPendingFile(s.getArchiveDir())
}

// listArchives returns the partition's archive files in sequence order.
func (l *Log) listArchives() (files []archiveFile, err error) {
	names, err := l.store.listArchiveDir()
	for _, name := range names {
		a, partition := archiveFile{path: filepath.Join(l.store.getArchiveDir(), name)}, 0
		_, _ = fmt.Sscanf(name, archiveNameFormat, &partition, &a.firstSeq, &a.lastSeq) // the comparison below detects a parse failure
		if name == fmt.Sprintf(archiveNameFormat, l.partition, a.firstSeq, a.lastSeq) {
			files = append(files, a)
		}
	}
	slices.SortFunc(files, func(a, b archiveFile) int { return cmp.Compare(a.firstSeq, b.firstSeq) })
	return files, err
}

// FindArchiveEnd returns the last sequence that the archive files cover without a gap, according to their names.
func (l *Log) FindArchiveEnd() (lastSeq uint64, err error) {
	files, err := l.listArchives()
	for _, a := range files {
		if a.firstSeq <= lastSeq+1 {
			lastSeq = max(lastSeq, a.lastSeq)
		}
	}
	return lastSeq, err
}

// readArchiveChunk returns the encoded entry seq and the rest of its chunk, unverified, or ErrNoEntry if no archive file covers
// seq.
func (l *Log) readArchiveChunk(seq uint64) ([][]byte, error) {
	files, err := l.listArchives()
	if err != nil {
		return nil, l.wrapArchiveError(seq, err)
	}
	i := slices.IndexFunc(files, func(a archiveFile) bool { return a.firstSeq <= seq && seq <= a.lastSeq })
	if i < 0 {
		return nil, ErrNoEntry
	}
	entries, err := files[i].readEntries(l.partition, seq)
	if _, isPathError := errors.AsType[*fs.PathError](err); isPathError {
		return nil, l.wrapArchiveError(seq, err)
	} else if errors.Is(err, fileformat.ErrNewerFormat) {
		return nil, fmt.Errorf("read %s: %w", files[i].path, err)
	} else if err != nil {
		return nil, l.newCorruptionError(seq, fmt.Errorf("%s: %w", files[i].path, err))
	}
	return entries, nil
}

// wrapArchiveError classifies a file system error from reading the archived entry seq.
func (l *Log) wrapArchiveError(seq uint64, err error) error {
	if events.IsResourceError(err) || seq > l.archivedSeq.Load() {
		return err
	}
	l.unreadableArchiveSeq.Store(seq)
	return fmt.Errorf("%w: %w", events.ErrArchiveUnavailable, err)
}

// LastArchivedSeq returns the highest sequence that is known to have been purged from the stream, or 0.
func (l *Log) LastArchivedSeq() uint64 { return l.archivedSeq.Load() }

// CheckArchives returns an error if an archive file is missing, or if the last unreadable archived entry is still unreadable. It
// reads no other entry, so it reports corruption only after a read has encountered it.
func (l *Log) CheckArchives() error {
	if archiveEndSeq, err := l.FindArchiveEnd(); err != nil && l.archivedSeq.Load() > 0 {
		return err
	} else if archiveEndSeq < l.archivedSeq.Load() {
		return fmt.Errorf("no file in %s holds entry %d of partition %d", l.store.getArchiveDir(), archiveEndSeq+1, l.partition)
	}
	seq := l.unreadableArchiveSeq.Load()
	if seq == 0 {
		return nil
	}
	_, err := l.readArchived(seq)
	if corruption, ok := errors.AsType[*CorruptionError](err); ok {
		return fmt.Errorf("entry %d of partition %d in %s: %w", seq, l.partition, l.store.getArchiveDir(), corruption.Cause)
	} else if err == nil {
		l.unreadableArchiveSeq.CompareAndSwap(seq, 0)
	}
	return err
}

func (a archiveFile) readEntries(partition int, seq uint64) ([][]byte, error) {
	r, err := bundle.Open(a.path, archiveFormat)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	chunks := r.ListMembers(formatChunkPrefix(partition))
	name := formatChunkName(partition, seq)
	i := sort.Search(len(chunks), func(i int) bool { return chunks[i].Name > name }) - 1
	if i < 0 {
		return nil, errEntryMissing
	}
	entries, err := readChunk(chunks[i])
	firstSeq, parseErr := strconv.ParseUint(strings.TrimPrefix(chunks[i].Name, formatChunkPrefix(partition)), 10, 64)
	if err = cmp.Or(err, parseErr); err != nil {
		return nil, err
	}
	if seq-firstSeq >= uint64(len(entries)) {
		return nil, errEntryMissing
	}
	return entries[seq-firstSeq:], nil
}
