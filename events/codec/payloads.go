package codec

import (
	"bytes"

	"writ/events"
)

// blobFieldPrefix is the msgpack encoding of the tag of events.Sealed.BlobHash, followed by the header of a 64-byte string.
var blobFieldPrefix = []byte("\xa1b\xd9\x40")

// ListStoredPayloads returns the payloads in encodedRecord whose ciphertext is stored outside the log. It skips decoding if
// encodedRecord does not contain blobFieldPrefix.
func ListStoredPayloads(encodedRecord []byte) ([]events.Sealed, error) {
	if !bytes.Contains(encodedRecord, blobFieldPrefix) {
		return nil, nil
	}
	record, err := Decode[events.Record](encodedRecord)
	if err != nil {
		return nil, err
	}
	var stored []events.Sealed
	for _, payload := range record.ListPayloads() {
		if payload.Sealed.BlobHash != "" {
			stored = append(stored, payload.Sealed)
		}
	}
	return stored, nil
}
