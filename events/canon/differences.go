package canon

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"slices"
	"strconv"
)

// MaxDifferences is the maximum number of pointers that ListDifferences returns.
const MaxDifferences = 20

// ListDifferences returns the JSON pointers of the first fields in which a and b differ, or nil if they are equal. The empty
// pointer denotes the whole document. A difference more than eight levels deep is reported at its ancestor on the eighth level.
func ListDifferences(a, b []byte) []string {
	canonicalA, errA := Canonicalize(a)
	canonicalB, errB := Canonicalize(b)
	if errA == nil && errB == nil {
		return appendDifferences(nil, "", canonicalA, canonicalB, 8)
	}
	if bytes.Equal(a, b) {
		return nil
	}
	return []string{""}
}

func appendDifferences(pointers []string, pointer jsontext.Pointer, a, b jsontext.Value, remainingDepth int) []string {
	if len(pointers) == MaxDifferences || bytes.Equal(a, b) {
		return pointers
	}
	var objectA, objectB map[string]jsontext.Value
	var arrayA, arrayB []jsontext.Value
	switch canDescend := remainingDepth > 0 && a.Kind() == b.Kind(); {
	case canDescend && json.Unmarshal(a, &objectA) == nil && json.Unmarshal(b, &objectB) == nil:
		names := slices.AppendSeq(slices.Collect(maps.Keys(objectA)), maps.Keys(objectB))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			pointers = appendDifferences(pointers, pointer.AppendToken(name), objectA[name], objectB[name], remainingDepth-1)
		}
	case canDescend && json.Unmarshal(a, &arrayA) == nil && json.Unmarshal(b, &arrayB) == nil && len(arrayA) == len(arrayB):
		for i := range arrayA {
			pointers = appendDifferences(pointers, pointer.AppendToken(strconv.Itoa(i)), arrayA[i], arrayB[i], remainingDepth-1)
		}
	default:
		pointers = append(pointers, Truncate(string(pointer), 200))
	}
	return pointers
}
