package node

import (
	"net"
	"net/http"
	"sync"
)

// cappedListener limits the number of open connections to cap(slots). At the limit, new connections wait in the kernel's backlog,
// and server closes its idle connections. netutil.LimitListener would leave those open until their idle timeout.
type cappedListener struct {
	net.Listener
	server       *http.Server
	slots        chan struct{}
	closedSignal chan struct{}
	closeOnce    sync.Once
}

// newCappedListener wraps the TCP listener of server.
func newCappedListener(listener net.Listener, server *http.Server, maxConnections int) *cappedListener {
	return &cappedListener{Listener: listener, server: server, slots: make(chan struct{}, maxConnections), closedSignal: make(chan struct{})}
}

// Accept implements net.Listener.
func (l *cappedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	select {
	case l.slots <- struct{}{}:
	default:
		l.server.SetKeepAlivesEnabled(false)
		defer l.server.SetKeepAlivesEnabled(true)
		select {
		case l.slots <- struct{}{}:
		case <-l.closedSignal:
			_ = conn.Close() // Nothing was read from it.
			return nil, net.ErrClosed
		}
	}
	return &cappedConn{TCPConn: conn.(*net.TCPConn), releaseSlot: sync.OnceFunc(func() { <-l.slots })}, nil
}

// Close implements net.Listener.
func (l *cappedListener) Close() error {
	l.closeOnce.Do(func() { close(l.closedSignal) })
	return l.Listener.Close()
}

type cappedConn struct {
	*net.TCPConn
	releaseSlot func()
}

// Close implements net.Conn.
func (c *cappedConn) Close() error {
	defer c.releaseSlot()
	return c.TCPConn.Close()
}
