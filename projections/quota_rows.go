package projections

import "writ/events"

// quotaAccount summarizes the stored charges of one key of one quota. They are numbered in time order, and some may have expired.
type quotaAccount struct {
	// The indexes of the stored charges are in [FirstIndex, NextIndex).
	FirstIndex uint64 `msgpack:"f,omitempty"`
	NextIndex  uint64 `msgpack:"n"`
	Total      string `msgpack:"t"`
}

// quotaNode is one charge at level 0. At a higher level it is the sum of an aligned block of charges, and it exists while all of
// them are stored. The blocks let a search skip n charges in O(log n) reads.
type quotaNode struct {
	// Time is the time of the newest charge that the node covers.
	Time   events.Time `msgpack:"t"`
	Amount string      `msgpack:"a"`
	// CallRef identifies the charged operation, because the indexes of a key restart once all its charges have expired.
	CallRef events.Ref `msgpack:"c,omitempty"`
	// NextKey is the key of the next charge in the same ledger, or zero.
	NextKey events.Hash `msgpack:"k"`
}
