package logentry

import "crypto/sha256"

// DecodeHeader decodes the header of raw without verifying its MAC, so that tests can fuzz the decoder.
func DecodeHeader(raw []byte) (*Entry, error) { return decodeHeader(raw, sha256.Sum256(raw)) }
