package node

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"writ/bus/backup"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/maintenance"
	"writ/events"
	"writ/events/keyring"
)

// AdminPath is the path prefix of the admin commands, which require the keyring.
const AdminPath = "/admin/"

// DeriveAdminKey returns the bearer credential for AdminPath. No token is accepted there, not even an operator token.
func DeriveAdminKey(keys *keyring.Keyring) string { return ListAdminKeys(keys)[0] }

// ListAdminKeys returns the result of DeriveAdminKey for every epoch of keys, newest first. A node accepts only that of its own epoch.
func ListAdminKeys(keys *keyring.Keyring) (adminKeys []string) {
	for _, key := range keys.ListDataKeys("admin") {
		adminKeys = append(adminKeys, hex.EncodeToString(key))
	}
	return adminKeys
}

// handleAdminCommand serves the admin command called name. If run fails after writing, the connection is aborted, so that the
// client cannot mistake the response for a complete one.
func (n *Node) handleAdminCommand(name string, run func(r *http.Request, w io.Writer) error) {
	n.mux.HandleFunc("POST "+AdminPath+name, func(w http.ResponseWriter, r *http.Request) {
		if !localserver.HasBearerKey(r, DeriveAdminKey(n.keys)) {
			http.Error(w, "admin commands require the keys in the node's data directory", http.StatusUnauthorized)
			return
		}
		out := &trackingWriter{Writer: w}
		if err := run(r, out); err != nil && out.hasWritten {
			n.Logger.Error("an admin command failed", "command", name, "error", err)
			panic(http.ErrAbortHandler)
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
		}
	})
}

// trackingWriter records whether Write has been called.
type trackingWriter struct {
	io.Writer
	hasWritten bool
}

func (w *trackingWriter) Write(p []byte) (int, error) {
	w.hasWritten = true
	return w.Writer.Write(p)
}

func (n *Node) mountPartitionsCommand() {
	if n.Ingress == nil {
		return
	}
	n.handleAdminCommand("partitions", func(r *http.Request, w io.Writer) error {
		count, _ := strconv.Atoi(r.FormValue("count")) // An invalid count parses as zero, which is refused.
		if err := n.PolicyClient.SetPartitionCount(r.Context(), count); err != nil {
			return err
		}
		_, err := fmt.Fprintf(w, "partitions: %d. Each new tenant is assigned to the partition with the fewest tenants; existing tenants do not move.\n", count)
		return err
	})
}

func (n *Node) mountMaintenanceCommands() {
	n.handleAdminCommand("keys", func(_ *http.Request, w io.Writer) error {
		keys, err := n.reloadKeys()
		if err == nil && keys.Epoch() > n.keys.Epoch() {
			_, err = fmt.Fprintln(w, "The running node drains its calls, and restarts with the new keyring.")
		} else if err == nil {
			_, err = fmt.Fprintf(w, "The running node signs with generation %d.\n", keys.Generation())
		}
		return err
	})
	runner := maintenance.NewRunner(n.Stores, n.Dir, n.Logger)
	n.handleAdminCommand("backup", func(r *http.Request, w io.Writer) error {
		return runner.Backup(r.Context(), w, r.FormValue("keyring") == "true", backup.Options{})
	})
	n.handleAdminCommand("archive", func(r *http.Request, w io.Writer) error {
		before, err := strconv.ParseInt(r.FormValue("before"), 10, 64)
		if err != nil {
			return err
		}
		return runner.Archive(r.Context(), events.Time(before), w)
	})
}
