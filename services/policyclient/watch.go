package policyclient

import "sync"

// WatchCatalog returns a channel that is closed when the cached catalog next changes. Call it before reading the catalog.
func (c *Client) WatchCatalog() <-chan struct{} { return c.catalogs.changed.getChangeChannel() }

// WatchInbox returns a channel that is closed when an inbox next changes. Call it before reading the inbox.
// A notification can be lost, so also poll.
func (c *Client) WatchInbox() <-chan struct{} { return c.inboxChanged.getChangeChannel() }

// changeSignal wakes all goroutines that wait for the next change. The zero value is ready to use.
type changeSignal struct {
	mu         sync.Mutex
	nextChange chan struct{}
}

func (s *changeSignal) getChangeChannel() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nextChange == nil {
		s.nextChange = make(chan struct{})
	}
	return s.nextChange
}

func (s *changeSignal) broadcastChange() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nextChange != nil {
		close(s.nextChange)
		s.nextChange = nil
	}
}
