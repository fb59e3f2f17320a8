package node

import (
	"fmt"
	"io"
	"net/http"
)

// StopRequests receives a value when `writ stop` is run. The receiver must then call Close.
func (n *Node) StopRequests() <-chan struct{} { return n.stopRequests }

func (n *Node) mountStopCommand() {
	n.handleAdminCommand("stop", func(_ *http.Request, w io.Writer) (err error) {
		if n.HostSessions != nil && n.Origin.OnDemand {
			if count := n.HostSessions.CountSessions(); count > 0 {
				_, err = fmt.Fprintf(w, "Open host sessions: %d. They will start a new server; close the agent hosts to keep writ stopped.\n", count)
			}
		}
		select {
		case n.stopRequests <- struct{}{}:
		default:
		}
		return err
	})
}
