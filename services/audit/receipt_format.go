package audit

import (
	"golang.org/x/mod/sumdb/tlog"

	"writ/events"
	"writ/events/fileformat"
)

// A receipt is a signed note of two lines, the format line and a receiptBody as JSON. docs/receipts.md specifies it.
var receiptFormat = fileformat.FileFormat{Kind: "receipt", Version: 1}

// ReceiptPrefix is the start of every receipt.
const ReceiptPrefix = "writ receipt "

const maxReceiptBytes = 256 << 20

type receiptBody struct {
	OpID      string      `json:"operation"`
	CreatedAt events.Time `json:"created"`
	// State is the operation's state at CreatedAt. Only the receipt's signature supports it.
	State        events.State `json:"state"`
	Endorsements []string     `json:"endorsements,omitempty"`
	Checkpoint   string       `json:"checkpoint"`
	// Records are in log order.
	Records []receiptRecord `json:"records"`
	Rule    *receiptRule    `json:"rule,omitempty"`
	// Keys are the operation's own payload keys, and Blobs the ciphertexts of its stored payloads.
	Keys  []disclosedKey `json:"keys,omitempty"`
	Blobs [][]byte       `json:"blobs,omitempty"`
}

// inclusionProof proves that Leaf is at Index of a Merkle tree.
type inclusionProof struct {
	Index int64            `json:"index"`
	Leaf  []byte           `json:"leaf"`
	Path  tlog.RecordProof `json:"path"`
}

// receiptRecord is a record's stored bytes, with the proof of its merkleLeaf.
type receiptRecord struct {
	inclusionProof `json:",inline"`
	Data           []byte `json:"data"`
}

// receiptRule proves a leaf of a ruleTree of TreeSize leaves, whose root is the digest in the merkleLeaf of Configuration.
type receiptRule struct {
	inclusionProof `json:",inline"`
	TreeSize       int64          `json:"size"`
	Configuration  inclusionProof `json:"configuration"`
}
