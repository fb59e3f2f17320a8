package vault

import (
	"hash/maphash"
	"sync/atomic"

	"writ/events/sealing"
)

// operationKeyCache is a direct-mapped cache of derived keys. One operation seals
// or opens about five payloads, and with the cache derives its key once, without a lock.
type operationKeyCache struct {
	seed  maphash.Seed
	slots [4096]atomic.Pointer[operationKey]
}

type operationKey struct {
	operationID string
	key         *sealing.Key
}

// deriveKey returns the key for operationID derived from parent. The result has parent's ID.
func (c *operationKeyCache) deriveKey(parent *sealing.Key, operationID string) (*sealing.Key, error) {
	slot := &c.slots[maphash.String(c.seed, operationID)%uint64(len(c.slots))]
	if cached := slot.Load(); cached != nil && cached.operationID == operationID && cached.key.ID() == parent.ID() {
		return cached.key, nil
	}
	secret, err := parent.DeriveOperationSecret(operationID)
	if err != nil {
		return nil, err
	}
	key, err := sealing.NewKey(parent.ID(), secret)
	if err == nil {
		slot.Store(&operationKey{operationID, key})
	}
	return key, err
}

// evictKeys drops the keys that were derived from the key with parentID.
func (c *operationKeyCache) evictKeys(parentID string) {
	for i := range c.slots {
		if cached := c.slots[i].Load(); cached != nil && cached.key.ID() == parentID {
			c.slots[i].CompareAndSwap(cached, nil)
		}
	}
}
