package main

import (
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestReadKeysIgnoresTypedText(t *testing.T) {
	for typed, want := range map[string]string{"y": "y", "y\r": "y", "add a test": "\x00", "yy": "\x00", "\x1b[A": "\x00", "na\x03": "\x03\x00"} {
		synctest.Test(t, func(t *testing.T) {
			reader, writer := io.Pipe()
			go func() {
				for _, key := range []byte(typed) {
					_, _ = writer.Write([]byte{key})
					time.Sleep(200 * time.Millisecond)
				}
				time.Sleep(time.Minute)
				_ = writer.Close()
			}()
			var got []byte
			for key := range readKeys(reader) {
				got = append(got, key)
			}
			if string(got) != want {
				t.Errorf("typing %q sent %q, want %q", typed, got, want)
			}
		})
	}
}
