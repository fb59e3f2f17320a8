package busapi

import (
	"context"

	"writ/events"
	"writ/events/api"
)

// readEvents returns the next page of principal's events. Without query.After, it immediately returns only the current cursor.
func (s *Server) readEvents(ctx context.Context, principal *events.Principal, query api.EventQuery) (*api.EventPage, error) {
	stream, err := s.Ingress.Events.OpenStream(ctx, principal, query)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if query.After == "" {
		return &api.EventPage{Cursor: stream.Cursor()}, nil
	}
	return stream.ReadPage(ctx)
}
