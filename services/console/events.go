package console

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"time"

	"writ/bus/inflight"
	"writ/events/api"
	"writ/services/ingress"
)

const lastEventIDHeader = "Last-Event-ID"

// streamEvents sends server-sent events until the client disconnects or its credential ends. After any later error it also ends the
// response, and the client resumes with its last cursor.
func (c *Console) streamEvents(req *request, query *api.EventQuery) error {
	// An EventSource reconnects with its original URL, so the header is newer than the parameter.
	query.After = cmp.Or(req.Header.Get(lastEventIDHeader), query.After)
	stream, err := c.Ingress.Events.OpenStream(req.Context(), req.principal, *query)
	if err != nil {
		return err
	}
	defer stream.Close()
	req.w.Header().Set("X-Accel-Buffering", "no") // nginx would otherwise buffer the stream.
	page, sentCursor := &api.EventPage{Cursor: stream.Cursor()}, ""
	for writeEventPage(req.w, page, sentCursor) == nil && req.Method != http.MethodHead {
		sentCursor = page.Cursor
		if page, err = stream.ReadPage(req.Context()); err != nil {
			c.convertError(req.Request, err) // This logs an internal error.
			break
		}
		if req.Header.Get(sessionKeyHeader) != "" {
			if principal, _ := c.findSessionPrincipal(req.Request); principal == nil { // The user has signed out.
				break
			}
		}
	}
	return nil
}

// writeEventPage sends the events of page. For an empty page it sends the cursor if that differs from sentCursor, and otherwise a
// comment as a keep-alive. A client has inflight.WriteTimeout to read a page.
func writeEventPage(w http.ResponseWriter, page *api.EventPage, sentCursor string) error {
	var body []byte
	for i := range page.Events {
		data, err := json.Marshal(&page.Events[i], ingress.VerbatimJSON)
		if err != nil {
			return err
		}
		body = fmt.Appendf(body, "id: %s\ndata: %s\n\n", page.Events[i].Cursor, data)
	}
	if body == nil && page.Cursor != sentCursor {
		body = fmt.Appendf(nil, "id: %s\n\n", page.Cursor)
	} else if body == nil {
		body = []byte(": keep-alive\n\n")
	}
	controller := http.NewResponseController(w)
	_ = controller.SetWriteDeadline(time.Now().Add(inflight.WriteTimeout)) // It fails only on a closed connection.
	if _, err := w.Write(body); err != nil {
		return err
	}
	return controller.Flush()
}
