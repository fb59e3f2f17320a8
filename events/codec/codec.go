// Package codec encodes and decodes writ's stored and internal values as msgpack. It uses a type's generated methods if it has
// them, as the types of package events do, and reflection otherwise. Reflection alone would be a quarter of the CPU cost of a
// call.
package codec

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/tinylib/msgp/msgp"
	"github.com/vmihailenco/msgpack/v5"
)

var bufferPool = sync.Pool{New: func() any { return new([]byte) }}

// Encode returns the msgpack encoding of v. It panics if T cannot be encoded.
func Encode[T any](v *T) []byte {
	buf := bufferPool.Get().(*[]byte)
	defer bufferPool.Put(buf)
	*buf = Append((*buf)[:0], v)
	return bytes.Clone(*buf)
}

// Append appends the msgpack encoding of v to dst. It panics if T cannot be encoded.
func Append[T any](dst []byte, v *T) []byte {
	var err error
	switch typed := any(v).(type) {
	case msgp.Marshaler:
		dst, err = typed.MarshalMsg(dst)
	case *string: // fast path: two of the three projection rows of an operation are strings
		dst = msgp.AppendString(dst, *typed)
	default:
		dst, err = appendByReflection(dst, v)
	}
	if err != nil {
		panic(fmt.Sprintf("encode %T: %v", v, err))
	}
	return dst
}

func appendByReflection[T any](dst []byte, v *T) ([]byte, error) {
	buf := bytes.NewBuffer(dst)
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(buf)
	enc.UseCompactInts(true)
	err := enc.Encode(v)
	return buf.Bytes(), err
}

// Decode decodes the output of Encode. data must be trusted: written by writ itself, or authenticated by a MAC or signature. The
// result may alias data, so the caller must not modify data afterwards.
func Decode[T any](data []byte) (*T, error) {
	v := new(T)
	var err error
	if generated, ok := any(v).(msgp.Unmarshaler); ok {
		_, err = generated.UnmarshalMsg(data)
	} else {
		err = msgpack.Unmarshal(data, v)
	}
	if err != nil {
		return nil, fmt.Errorf("decode %T: %w", v, err)
	}
	return v, nil
}
