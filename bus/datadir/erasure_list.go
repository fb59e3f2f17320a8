package datadir

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"writ/bus/durable"
	"writ/events"
	"writ/events/fileformat"
	"writ/events/keyring"
)

var erasuresFormat = fileformat.FileFormat{Kind: "erasures", Version: 1}

// ErasureList is a node's append-only file of erasures. It is stored outside the log because it must survive the log's loss: a
// restore applies it to the backup. For the same reason it lists the revocations of the keyring. Its MAC key is permanent, so that
// the keyring in an older backup verifies it. It contains no secret, and is safe for concurrent use.
type ErasureList struct {
	path   string
	macKey []byte

	mu sync.Mutex
	// lineMACs is the set of the lines' MACs. It is nil until the first Add, and after a failed one.
	lineMACs map[string]bool
}

// ErasuresPath returns the path of the erasure list in dataDir.
func ErasuresPath(dataDir string) string { return filepath.Join(dataDir, erasuresFile) }

// NewErasureList returns the list at path, authenticated with keys. It does not access the file.
func NewErasureList(path string, keys *keyring.Keyring) *ErasureList {
	return &ErasureList{path: path, macKey: keys.DerivePermanentKey("erasures mac")}
}

// Exists reports whether the file has been created.
func (l *ErasureList) Exists() bool {
	_, err := os.Stat(l.path)
	return !errors.Is(err, fs.ErrNotExist)
}

// creationRecord is the line after the format header. Its MAC binds even an empty list to its keyring.
type creationRecord struct {
	CreatedAt events.Time `json:"begun"`
}

// formatLine returns the hex MAC of text, a space, text and a newline.
func (l *ErasureList) formatLine(text []byte) []byte {
	mac := hmac.New(sha256.New, l.macKey)
	mac.Write(text)
	return fmt.Appendf(nil, "%x %s\n", mac.Sum(nil), text)
}

const macHexLength = 2 * sha256.Size

// Add durably appends the erasures that are not yet listed. Without arguments, it only creates the file.
func (l *ErasureList) Add(erasures ...*events.Erasure) error {
	records := make([]any, len(erasures))
	for i, erasure := range erasures {
		records[i] = erasure
	}
	return l.addRecords(records...)
}

// revocationRecord is the line for a revocation of the keyring.
type revocationRecord struct {
	KeyEpoch int `json:"key_epoch"`
}

// AddKeyEpoch durably records that the keyring has reached epoch. It does not create the file, whose existence means that this
// node lists erasures.
func (l *ErasureList) AddKeyEpoch(epoch int) error {
	if epoch == 0 || !l.Exists() {
		return nil
	}
	return l.addRecords(revocationRecord{epoch})
}

func (l *ErasureList) addRecords(records ...any) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The file is never replaced, so it may be a symbolic link to another disk.
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(l.appendRecords(file, records), file.Close()); err != nil {
		l.lineMACs = nil
		return fmt.Errorf("append to %s: %w", l.path, err)
	}
	return nil
}

func (l *ErasureList) appendRecords(file *os.File, records []any) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	size := info.Size()
	if l.lineMACs == nil || size == 0 {
		l.lineMACs = map[string]bool{}
		if size, err = l.scanLines(file, func(line []byte) error {
			l.lineMACs[string(line[:macHexLength])] = true
			return nil
		}); errors.Is(err, fileformat.ErrNewerFormat) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w; move the file elsewhere and start writ, which rebuilds the file from the log", err)
		}
		if size < info.Size() { // a crash truncated the last line
			if err := os.Truncate(l.path, size); err != nil {
				return err
			}
		}
	}
	var text []byte
	if size == 0 {
		text = []byte(erasuresFormat.FormatHeader())
	}
	if len(l.lineMACs) == 0 {
		encoded, err := json.Marshal(creationRecord{events.Now()})
		if err != nil {
			return err
		}
		l.lineMACs[""], text = true, append(text, l.formatLine(encoded)...)
	}
	for _, record := range records {
		encoded, err := json.Marshal(record)
		if err != nil {
			return err
		}
		if line := l.formatLine(encoded); !l.lineMACs[string(line[:macHexLength])] {
			l.lineMACs[string(line[:macHexLength])], text = true, append(text, line...)
		}
	}
	if len(text) == 0 {
		return nil
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Sync(), durable.SyncDir(filepath.Dir(l.path)))
}

// scanLines verifies each line after the format header and passes it to visit. It returns the offset after the last complete line.
func (l *ErasureList) scanLines(file io.Reader, visit func(line []byte) error) (size int64, err error) {
	reader := bufio.NewReader(file)
	for lineNumber := 1; ; lineNumber++ {
		line, err := reader.ReadBytes('\n')
		switch {
		case errors.Is(err, io.EOF):
			return size, nil
		case err != nil:
		case lineNumber == 1:
			err = erasuresFormat.CheckHeader(string(line))
		case len(line) < macHexLength+2:
			err = fmt.Errorf("MAC mismatch in line %d: the line has %d bytes, expected at least %d", lineNumber, len(line), macHexLength+2)
		case !bytes.Equal(line, l.formatLine(line[macHexLength+1:len(line)-1])):
			err = fmt.Errorf("MAC mismatch in line %d: the line was modified, or belongs to another installation", lineNumber)
		default:
			err = visit(line)
		}
		if err != nil {
			return size, err
		}
		size += int64(len(line))
	}
}

// ErasureListContent is the content of an erasure list.
type ErasureListContent struct {
	CreatedAt events.Time
	Erasures  []*events.Erasure
	// KeyEpoch is the newest listed epoch of the keyring.
	KeyEpoch int
}

// ReadErasures returns the content of the list at path.
func ReadErasures(path string, keys *keyring.Keyring) (content ErasureListContent, err error) {
	file, err := os.Open(path)
	if err != nil {
		return content, err
	}
	defer func() { _ = file.Close() }()
	_, err = NewErasureList(path, keys).scanLines(file, func(line []byte) error {
		var record struct {
			creationRecord
			revocationRecord
			events.Erasure
		}
		err := json.Unmarshal(line[macHexLength+1:], &record)
		switch {
		case content.CreatedAt == 0:
			content.CreatedAt = record.CreatedAt
		case record.KeyEpoch > 0:
			content.KeyEpoch = max(content.KeyEpoch, record.KeyEpoch)
		default:
			content.Erasures = append(content.Erasures, &record.Erasure)
		}
		return err
	})
	if err == nil && content.CreatedAt == 0 {
		err = errors.New("the file has no creation record: the file is truncated or is not an erasure list")
	}
	if err != nil {
		return ErasureListContent{}, fmt.Errorf("read %s: %w", path, err)
	}
	return content, nil
}
