// Package fdlimit divides the process's file descriptor limit among its connections, so that callers cannot exhaust the
// descriptors that the stores and upstream calls need. A quarter of the limit is reserved for files.
package fdlimit

// MaxHTTPConnections returns the connection limit of the HTTP listener.
func MaxHTTPConnections() int { return getFileLimit() / 32 * 9 }

// MaxLocalConnections returns the connection limit of the listener for commands on this machine.
func MaxLocalConnections() int { return getFileLimit() / 32 }

// MaxBusConnections returns the client limit of the embedded NATS server.
func MaxBusConnections() int { return getFileLimit() / 32 * 6 }

// MaxUpstreamConnections returns the executor's connection limit for one HTTP upstream.
func MaxUpstreamConnections() int { return getFileLimit() / 32 * 8 }

// maxFileLimit is used if the system's limit is higher or does not exist.
const maxFileLimit = 1 << 20
