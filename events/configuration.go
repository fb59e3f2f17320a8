package events

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"
)

// ComputeDigest returns a hex hash of c.Policy and c.Settings.
func (c *Configure) ComputeDigest() string {
	content := c.Policy
	if c.Settings != nil {
		content, _ = c.Settings.MarshalMsg(slices.Clone(content)) // Settings has no field that can fail to encode
	}
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:16])
}

// Retention returns RetentionMillis as a duration. It returns zero for a nil s.
func (s *Settings) Retention() time.Duration {
	if s == nil {
		return 0
	}
	return time.Duration(s.RetentionMillis) * time.Millisecond
}
