package mcpwire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strconv"
	"time"
)

// ReplaceLineBreaks replaces each CR and LF in the JSON text with a space, in place. They can occur only between tokens, so the
// value is unchanged.
func ReplaceLineBreaks(text []byte) {
	for _, c := range []byte("\n\r") {
		for rest := text; ; {
			i := bytes.IndexByte(rest, c)
			if i < 0 {
				break
			}
			rest[i], rest = ' ', rest[i:]
		}
	}
}

// Frame is the text of one message. The caller owns its memory.
type Frame struct {
	// Text is the message, or only its outline if TooLarge or Overflowed is set.
	Text []byte
	// TooLarge reports that the message exceeded Reader.Limit, so Text has only the short values of its two outer levels.
	TooLarge bool
	// Overflowed reports that the message was written to Reader.Overflow, and that Text is only its outline.
	Overflowed bool
}

// Reader reads messages in bounded memory.
type Reader struct {
	Input *bufio.Reader
	// Limit returns the size in bytes above which only a message's outline is retained. It is called repeatedly while a message is
	// read.
	Limit func() int
	// MaxDiscardBytes is the number of bytes that are read after a message has exceeded Limit. Beyond that, the partial outline is
	// returned and the stream is no longer usable. Zero means no limit.
	MaxDiscardBytes int
	// Overflow, if set, receives each message that is larger than OverflowSize and within Limit, instead of Frame.Text.
	Overflow     io.Writer
	OverflowSize int
	// LastEventID and RetryDelay are the last id and retry fields of an event stream.
	LastEventID string
	RetryDelay  time.Duration

	// eventType is the event field of the last event.
	eventType []byte

	text    []byte
	outline *outline
	// overflowBytes is the number of bytes of the current message written to Overflow. It is reset to zero if the message exceeds
	// Limit.
	overflowBytes int
}

var errDiscardLimit = errors.New("the message is too large to discard: its size exceeds Reader.MaxDiscardBytes")

func (r *Reader) appendChunk(chunk []byte) error {
	if r.outline == nil {
		size, limit := len(r.text)+len(chunk), r.Limit()
		if size <= limit && (r.Overflow == nil || size <= r.OverflowSize) {
			r.text = append(r.text, chunk...)
			return nil
		}
		buffered := r.text
		r.outline, r.text = new(outline), nil
		if size <= limit {
			return r.writeOverflow(append(buffered, chunk...))
		}
		r.outline.consumeChunk(buffered)
		r.outline.byteCount = 0
	}
	if r.overflowBytes > 0 {
		if r.overflowBytes+len(chunk) <= r.Limit() {
			return r.writeOverflow(chunk)
		}
		r.overflowBytes, r.outline.byteCount = 0, 0
	}
	r.outline.consumeChunk(chunk)
	if r.MaxDiscardBytes > 0 && r.outline.byteCount > r.MaxDiscardBytes {
		return errDiscardLimit
	}
	return nil
}

func (r *Reader) writeOverflow(chunk []byte) error {
	r.outline.consumeChunk(chunk)
	r.overflowBytes += len(chunk)
	_, err := r.Overflow.Write(chunk)
	return err
}

func (r *Reader) finishFrame(err error) (Frame, error) {
	text, outline, overflowed := r.text, r.outline, r.overflowBytes > 0
	r.text, r.outline, r.overflowBytes = nil, nil, 0
	switch {
	case errors.Is(err, errDiscardLimit):
		return Frame{Text: outline.closeContainers(), TooLarge: true}, nil
	case err != nil:
		return Frame{}, err
	case outline != nil:
		return Frame{Text: outline.text, TooLarge: !overflowed, Overflowed: overflowed}, nil
	}
	return Frame{Text: text}, nil
}

// readLineRemainder reads to the end of the line that starts with chunk, which ReadSlice returned with err. If retain is set, it
// appends the line to the current message.
func (r *Reader) readLineRemainder(chunk []byte, err error, retain bool) error {
	for {
		if retain {
			if err := r.appendChunk(chunk); err != nil {
				return err
			}
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		chunk, err = r.Input.ReadSlice('\n')
	}
}

// ReadLine reads the next line as one message.
func (r *Reader) ReadLine() (Frame, error) {
	chunk, err := r.Input.ReadSlice('\n')
	err = r.readLineRemainder(chunk, err, true)
	if errors.Is(err, io.EOF) && (len(r.text) > 0 || r.overflowBytes > 0) {
		err = nil
	}
	return r.finishFrame(err)
}

// ReadBody reads the remaining input as one message.
func (r *Reader) ReadBody() (Frame, error) {
	for {
		chunk, err := r.Input.ReadSlice('\n')
		if err = r.readLineRemainder(chunk, err, true); errors.Is(err, io.EOF) {
			return r.finishFrame(nil)
		} else if err != nil {
			return r.finishFrame(err)
		}
	}
}

// ReadEvent returns the data of the next server-sent event whose data is not empty.
func (r *Reader) ReadEvent() (Frame, error) {
	id := r.LastEventID
	r.eventType = r.eventType[:0]
	for {
		chunk, err := r.Input.ReadSlice('\n')
		field, value, _ := bytes.Cut(chunk, []byte(":"))
		switch string(field) {
		case "\n", "\r\n":
			r.LastEventID = id // the blank line completes the event
			if r.outline != nil || len(bytes.TrimSpace(r.text)) > 0 {
				return r.finishFrame(nil)
			}
			r.text, r.eventType = nil, r.eventType[:0]
		case "event":
			r.eventType = append(r.eventType[:0], bytes.TrimSpace(value)...)
		case "id":
			id = string(bytes.TrimSpace(value))
		case "retry":
			if millis, err := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 31); err == nil {
				r.RetryDelay = time.Duration(millis) * time.Millisecond
			}
		}
		if err := r.readLineRemainder(value, err, string(field) == "data"); err != nil {
			return r.finishFrame(err)
		}
	}
}

// HasEventType reports whether the event that ReadEvent last returned has the type name.
func (r *Reader) HasEventType(name string) bool { return string(r.eventType) == name }
