package audit

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"writ/events"
	"writ/events/keyring"
)

// ErrNoKey means that no verifier key was supplied.
var ErrNoKey = errors.New("there is no trusted key to verify against: pass the key that `writ audit key` printed with --key")

// deriveLogName returns the name that identifies an installation in its verifier keys and checkpoints.
func deriveLogName(keys *keyring.Keyring) string {
	return "writ/" + hex.EncodeToString(keys.DerivePermanentKey("audit log name")[:8])
}

// ListPublicKeys returns an installation's verifier keys, the current signing key first.
func ListPublicKeys(keys *keyring.Keyring) ([]string, error) {
	var publicKeys []ed25519.PublicKey
	for _, key := range keys.ListAuditKeys() {
		publicKeys = append(publicKeys, key.Public().(ed25519.PublicKey))
	}
	return formatVerifierKeys(keys, publicKeys)
}

func formatVerifierKeys(ring *keyring.Keyring, keys []ed25519.PublicKey) ([]string, error) {
	var publicKeys []string
	for _, key := range keys {
		text, err := note.NewEd25519VerifierKey(deriveLogName(ring), key)
		if err != nil {
			return nil, err
		}
		publicKeys = append(publicKeys, text)
	}
	return publicKeys, nil
}

// checkpointSigner is a note.Signer that uses one audit key.
type checkpointSigner struct {
	note.Verifier
	key ed25519.PrivateKey
}

// listSigners returns a signer for each key of ListPublicKeys, in the same order.
func listSigners(keys *keyring.Keyring) ([]*checkpointSigner, error) {
	publicKeys, err := ListPublicKeys(keys)
	if err != nil {
		return nil, err
	}
	var signers []*checkpointSigner
	for i, key := range keys.ListAuditKeys() {
		verifier, err := note.NewVerifier(publicKeys[i])
		if err != nil {
			return nil, err
		}
		signers = append(signers, &checkpointSigner{verifier, key})
	}
	return signers, nil
}

func (s *checkpointSigner) Sign(msg []byte) ([]byte, error) { return ed25519.Sign(s.key, msg), nil }

// signCheckpoint returns the signed note for a partition's tree. The note depends only on the log and the key, so concurrent
// instances produce identical bytes.
func (s *checkpointSigner) signCheckpoint(head treeHead) ([]byte, error) {
	return note.Sign(&note.Note{Text: head.formatCheckpoint(s.Name())}, s)
}

// restoreSeparator precedes the restore time in the origin of a restored partition.
const restoreSeparator = "/restored-"

// treeHead is the content of a checkpoint.
type treeHead struct {
	partition int
	// restoredAt is the time of the tree's last restore record, or zero. A restore forks the log, and a witness cosigns only one
	// history for each origin, so each restore starts a new origin.
	restoredAt events.Time
	tlog.Tree
}

// formatOrigin returns the first line of a checkpoint.
func (h treeHead) formatOrigin(logName string) string {
	if h.restoredAt == 0 {
		return fmt.Sprintf("%s/%d", logName, h.partition)
	}
	return fmt.Sprintf("%s/%d%s%d", logName, h.partition, restoreSeparator, int64(h.restoredAt))
}

func (h treeHead) formatCheckpoint(logName string) string {
	return fmt.Sprintf("%s\n%d\n%s\n", h.formatOrigin(logName), h.N, h.Hash)
}

func (v *partitionView) computeTreeHead() treeHead {
	return treeHead{v.index.partition, v.openSegment.RestoredAt, v.openSegment.Tree.computeTree()}
}

// verifiedCheckpoint is a tree head that a trusted key has signed.
type verifiedCheckpoint struct {
	logName string
	treeHead
}

// TrustedKeys is the set of verifier keys whose signatures are accepted.
type TrustedKeys struct {
	keys      []string
	verifiers note.Verifiers
}

// NewTrustedKeys parses verifier keys in the format that ListPublicKeys returns.
func NewTrustedKeys(keys []string) (*TrustedKeys, error) {
	if len(keys) == 0 {
		return nil, ErrNoKey
	}
	var verifiers []note.Verifier
	seen := map[string]bool{}
	for index, key := range keys {
		verifier, err := note.NewVerifier(key)
		if err != nil {
			// The input is not quoted, because it may be a secret passed by mistake.
			return nil, fmt.Errorf("invalid verifier key at index %d: expected a key in the format that `writ audit key` prints, or a file of such keys: %w", index, err)
		}
		if !seen[key] {
			verifiers, seen[key] = append(verifiers, verifier), true
		}
	}
	return &TrustedKeys{keys, note.VerifierList(verifiers...)}, nil
}

func (t *TrustedKeys) openNote(signed []byte) (*note.Note, error) {
	n, err := note.Open(signed, t.verifiers)
	if unverifiedErr, ok := errors.AsType[*note.UnverifiedNoteError](err); ok {
		sig := unverifiedErr.Note.UnverifiedSigs[0] // note.Open rejects a note without signatures as malformed.
		return nil, fmt.Errorf("the note is not signed by a trusted key (found key name %.80q, key hash %08x); if the keys were revoked, get the new public key over a channel that you trust", sig.Name, sig.Hash)
	}
	return n, err
}

// openCanonicalNote is like openNote, but also rejects changes that the signature does not cover: additional signatures and
// non-canonical encodings.
func (t *TrustedKeys) openCanonicalNote(signed []byte) (*note.Note, error) {
	n, err := t.openNote(signed)
	if err != nil {
		return nil, err
	}
	sig := n.Sigs[0]
	raw, _ := base64.StdEncoding.DecodeString(sig.Base64) // note.Open has already validated the encoding
	if string(signed) != fmt.Sprintf("%s\n— %s %s\n", n.Text, sig.Name, base64.StdEncoding.EncodeToString(raw)) {
		return nil, fmt.Errorf("the signature block was modified: expected exactly one signature, in canonical base64, found %d distinct signatures in a block of %d bytes", len(n.Sigs)+len(n.UnverifiedSigs), len(signed)-len(n.Text)-1)
	}
	return n, nil
}

func (t *TrustedKeys) verifyCheckpoint(signed string) (verifiedCheckpoint, error) {
	n, err := t.openNote([]byte(signed))
	if err != nil {
		return verifiedCheckpoint{}, err
	}
	c := verifiedCheckpoint{logName: n.Sigs[0].Name}
	lines := strings.Split(n.Text, "\n")
	if len(lines) != 4 {
		return verifiedCheckpoint{}, fmt.Errorf("the signed note is not a checkpoint: found %d lines, expected 3 with LOG/PARTITION, the tree size and the root hash", len(lines)-1)
	}
	partitionText, hasLogName := strings.CutPrefix(lines[0], c.logName+"/")
	if !hasLogName {
		return verifiedCheckpoint{}, fmt.Errorf("the signed note is not a checkpoint: the first line is %.80q, expected %s/PARTITION", lines[0], c.logName)
	}
	partitionText, restoreText, isRestored := strings.Cut(partitionText, restoreSeparator)
	if isRestored {
		restoredAt, err := strconv.ParseUint(restoreText, 10, 62)
		if err != nil {
			return verifiedCheckpoint{}, fmt.Errorf("the signed note is not a checkpoint: parse the restore time: %w", err)
		}
		c.restoredAt = events.Time(restoredAt)
	}
	partition, partitionErr := strconv.ParseUint(partitionText, 10, 16)
	size, sizeErr := strconv.ParseUint(lines[1], 10, 62)
	hash, hashErr := tlog.ParseHash(lines[2])
	if err := errors.Join(partitionErr, sizeErr, hashErr); err != nil {
		return verifiedCheckpoint{}, fmt.Errorf("the signed note is not a checkpoint: parse the partition, tree size and root hash: %w", err)
	}
	c.partition, c.Tree = int(partition), tlog.Tree{N: int64(size), Hash: hash}
	return c, nil
}

// checkpointPattern matches a complete checkpoint: three lines, a blank line, and writ's Ed25519 signature among any other
// signatures. A match need not start a line, because a torn write may precede it.
var checkpointPattern = sync.OnceValue(func() *regexp.Regexp {
	const origin, otherSignatures = `writ/[0-9a-f]+`, `(?:— \S+ \S+\n)*`
	return regexp.MustCompile(origin + `/\d+(?:` + restoreSeparator + `\d+)?\n\d+\n\S+\n\n` + otherSignatures + `— ` + origin + ` [A-Za-z0-9+/]{91}=(?:\n` + otherSignatures + `)?`)
})

// Fragment is text in a checkpoint file that is not a complete checkpoint, such as the remains of a torn write.
type Fragment struct {
	// Line is the number of the line on which Text starts.
	Line int
	Text string
}

// ParseCheckpoints splits the text of a checkpoint file into complete checkpoints and fragments. It verifies no signatures. It
// returns an error if text contains no complete checkpoint.
func ParseCheckpoints(text string) (notes []string, fragments []Fragment, err error) {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	line, offset := 1, 0
	for _, match := range append(checkpointPattern().FindAllStringIndex(text, -1), []int{len(text), len(text)}) {
		gap := text[offset:match[0]]
		if fragment := strings.TrimSpace(gap); fragment != "" {
			fragments = append(fragments, Fragment{Line: line + strings.Count(gap[:strings.Index(gap, fragment)], "\n"), Text: fragment})
		}
		if match[0] < match[1] {
			notes = append(notes, strings.TrimSuffix(text[match[0]:match[1]], "\n")+"\n")
		}
		line, offset = line+strings.Count(text[offset:match[1]], "\n"), match[1]
	}
	if len(notes) == 0 {
		return nil, nil, fmt.Errorf("the file contains no complete checkpoint in its %d bytes: expected a signed note", len(text))
	}
	return notes, fragments, nil
}
