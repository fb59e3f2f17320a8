package harness

import (
	"writ/bus/client"
)

// ConnectBus returns a Go client that reconnects when the server restarts.
func (w *Writ) ConnectBus(token string) *client.Client {
	w.t.Helper()
	c, err := client.Connect(w.t.Context(), w.URL, token)
	w.requireNoError(err)
	w.t.Cleanup(c.Close)
	return c
}
