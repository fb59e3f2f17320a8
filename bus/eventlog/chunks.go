package eventlog

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"writ/bus/bundle"
	"writ/events/keyring"
	"writ/events/logentry"
)

// Archives and backups store entries in separately compressed chunks, so that reading one entry decompresses only one chunk.
const (
	targetChunkBytes = 128 << 10
	maxChunkBytes    = targetChunkBytes + 4 + logentry.MaxEntrySize
)

func formatChunkPrefix(partition int) string { return fmt.Sprintf("log/%d/", partition) }

// formatChunkName returns the member name of the chunk that starts at firstSeq. Names sort in sequence order.
func formatChunkName(partition int, firstSeq uint64) string {
	return fmt.Sprintf("%s%020d", formatChunkPrefix(partition), firstSeq)
}

// ChunkWriter adds one partition's entries to a bundle.
type ChunkWriter struct {
	out       *bundle.Writer
	chunkName string
	chunk     []byte
}

// NewChunkWriter returns a writer that adds chunks to out.
func NewChunkWriter(out *bundle.Writer) *ChunkWriter { return &ChunkWriter{out: out} }

// Add appends e, which must follow the previous entry, and writes the chunk once it is full.
func (w *ChunkWriter) Add(e *logentry.Entry) error {
	if len(w.chunk) == 0 {
		w.chunkName = formatChunkName(e.Partition, e.Head.Seq)
	}
	if w.chunk = append(binary.BigEndian.AppendUint32(w.chunk, uint32(len(e.Raw))), e.Raw...); len(w.chunk) < targetChunkBytes {
		return nil
	}
	return w.Flush()
}

// Flush writes the current chunk unless it is empty.
func (w *ChunkWriter) Flush() error {
	if len(w.chunk) == 0 {
		return nil
	}
	chunk := w.chunk
	w.chunk = w.chunk[:0]
	return w.out.Compress(w.chunkName, bytes.NewReader(chunk))
}

// readChunk returns the encoded entries of the chunk m, unverified.
func readChunk(m bundle.Member) (entries [][]byte, err error) {
	chunk, err := m.ReadAll(maxChunkBytes)
	for err == nil && len(chunk) > 0 {
		if len(chunk) < 4 || uint64(binary.BigEndian.Uint32(chunk)) > uint64(len(chunk)-4) {
			return nil, logentry.ErrMalformedEntry
		}
		end := 4 + binary.BigEndian.Uint32(chunk)
		entries, chunk = append(entries, chunk[4:end:end]), chunk[end:]
	}
	return entries, err
}

// ReadChunks calls visit, in order, for each verified entry of partition in r. The first entry must follow the head after. It
// returns the head of the last entry visited.
func ReadChunks(r *bundle.Reader, keys *keyring.Keyring, partition int, after logentry.Head, visit func(*logentry.Entry) error) (logentry.Head, error) {
	verifier := newVerifier(keys, partition)
	wrapError := func(cause error) error {
		return fmt.Errorf("entry %d of partition %d: %w", after.Seq+1, partition, cause)
	}
	for _, m := range r.ListMembers(formatChunkPrefix(partition)) {
		entries, err := readChunk(m)
		if err != nil {
			return after, wrapError(err)
		}
		for _, raw := range entries {
			e, err := verifier.Open(raw)
			if err == nil {
				err = e.CheckFollows(partition, after)
			}
			if err != nil {
				return after, wrapError(err)
			}
			if err := visit(e); err != nil {
				return after, err
			}
			after = e.Head
		}
	}
	return after, nil
}
