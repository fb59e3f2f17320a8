package eventlog

import (
	"sync"

	"writ/events/logentry"
)

const (
	maxCachedEntryBytes = 16 << 20
	// entryOverheadBytes estimates the memory that a cached entry needs in addition to its encoding.
	entryOverheadBytes = 128
)

type entryID struct {
	partition int
	seq       uint64
}

// entryCache holds the newest durable entries that this node appended or followed. When a queued call starts, both its leader and
// its executor read its entry again, and one request for each would limit the queue's throughput.
type entryCache struct {
	mu             sync.Mutex
	encodedByID    map[entryID][]byte
	insertionOrder []entryID
	byteCount      int
}

func (c *entryCache) addEntry(partition int, head logentry.Head, raw []byte) {
	id := entryID{partition, head.Seq}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.encodedByID == nil {
		c.encodedByID = map[entryID][]byte{}
	} else if c.encodedByID[id] != nil {
		return
	}
	c.encodedByID[id], c.insertionOrder, c.byteCount = raw, append(c.insertionOrder, id), c.byteCount+len(raw)+entryOverheadBytes
	for ; c.byteCount > maxCachedEntryBytes; c.insertionOrder = c.insertionOrder[1:] {
		c.byteCount -= len(c.encodedByID[c.insertionOrder[0]]) + entryOverheadBytes
		delete(c.encodedByID, c.insertionOrder[0])
	}
}

func (c *entryCache) getEntry(partition int, seq uint64) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.encodedByID[entryID{partition, seq}]
}

func (c *entryCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.encodedByID, c.insertionOrder, c.byteCount = nil, nil, 0
}
