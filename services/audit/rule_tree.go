package audit

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/tinylib/msgp/msgp"
	"golang.org/x/mod/sumdb/tlog"

	"writ/events"
	"writ/events/logentry"
)

// A ruleTree is a Merkle tree over a configuration record, which lets a receipt prove one rule without disclosing the others. Its
// first leaf is the record. Each other leaf is a salt, its index, the record's time, a kind, and the JSON of one rule or quota.
type ruleTree struct {
	leaves       [][]byte
	storedHashes []tlog.Hash
}

// The kinds of a leaf in a ruleTree.
const (
	leafKindRule  = 'r'
	leafKindQuota = 'q'
)

const ruleLeafHeaderSize = sha256.Size + 8 + 8 + 1

// computeRecordDigest returns the digest of record in its merkleLeaf: the root of its ruleTree if it has one, and otherwise its
// SHA-256. The two cannot collide, because a record starts with a map header, and the input of a tree's hash with 0 or 1.
func computeRecordDigest(record []byte) [sha256.Size]byte {
	if tree := buildRuleTree(record); tree != nil {
		root, _ := tlog.TreeHash(int64(len(tree.leaves)), tree) // ReadHashes cannot fail
		return root
	}
	return sha256.Sum256(record)
}

// buildRuleTree returns nil unless record activates a configuration in format 2. It is safe on untrusted input.
func buildRuleTree(record []byte) *ruleTree {
	var encodedPolicy []byte
	switch readSharedKind(record) {
	case events.Configured:
		encodedPolicy = locateField(record, "c", "s", "c", "p")
	case events.SharedConfigCopied:
		encodedPolicy = locateField(record, "c", "s", "m", "s", "p")
	default:
		return nil
	}
	var policy struct {
		Rules  []jsontext.Value `json:"rules"`
		Quotas []jsontext.Value `json:"quotas"`
	}
	policyJSON, _, err := msgp.ReadBytesZC(encodedPolicy)
	if err != nil || len(record) > logentry.MaxEntrySize || readInteger(record, "v") < events.Rules2 || json.Unmarshal(policyJSON, &policy, jsontext.AllowInvalidUTF8(true)) != nil {
		return nil
	}
	tree, saltKey, encodedTime := new(ruleTree), sha256.Sum256(record), binary.BigEndian.AppendUint64(nil, uint64(readInteger(record, "t")))
	tree.addLeaf(record)
	for i, definition := range slices.Concat(policy.Rules, policy.Quotas) {
		kind := byte(leafKindRule)
		if i >= len(policy.Rules) {
			kind = leafKindQuota
		}
		index, salt := binary.BigEndian.AppendUint64(nil, uint64(i+1)), hmac.New(sha256.New, saltKey[:])
		salt.Write(index)
		tree.addLeaf(slices.Concat(salt.Sum(nil), index, encodedTime, []byte{kind}, definition))
	}
	return tree
}

func (t *ruleTree) addLeaf(leaf []byte) {
	hashes, _ := tlog.StoredHashes(int64(len(t.leaves)), leaf, t) // ReadHashes cannot fail
	t.leaves, t.storedHashes = append(t.leaves, leaf), append(t.storedHashes, hashes...)
}

// ReadHashes implements tlog.HashReader.
func (t *ruleTree) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		hashes[i] = t.storedHashes[index]
	}
	return hashes, nil
}

// ruleLeaf is a parsed leaf of a ruleTree, other than the first.
type ruleLeaf struct {
	// name is the value of Event.Rule that refers to the definition.
	name       string
	time       events.Time
	definition jsontext.Value
}

func parseRuleLeaf(index int64, leaf []byte) (ruleLeaf, error) {
	if index < 1 || len(leaf) <= ruleLeafHeaderSize {
		return ruleLeaf{}, fmt.Errorf("leaf %d has %d bytes, expected an index of at least 1 and more than %d bytes", index, len(leaf), ruleLeafHeaderSize)
	}
	if stored := binary.BigEndian.Uint64(leaf[sha256.Size:]); stored != uint64(index) {
		return ruleLeaf{}, fmt.Errorf("the leaf has the index %d, expected %d", stored, index)
	}
	parsed := ruleLeaf{time: events.Time(binary.BigEndian.Uint64(leaf[sha256.Size+8:])), definition: leaf[ruleLeafHeaderSize:]}
	var named struct {
		Name string `json:"name"`
	}
	if err := json.Unmarshal(parsed.definition, &named, jsontext.AllowInvalidUTF8(true)); err != nil {
		return ruleLeaf{}, fmt.Errorf("decode the definition: %w", err)
	}
	switch parsed.name = named.Name; {
	case leaf[ruleLeafHeaderSize-1] == leafKindQuota:
		parsed.name = events.QuotaRulePrefix + named.Name
	case named.Name == "":
		parsed.name = fmt.Sprintf("rule %d", index)
	}
	return parsed, nil
}
