// Package bundle implements the file format that backups, archives and snapshots share: a zip file whose first member is the
// format header and whose last member is a MAC of all the others.
package bundle

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/klauspost/compress/zip"

	"writ/events/fileformat"
	"writ/events/keyring"
)

const (
	formatMember = "format"
	macMember    = "mac"
	// failureMember replaces macMember if the writer failed, and contains the error message.
	failureMember    = "failure"
	maxMetadataBytes = 64 << 10
	macKeyLabel      = "bundle mac"
)

// digest authenticates the members' names, contents and order.
// It has one MAC for each of its keys.
type digest []hash.Hash

func newDigest(macKeys ...[]byte) (d digest) {
	for _, key := range macKeys {
		d = append(d, hmac.New(sha256.New, key))
	}
	return d
}

// copyMember copies content to w, and adds name and the content's hash to d.
func (d digest) copyMember(name string, w io.Writer, content io.Reader) error {
	sum := sha256.New()
	_, err := io.Copy(io.MultiWriter(w, sum), content)
	for _, mac := range d {
		_, _ = fmt.Fprintf(mac, "%x %s\n", sum.Sum(nil), name) // writing to a hash never fails
	}
	return err
}

// Writer writes a bundle in one pass.
type Writer struct {
	out    *bufio.Writer
	zip    *zip.Writer
	digest digest
}

// NewWriter starts a bundle of the given format on w, authenticated with keys.
func NewWriter(w io.Writer, format fileformat.FileFormat, keys *keyring.Keyring) (*Writer, error) {
	out := bufio.NewWriterSize(w, 1<<20)
	b := &Writer{out, zip.NewWriter(out), newDigest(keys.Derive(macKeyLabel))}
	return b, b.Store(formatMember, strings.NewReader(format.FormatHeader()))
}

// Store adds an uncompressed member.
func (w *Writer) Store(name string, content io.Reader) error {
	return w.addMember(name, zip.Store, content)
}

// Compress adds a Deflate-compressed member.
func (w *Writer) Compress(name string, content io.Reader) error {
	return w.addMember(name, zip.Deflate, content)
}

func (w *Writer) addMember(name string, method uint16, content io.Reader) error {
	header := &zip.FileHeader{Name: name, Method: method}
	header.SetMode(0o600)
	member, err := w.zip.CreateHeader(header)
	if err != nil {
		return err
	}
	return w.digest.copyMember(name, member, content)
}

// Close writes the MAC and flushes the bundle. It does not close the underlying writer.
func (w *Writer) Close() error {
	return w.writeTrailer(macMember, fmt.Sprintf("%x\n", w.digest[0].Sum(nil)))
}

// Fail ends the bundle without a MAC. Open then returns an error with the message of cause.
func (w *Writer) Fail(cause error) error { return w.writeTrailer(failureMember, cause.Error()) }

func (w *Writer) writeTrailer(name, content string) error {
	return errors.Join(w.Store(name, strings.NewReader(content)), w.zip.Close(), w.out.Flush())
}

// Member is one file in a bundle.
type Member struct{ *zip.File }

// ReadAll returns the member's content, or an error if it exceeds maxBytes.
func (m Member) ReadAll(maxBytes int) ([]byte, error) {
	if m.UncompressedSize64 > uint64(maxBytes) {
		return nil, fmt.Errorf("member %.80q has %d bytes, over the limit of %d", m.Name, m.UncompressedSize64, maxBytes)
	}
	r, err := m.Open()
	if err != nil {
		return nil, err
	}
	content := make([]byte, m.UncompressedSize64)
	if _, err = io.ReadFull(r, content); err == nil {
		_, err = io.Copy(io.Discard, r) // the zip reader verifies the checksum at EOF
	}
	return content, errors.Join(err, r.Close())
}

// Reader is an open bundle. Its content is unauthenticated until Verify has succeeded.
type Reader struct {
	file    *os.File
	members []*zip.File
}

// Open opens the bundle at path. It rejects a bundle of another kind or of a newer version than format.
func Open(path string, format fileformat.FileFormat) (*Reader, error) {
	return OpenDecoded(path, format, func(file *os.File, size int64) (io.ReaderAt, int64, error) { return file, size, nil })
}

// Decoder returns the bundle that file contains, and the bundle's size. size is the file's size.
type Decoder func(file *os.File, size int64) (io.ReaderAt, int64, error)

// OpenDecoded is like Open, for a file that decode converts to a bundle.
func OpenDecoded(path string, format fileformat.FileFormat, decode Decoder) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Reader{file: file}
	if err := r.readIndex(format, decode); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

func (r *Reader) readIndex(format fileformat.FileFormat, decode Decoder) error {
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	content, size, err := decode(r.file, info.Size())
	if err != nil {
		return err
	}
	zipReader, err := zip.NewReader(content, size)
	if err != nil {
		// Not wrapped: callers treat a *fs.PathError as a failure to open the file.
		return fmt.Errorf("the file is not a writ %s, or is truncated: %s", format.Kind, err.Error())
	}
	if len(zipReader.File) < 2 {
		return fmt.Errorf("the file is not a writ %s: the ZIP archive has %d members, expected at least 2", format.Kind, len(zipReader.File))
	}
	r.members = zipReader.File
	header, _ := Member{r.members[0]}.ReadAll(maxMetadataBytes) // an unreadable header fails CheckHeader
	if err := format.CheckHeader(string(header)); err != nil {
		return err
	}
	if last := (Member{r.members[len(r.members)-1]}); last.Name == failureMember {
		reason, err := last.ReadAll(maxMetadataBytes)
		return errors.Join(errors.New(string(reason)), err)
	}
	return nil
}

// Close closes the file.
func (r *Reader) Close() error { return r.file.Close() }

// ListMembers returns, in order, the content members whose names start with prefix.
func (r *Reader) ListMembers(prefix string) (members []Member) {
	for _, m := range r.members[1 : len(r.members)-1] {
		if strings.HasPrefix(m.Name, prefix) {
			members = append(members, Member{m})
		}
	}
	return members
}

// Verify reads every member, and returns nil only if the bundle's MAC is valid under the current epoch of keys.
func (r *Reader) Verify(ctx context.Context, keys *keyring.Keyring) error {
	epoch, err := r.VerifyAnyEpoch(ctx, keys)
	if err == nil && epoch != keys.Epoch() {
		return fmt.Errorf("the file was created with a revoked keyring: its epoch is %d, expected %d", epoch, keys.Epoch())
	}
	return err
}

// VerifyAnyEpoch is like Verify, but also accepts the MAC of a revoked epoch. It returns the MAC's epoch.
func (r *Reader) VerifyAnyEpoch(ctx context.Context, keys *keyring.Keyring) (epoch int, err error) {
	d, lastIndex := newDigest(keys.ListDataKeys(macKeyLabel)...), len(r.members)-1
	for _, m := range r.members[:lastIndex] {
		content, err := m.Open()
		if err == nil {
			err = errors.Join(d.copyMember(m.Name, io.Discard, content), content.Close())
		}
		if err != nil {
			return 0, fmt.Errorf("member %.80q is corrupt: %w", m.Name, err)
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
	}
	mac, err := Member{r.members[lastIndex]}.ReadAll(maxMetadataBytes)
	if err != nil {
		return 0, fmt.Errorf("MAC mismatch: the last member, %.80q, is not a readable MAC: %w", r.members[lastIndex].Name, err)
	}
	keyIndex := slices.IndexFunc(d, func(computed hash.Hash) bool { return hmac.Equal(mac, fmt.Appendf(nil, "%x\n", computed.Sum(nil))) })
	if keyIndex < 0 {
		// The computed MAC is omitted, because it would authenticate the modified file.
		return 0, fmt.Errorf("MAC mismatch in member %.80q: the file was modified, or was created with another installation's keyring", r.members[lastIndex].Name)
	}
	return keys.Epoch() - keyIndex, nil
}
