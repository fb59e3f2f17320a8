package codec

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"writ/events"
)

// fillFields recursively sets every encoded field of v to a non-zero value derived from counter, which it increments.
func fillFields(v reflect.Value, counter *int) {
	*counter++
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fillFields(v.Elem(), counter)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("msgpack") != "-" {
				fillFields(value, counter)
			}
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fillFields(v.Index(0), counter)
	case reflect.Array:
		fillFields(v.Index(0), counter)
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fillFields(key, counter)
		fillFields(value, counter)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.String:
		v.SetString(strings.Repeat("x", 1+*counter%50))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(int64(*counter))
	default:
		v.SetUint(uint64(1 + *counter%200))
	}
}

// checkGeneratedCodec compares the generated codec of T with the reflection-based codec, which is always up to date.
func checkGeneratedCodec[T any](t *testing.T) {
	t.Helper()
	want := new(T)
	fillFields(reflect.ValueOf(want).Elem(), new(int))
	reflectionEncoded, err := appendByReflection(nil, want)
	if err != nil {
		t.Fatal(err)
	}
	for _, data := range [][]byte{Encode(want), reflectionEncoded} {
		generatedDecoded, err := Decode[T](data)
		reflectionDecoded := new(T)
		if err := errors.Join(err, msgpack.Unmarshal(data, reflectionDecoded)); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(generatedDecoded, want) || !reflect.DeepEqual(reflectionDecoded, want) {
			t.Fatalf("a field of %T changed in a round trip: give the field a unique msgpack tag, and run make generate", want)
		}
	}
}

func TestGeneratedCodecsRoundTripEveryField(t *testing.T) {
	checkGeneratedCodec[events.Record](t)
	checkGeneratedCodec[events.Response](t)
	checkGeneratedCodec[events.MessageBatch](t)
	checkGeneratedCodec[events.Handle](t)
}
