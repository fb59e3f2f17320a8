package cluster

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// LinkState determines how a Link handles the bytes of its connections.
type LinkState int32

// The states of a link.
const (
	// LinkOpen forwards bytes.
	LinkOpen LinkState = iota
	// LinkStalled delays bytes, as a network partition does, and delivers them when the link is open again.
	LinkStalled
	// LinkDisconnected drops bytes and closes both ends of every connection.
	LinkDisconnected
)

// Link is a TCP proxy to any number of targets, all of which share one LinkState. The zero Link is open.
type Link struct {
	state atomic.Int32
	// conns and listeners are sets.
	conns, listeners sync.Map
}

// AddTarget returns a new loopback address whose connections the link forwards to target.
func (l *Link) AddTarget(target string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	l.listeners.Store(listener, nil)
	go func() {
		for {
			source, err := listener.Accept()
			if err != nil {
				return
			}
			go l.proxyConnection(source, target)
		}
	}()
	return listener.Addr().String(), nil
}

// SetState changes the link's state.
func (l *Link) SetState(state LinkState) {
	if l.state.Store(int32(state)); state == LinkDisconnected {
		for conn := range l.conns.Range {
			_ = conn.(net.Conn).Close()
		}
	}
}

// Close closes the link's listeners and connections.
func (l *Link) Close() {
	for listener := range l.listeners.Range {
		_ = listener.(net.Listener).Close()
	}
	l.SetState(LinkDisconnected)
}

func (l *Link) hasState(state LinkState) bool { return LinkState(l.state.Load()) == state }

func (l *Link) proxyConnection(source net.Conn, target string) {
	defer func() { _ = source.Close() }()
	destination, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer func() { _ = destination.Close() }()
	for _, conn := range []net.Conn{source, destination} {
		l.conns.Store(conn, nil)
		defer l.conns.Delete(conn)
	}
	if l.hasState(LinkDisconnected) {
		return
	}
	var copies sync.WaitGroup
	copies.Go(func() { l.copyStream(destination, source) })
	copies.Go(func() { l.copyStream(source, destination) })
	copies.Wait()
}

func (l *Link) copyStream(destination, source net.Conn) {
	defer func() { _, _ = destination.Close(), source.Close() }()
	for buffer := make([]byte, 64<<10); ; {
		n, err := source.Read(buffer)
		for l.hasState(LinkStalled) {
			time.Sleep(20 * time.Millisecond)
		}
		if l.hasState(LinkDisconnected) {
			return
		}
		if _, writeErr := destination.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
