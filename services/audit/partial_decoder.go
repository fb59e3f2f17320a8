package audit

import (
	"github.com/tinylib/msgp/msgp"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
)

// partialDecoder decodes only the fields that the index needs from the most common records. It does not allocate, and is several
// times faster than codec.Decode, to which it falls back for other records. The returned record is valid until the next call, and
// its strings alias the encoded bytes.
type partialDecoder struct {
	fieldReader

	record    events.Record
	principal events.Principal
	call      events.Call
	run       events.Run
	fetch     events.Fetch
	events    [4]events.Event
	works     [4]events.Work
	claims    [4]events.Claim
}

func (d *partialDecoder) decodeFrame(f logentry.Frame) (*events.Record, error) {
	if f.Decoded != nil {
		return f.Decoded, nil
	}
	return d.decode(f.Data)
}

func (d *partialDecoder) decode(data []byte) (*events.Record, error) {
	d.rest, d.needsFullDecode, d.record = data, false, events.Record{}
	for range d.readMapHeader() {
		switch d.readString() {
		case "n":
			d.record.Tenant = d.readString()
		case "t":
			d.record.Time = events.Time(d.readInt())
		case "c":
			d.decodeCommand(&d.record.Command)
		case "e":
			d.decodeEvents()
		case "v":
			d.record.Rules = int(d.readInt())
		default:
			d.needsFullDecode = true
		}
	}
	if d.needsFullDecode {
		return codec.Decode[events.Record](data)
	}
	return &d.record, nil
}

// fieldReader reads msgpack values in sequence. The strings that it returns alias the input.
type fieldReader struct {
	rest []byte
	// needsFullDecode is set if the input is malformed or has a field that partial decoding does not support.
	needsFullDecode bool
}

// advance continues at rest. After an error it discards the remaining input, so every later read fails immediately.
func (r *fieldReader) advance(rest []byte, err error) {
	if r.rest = rest; err != nil {
		r.rest, r.needsFullDecode = nil, true
	}
}

func (r *fieldReader) skipValue() { r.advance(msgp.Skip(r.rest)) }

func (r *fieldReader) readMapHeader() int {
	n, rest, err := msgp.ReadMapHeaderBytes(r.rest)
	r.advance(rest, err)
	return min(int(n), len(r.rest))
}

func (r *fieldReader) readString() string {
	b, rest, err := msgp.ReadStringZC(r.rest)
	r.advance(rest, err)
	return msgp.UnsafeString(b)
}

func (r *fieldReader) readInt() int64 {
	n, rest, err := msgp.ReadInt64Bytes(r.rest)
	r.advance(rest, err)
	return n
}

func (d *partialDecoder) decodeCommand(c *events.Command) {
	for range d.readMapHeader() {
		switch d.readString() {
		case "b":
			c.Principal = d.decodePrincipal()
		case "c":
			c.Call = d.decodeCall()
		case "f":
			c.Fetch = &d.fetch
			d.skipValue()
		case "i", "w", "r", "a":
			d.skipValue()
		default:
			d.rest, d.needsFullDecode = nil, true
		}
	}
}

func (d *partialDecoder) decodePrincipal() *events.Principal {
	d.principal.Subject, d.principal.Actor = "", ""
	for range d.readMapHeader() {
		switch d.readString() {
		case "s":
			d.principal.Subject = d.readString()
		case "a":
			d.principal.Actor = d.readString()
		default:
			d.skipValue()
		}
	}
	return &d.principal
}

func (d *partialDecoder) decodeCall() *events.Call {
	d.call.Tool, d.call.Traceparent, d.call.CorrelationID, d.call.Key, d.call.Run = "", "", "", "", nil
	for range d.readMapHeader() {
		switch d.readString() {
		case "t":
			d.call.Tool = d.readString()
		case "k":
			d.call.Key = d.readString()
		case "ru":
			d.call.Run, d.run.Hash = &d.run, events.Hash{}
			d.readSingleField("h", func() { d.readHash(&d.run.Hash) })
		case "tp":
			d.call.Traceparent = d.readString()
		case "co":
			d.call.CorrelationID = d.readString()
		case "o":
			for range d.readMapHeader() {
				if option := d.readString(); option == "cp" || option == "fo" {
					d.needsFullDecode = true
				}
				d.skipValue()
			}
		default:
			d.skipValue()
		}
	}
	return &d.call
}

func (d *partialDecoder) decodeEvents() {
	n, rest, err := msgp.ReadArrayHeaderBytes(d.rest)
	if d.advance(rest, err); n > uint32(len(d.events)) {
		d.rest, d.needsFullDecode = nil, true
		return
	}
	d.record.Events = d.events[:n]
	for i := range d.record.Events {
		if d.decodeEvent(i); d.events[i].OpID == "" {
			d.needsFullDecode = true
		}
	}
}

func (d *partialDecoder) decodeEvent(i int) {
	e := &d.events[i]
	*e = events.Event{}
	for range d.readMapHeader() {
		switch d.readString() {
		case "k":
			e.Kind = events.Kind(d.readString())
		case "o":
			e.OpID = d.readString()
		case "u":
			e.Upstream = d.readString()
		case "x":
			e.KindSpecificID = d.readString()
		case "s":
			e.State = events.State(d.readString())
		case "r":
			e.Reason = events.Reason(d.readString())
		case "f":
			flag, rest, err := msgp.ReadBoolBytes(d.rest)
			d.advance(rest, err)
			e.KindSpecificFlag = flag
		case "w":
			e.Work, d.works[i].Job = &d.works[i], 0
			d.readSingleField("j", func() { e.Work.Job = events.Job(d.readInt()) })
		case "c":
			e.Claim = &d.claims[i]
			d.decodeClaim(e.Claim)
		default:
			d.skipValue()
		}
	}
}

func (d *partialDecoder) decodeClaim(claim *events.Claim) {
	claim.Object, claim.OnceKey = events.Hash{}, events.Hash{}
	for range d.readMapHeader() {
		switch d.readString() {
		case "ob":
			d.readHash(&claim.Object)
		case "on":
			d.readHash(&claim.OnceKey)
		default:
			d.skipValue()
		}
	}
}

func (r *fieldReader) readHash(h *events.Hash) { r.advance(msgp.ReadExactBytes(r.rest, h[:])) }

// readSingleField calls read for the map field called name, and skips all other fields.
func (r *fieldReader) readSingleField(name string, read func()) {
	for range r.readMapHeader() {
		if r.readString() == name {
			read()
		} else {
			r.skipValue()
		}
	}
}
