package mcpwire

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func newTestReader(text string, limit int) *Reader {
	return &Reader{Input: bufio.NewReaderSize(strings.NewReader(text), 16), Limit: func() int { return limit }}
}

func TestSplitUniquePreservesValueBytes(t *testing.T) {
	o, err := SplitUnique([]byte(` { "a" : 9007199254740993 , "b\u0021":{"c": [1.50, "x"]}} `))
	if got, want := string(o.Encode()), `{"a":9007199254740993,"b!":{"c": [1.50, "x"]}}`; err != nil || got != want {
		t.Fatalf("got %s, %v; want %s", got, err, want)
	}
	for _, invalid := range []string{``, `[]`, `{"a":1,"a":2}`, `{"b":1,"\u0062":2}`, `{} {}`, `{"a":`} {
		if _, err := SplitUnique([]byte(invalid)); err == nil {
			t.Errorf("SplitUnique(%s) succeeded, want an error", invalid)
		}
	}
}

func TestReadEvent(t *testing.T) {
	r := newTestReader(": hello\n\nid: 1\ndata:\n\nretry: 20\r\nevent: message\r\ndata: {\"a\":\r\ndata: \"a long enough value\"}\r\n\r\nid: 2\ndata: {", 100)
	frame, err := r.ReadEvent()
	if err != nil || Split(frame.Text).GetString("a") != "a long enough value" || r.RetryDelay.Milliseconds() != 20 {
		t.Fatalf("ReadEvent = %q, %v with retry delay %v; want the two data lines and 20ms", frame.Text, err, r.RetryDelay)
	}
	if _, err := r.ReadEvent(); err == nil || r.LastEventID != "1" {
		t.Fatalf("ReadEvent of a truncated event returned %v with last event ID %q, want an error and ID 1", err, r.LastEventID)
	}
}

func TestReadBodyOutlinesTruncatedMessage(t *testing.T) {
	r := newTestReader(`{"id":7,"result":{"isError":true,"content":[{"text":"`+strings.Repeat("x", 9000), 20)
	r.MaxDiscardBytes = 1000
	frame, err := r.ReadBody()
	if want := `{"id":7,"result":{"isError":true,"content":[]}}`; err != nil || !frame.TooLarge || string(frame.Text) != want {
		t.Fatalf("got %s, %v; want %s", frame.Text, err, want)
	}
}

func TestHeadersRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.OneOf(rapid.String(), rapid.StringMatching(`=\?base64\?[a-z]{0,4}\?=`)).Draw(t, "s")
		encoded := EncodeHeader(s)
		if got, ok := DecodeHeader(encoded); !ok || got != s || strings.ContainsAny(encoded, "\r\n\x00") {
			t.Fatalf("%q encoded as %q and decoded as %q, want a lossless round trip without control characters", s, encoded, got)
		}
	})
}

// FuzzOutline checks that, for any result, the outline contains the id that follows the result, and that the next line is intact.
func FuzzOutline(f *testing.F) {
	for _, seed := range []string{`{"a":"}\\\"","id":1}`, `[[[[{"id":2}]]]]`, `"` + strings.Repeat(`\\`, 300) + `"`, `{"a":{"b":"\"]"}}`, `{"`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, result []byte) {
		ReplaceLineBreaks(result)
		r := newTestReader(`{"result":`+string(result)+`,"id":42}`+"\n{}\n", 8)
		frame, err := r.ReadLine()
		if err != nil || !frame.TooLarge {
			t.Fatalf("ReadLine returned %v with TooLarge = %v, want no error and true", err, frame.TooLarge)
		}
		if jsontext.Value(result).IsValid() && len(result) < 4096 && string(Split(frame.Text).Get("id")) != "42" {
			t.Fatalf("the outline for result %s is %s, want id 42", result, frame.Text)
		}
		if nextFrame, _ := r.ReadLine(); string(nextFrame.Text) != "{}\n" {
			t.Fatalf("next line = %q, want {}", nextFrame.Text)
		}
	})
}

func FuzzEvent(f *testing.F) {
	f.Add([]byte("id: 1\ndata: {\"a\":1}\n\n:\n\ndata: " + strings.Repeat("[", 90) + "\n\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		r := newTestReader(string(text), 64)
		for {
			frame, err := r.ReadEvent()
			if err != nil {
				return
			}
			if !frame.TooLarge && (len(frame.Text) > 64 || len(bytes.TrimSpace(frame.Text)) == 0) {
				t.Fatalf("event data = %q, want non-empty data within the limit", frame.Text)
			}
		}
	})
}
