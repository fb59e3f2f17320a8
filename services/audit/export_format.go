package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"

	"golang.org/x/mod/sumdb/tlog"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/fileformat"
	"writ/events/logentry"
)

// An export consists of a format line followed by sections, as specified in docs/format.md.
var (
	exportFormat = fileformat.FileFormat{Kind: "export", Version: logentry.FormatVersion}
	exportMagic  = exportFormat.FormatHeader()
)

const (
	manifestTitle   = "writ export manifest\n"
	maxSectionBytes = 256 << 20
)

// Section kinds.
const (
	sectionHeader     = 'H'
	sectionEntry      = 'E'
	sectionCheckpoint = 'C'
	sectionKey        = 'K'
	sectionHashKey    = 'T'
	sectionBlob       = 'B'
	sectionManifest   = 'M'
	sectionFailure    = 'X'
)

type exportHeader struct {
	LogName   string      `json:"log"`
	CreatedAt events.Time `json:"created"`
	// Tenant and Salt are set if other tenants' records are withheld.
	Tenant string     `json:"tenant,omitempty"`
	Salt   tenantSalt `json:"salt,omitzero"`
	// EntryCounts holds the number of entries in each partition.
	EntryCounts []uint64 `json:"entries"`
	// Endorsements are the notes in which each signing key vouches for its successor.
	Endorsements []string `json:"endorsements,omitempty"`
	// RevokedKeys signed this log's checkpoints before a leak. They verify only checkpoints that the verifier saved itself.
	RevokedKeys []string `json:"revoked_keys,omitempty"`
}

type exportManifest struct {
	// Digest is the SHA-256 of every byte before the manifest's section.
	Digest     []byte           `json:"sha256"`
	Partitions []partitionHead  `json:"partitions"`
	Erasures   []erasureSummary `json:"erasures"`
}

type partitionHead struct {
	EntryCount  uint64   `json:"entries"`
	RecordCount int64    `json:"records"`
	Root        [32]byte `json:"root"`
}

func (h partitionHead) String() string {
	return fmt.Sprintf("{%d entries, %d records, root hash %s}", h.EntryCount, h.RecordCount, tlog.Hash(h.Root))
}

type erasureSummary struct {
	RecordID auditapi.RecordID `json:"record"`
	Tenant   string            `json:"tenant,omitempty"`
	Subject  string            `json:"subject,omitempty"`
	KeyCount int               `json:"keys"`
}

// disclosedKey is a sealing key with its key ID, or a hash key with its tenant as ID.
type disclosedKey struct {
	ID     string `json:"id"`
	Secret []byte `json:"secret"`
	// OpID is set if Secret is the per-operation key derived from the key ID.
	OpID string `json:"operation,omitempty"`
}

// sectionWriter writes sections and computes the digest of all bytes written. It records the first error in err.
type sectionWriter struct {
	out    *bufio.Writer
	digest hash.Hash
	err    error
}

func newSectionWriter(w io.Writer, version int) *sectionWriter {
	s := &sectionWriter{out: bufio.NewWriterSize(w, 512<<10), digest: sha256.New()}
	s.writeRaw([]byte(exportFormat.WithVersion(version).FormatHeader()))
	return s
}

func (s *sectionWriter) writeRaw(b []byte) {
	s.digest.Write(b)
	_, err := s.out.Write(b)
	s.recordError(err)
}

func (s *sectionWriter) recordError(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *sectionWriter) writeSection(kind byte, body []byte) {
	if len(body) > maxSectionBytes {
		s.recordError(fmt.Errorf("export section is %d bytes long, and the maximum is %d", len(body), maxSectionBytes))
		return
	}
	header := binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(body)))
	s.writeRaw(header)
	s.writeRaw(body)
	s.writeRaw(binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(header), crc32.IEEETable, body)))
}

func writeJSONSection[T any](s *sectionWriter, kind byte, v T) {
	body, err := json.Marshal(v)
	s.recordError(err)
	s.writeSection(kind, body)
}

var errTruncated = errors.New("the file is truncated, or a section length is corrupt")

// section is one section of an export. Its body is valid until the next section is read.
type section struct {
	kind   byte
	offset int64
	body   []byte
}

type sectionReader struct {
	in     io.Reader
	offset int64
	buf    bytes.Buffer
}

// readSection reads one section and verifies its checksum. Afterwards r.buf holds the section's raw bytes.
func (r *sectionReader) readSection() (section, error) {
	s := section{offset: r.offset}
	r.buf.Reset()
	if err := r.readBytes(5); err != nil {
		return s, err
	}
	s.kind = r.buf.Bytes()[0]
	size := int64(binary.BigEndian.Uint32(r.buf.Bytes()[1:]))
	if size > maxSectionBytes {
		return s, fmt.Errorf("section length is %d bytes, expected at most %d", size, maxSectionBytes)
	}
	if err := r.readBytes(size + 4); err != nil {
		return s, err
	}
	raw := r.buf.Bytes()
	if stored, computed := binary.BigEndian.Uint32(raw[5+size:]), crc32.ChecksumIEEE(raw[:5+size]); stored != computed {
		return s, fmt.Errorf("section checksum mismatch: stored CRC-32 %08x, computed %08x", stored, computed)
	}
	s.body = raw[5 : 5+size]
	return s, nil
}

// readBytes appends the next n bytes to r.buf. The buffer grows only as bytes arrive, so a corrupt length cannot cause a large
// allocation.
func (r *sectionReader) readBytes(n int64) error {
	readCount, err := io.CopyN(&r.buf, r.in, n)
	r.offset += readCount
	if err == io.EOF { //nolint:errorlint // a wrapped io.EOF is an error of the source, not the end of the file
		return fmt.Errorf("%w: expected %d more bytes, found %d", errTruncated, n, readCount)
	}
	if err != nil {
		return &readError{err}
	}
	return nil
}

// readError is an I/O error from reading an export. It does not indicate corruption.
type readError struct{ error }

// exportItem is one record of an exported entry. For a withheld record, data is nil and only digest is set.
type exportItem struct {
	tag    tenantTag
	data   []byte
	digest [sha256.Size]byte
}

func appendEntryHeader(b []byte, partition int, seq uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, uint32(partition)), seq)
}

func (it *exportItem) appendTo(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(append(b, it.tag[:]...), uint32(len(it.data)))
	if it.data == nil {
		return append(b, it.digest[:]...)
	}
	return append(b, it.data...)
}

// parseEntry parses the body of an entry section. The items alias body and reuse the capacity of buf. The digest of an item with
// data is not computed.
func parseEntry(body []byte, buf []exportItem) (partition int, seq uint64, items []exportItem, err error) {
	if len(body) < 12 {
		return 0, 0, nil, fmt.Errorf("entry section is %d bytes long, expected at least 12", len(body))
	}
	partition, seq, items = int(binary.BigEndian.Uint32(body)), binary.BigEndian.Uint64(body[4:]), buf[:0]
	for body = body[12:]; len(body) > 0; {
		if len(items) == events.MaxRecords {
			return 0, 0, nil, fmt.Errorf("entry section has more than the maximum of %d records", events.MaxRecords)
		}
		if len(body) < tagSize+4 {
			return 0, 0, nil, fmt.Errorf("header of record %d is %d bytes long, expected %d", len(items), len(body), tagSize+4)
		}
		it, size := exportItem{tag: tenantTag(body)}, uint64(binary.BigEndian.Uint32(body[tagSize:]))
		switch body = body[tagSize+4:]; {
		case size == 0 && len(body) >= sha256.Size:
			it.digest, body = [sha256.Size]byte(body), body[sha256.Size:]
		case size > 0 && uint64(len(body)) >= size:
			it.data, body = body[:size], body[size:]
		default:
			return 0, 0, nil, fmt.Errorf("record %d has %d bytes left in the section, expected %d", len(items), len(body), cmp.Or(size, sha256.Size))
		}
		items = append(items, it)
	}
	return partition, seq, items, nil
}
