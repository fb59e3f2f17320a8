package audit

import (
	"bytes"

	"github.com/tinylib/msgp/msgp"

	"writ/events"
)

// The functions of this file read the records that all tenants share. They are safe on untrusted input, unlike codec.Decode.

// sharedRecordPrefix is the first field of a record without a tenant. It follows the one-byte map header.
var sharedRecordPrefix = []byte("\xa1n\xa0")

// locateField returns the encoded value at path in nested msgpack maps, or an empty slice.
func locateField(data []byte, path ...string) []byte {
	for _, key := range path {
		data = msgp.Locate(key, data)
	}
	return data
}

// readSharedKind returns the kind of the first event of a shared record. It returns "" for any other data.
func readSharedKind(record []byte) events.Kind {
	if len(record) == 0 || !bytes.HasPrefix(record[1:], sharedRecordPrefix) {
		return ""
	}
	count, first, err := msgp.ReadArrayHeaderBytes(locateField(record, "e"))
	if err != nil || count == 0 {
		return ""
	}
	kind, _, _ := msgp.ReadStringBytes(locateField(first, "k")) // the kind is empty on error
	return events.Kind(kind)
}

// readInteger returns the integer at path in record, or zero if there is none.
func readInteger(record []byte, path ...string) int64 {
	value, _, _ := msgp.ReadInt64Bytes(locateField(record, path...)) // the value is zero on error
	return value
}

// restoreRecord is the content of a record with a LogRestored event.
type restoreRecord struct {
	events.Restore
	Time      events.Time
	isFormat2 bool
}

// findRestore returns the restore that record states, or nil.
func findRestore(record []byte) *restoreRecord {
	if readSharedKind(record) != events.LogRestored {
		return nil
	}
	r := &restoreRecord{Time: events.Time(readInteger(record, "t")), isFormat2: readInteger(record, "v") >= events.Rules2}
	if _, err := r.UnmarshalMsg(locateField(record, "c", "s", "r")); err != nil {
		return nil
	}
	return r
}
