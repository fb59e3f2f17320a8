// Package events defines the data model that all services share: the commands
// sent to the policy service, the events and records that it appends to the log,
// and the operations, grants and contracts derived from them. It does no I/O.
//
// The msgpack tags are part of the storage format. The methods in codec_gen.go are
// generated from them: after changing a tagged type, run make generate.
package events
