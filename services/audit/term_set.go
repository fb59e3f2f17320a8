package audit

import (
	"encoding/binary"
	"slices"
)

// termSet requires a record to have any one of its terms. It maps a bucket to the low four bytes of the terms in that bucket.
type termSet map[int]map[uint32]bool

func (s termSet) add(f indexField, t indexTerm) {
	if t == 0 {
		return
	}
	bucket := t.computeBucket(f)
	if s[bucket] == nil {
		s[bucket] = map[uint32]bool{}
	}
	s[bucket][uint32(t)] = true
}

// findSetOffsets returns the ascending offsets of the records in segment number that have a term of set.
func (v *partitionView) findSetOffsets(number int64, set termSet) (offsets []int, err error) {
	for bucket, terms := range set {
		postings, err := v.readPostings(number, bucket)
		if err != nil {
			return nil, err
		}
		for posting := range slices.Chunk(postings, postingSize) {
			if terms[binary.BigEndian.Uint32(posting)] {
				offsets = append(offsets, int(binary.BigEndian.Uint16(posting[4:]))&^readOnlyFlag)
			}
		}
	}
	slices.Sort(offsets)
	return slices.Compact(offsets), nil
}
