package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"writ/bus/retry"
	"writ/events"
	"writ/services/config"
)

const (
	maxProcesses = 64
	maxSessions  = 1024

	// A slot is closed after it has been idle this long. A slot that may hold state, such as an open browser, has the longer
	// timeout unless the slot limit is reached.
	statelessIdleTimeout = 10 * time.Minute
	statefulIdleTimeout  = 24 * time.Hour
)

// reconnectPolicy gives the delays after a failed start and after a broken notification stream.
var reconnectPolicy = retry.Policy{InitialDelay: 250 * time.Millisecond, MaxDelay: 15 * time.Second}

// slot holds the process or session of one scope across restarts. Its fields are guarded by Server.mu.
type slot struct {
	scope Scope
	// host is nil unless the upstream is an imported server. It does not change.
	host *config.HostSession
	// isSpare is set if the slot was started for ListTools and has served no caller.
	isSpare bool
	// isStateful is set if the slot has served a call that may have left state in the server.
	isStateful bool
	userCount  int
	lastUsedAt time.Time

	session     *session
	startDone   chan struct{} // closed when the start in progress ends
	startErr    error         // error of the last start
	backoff     retry.Backoff
	nextStartAt time.Time
}

var (
	errClosed    = errors.New("writ is shutting down")
	errSlotLimit = errors.New("this server has reached its limit of per-caller processes or sessions; " +
		"try again later, or ask the operator to raise `max_instances`, or to set `instance: shared` if the server keeps no state")
)

func (s *Server) computeSlotKey(scope Scope) Scope {
	switch {
	case s.cfg.Instance == "shared" || s.isSessionless:
		return Scope{}
	case s.cfg.Instance != "client":
		scope.Client = ""
	}
	return scope
}

// acquireSlot returns the slot of scope. The caller must pass it to releaseSlot.
func (s *Server) acquireSlot(scope Scope) (*slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := s.computeSlotKey(scope)
	sl := s.slotsByScope[key]
	if sl == nil {
		host := s.findHostSession(key)
		if s.spareSlot != nil && reflect.DeepEqual(s.spareSlot.host, host) {
			sl, s.spareSlot = s.spareSlot, nil
		} else if s.ensureCapacity() {
			sl = &slot{host: host, backoff: reconnectPolicy.NewBackoff()}
		} else {
			s.slotLimitWarnings.Do(func() {
				s.logger.Warn("refusing new callers: the upstream has reached its limit of processes or sessions; raise max_instances, or set instance: shared if the server keeps no state", "max_instances", s.getSlotLimit())
			})
			return nil, errSlotLimit
		}
		sl.scope, sl.isSpare, s.slotsByScope[key] = key, false, sl
	}
	sl.userCount++
	return sl, nil
}

// findHostSession returns the settings for the process or session of key, or nil if the upstream is not an imported server.
func (s *Server) findHostSession(key Scope) *config.HostSession {
	if s.cfg.HostSession == nil || s.opts.FindHostSession == nil {
		return s.cfg.HostSession
	}
	return cmp.Or(s.opts.FindHostSession(key.Client), s.cfg.HostSession)
}

func (s *Server) getSlotLimit() int {
	if s.endpoint != nil {
		return cmp.Or(s.cfg.MaxInstances, maxSessions)
	}
	return cmp.Or(s.cfg.MaxInstances, maxProcesses)
}

// acquireNewestSlot returns the slot most likely to have the current tool list.
func (s *Server) acquireNewestSlot() *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newestSlot == nil {
		if s.spareSlot == nil {
			s.spareSlot = &slot{isSpare: true, host: s.cfg.HostSession, backoff: reconnectPolicy.NewBackoff()}
		}
		s.newestSlot = s.spareSlot
	}
	s.newestSlot.userCount++
	return s.newestSlot
}

func (s *Server) releaseSlot(sl *slot, isStateful bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sl.userCount--
	sl.lastUsedAt, sl.isStateful = time.Now(), sl.isStateful || isStateful
}

// ensureCapacity reports whether a slot can be added. At the limit it evicts the least recently used slot that is evictable.
func (s *Server) ensureCapacity() bool {
	if len(s.slotsByScope) < s.getSlotLimit() {
		return true
	}
	var oldest *slot
	for _, sl := range s.slotsByScope {
		if sl.isIdle(0, statelessIdleTimeout) && (oldest == nil || sl.lastUsedAt.Before(oldest.lastUsedAt)) {
			oldest = sl
		}
	}
	if oldest != nil {
		s.removeSlot(oldest)
	}
	return oldest != nil
}

func (sl *slot) isIdle(timeout, statefulTimeout time.Duration) bool {
	if sl.isStateful {
		timeout = statefulTimeout
	}
	return sl.userCount == 0 && sl.startDone == nil && time.Since(sl.lastUsedAt) >= timeout
}

func (s *Server) removeSlot(sl *slot) {
	delete(s.slotsByScope, sl.scope)
	if s.newestSlot == sl {
		s.newestSlot = nil
	}
	if sl.session != nil {
		s.goroutines.Go(sl.session.close)
	}
}

// CloseClientSession closes the process or session of a disconnected client, unless a call is using it.
func (s *Server) CloseClientSession(scope Scope) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sl := s.slotsByScope[scope]; sl != nil && scope.Client != "" && sl.isIdle(0, 0) && s.ctx.Err() == nil {
		s.removeSlot(sl)
	}
}

// reapLoop closes idle slots. It keeps the newest slot, which receives tool list changes.
func (s *Server) reapLoop() {
	for events.Sleep(s.ctx, time.Minute) {
		s.mu.Lock()
		for _, sl := range s.slotsByScope {
			if sl != s.newestSlot && sl.isIdle(statelessIdleTimeout, statefulIdleTimeout) {
				s.removeSlot(sl)
			}
		}
		s.mu.Unlock()
	}
}

// ensureSession returns the live session of sl, starting one if necessary. A start for a call is reported as a tool list change,
// because the program may have been upgraded.
func (s *Server) ensureSession(ctx context.Context, sl *slot, isForCall bool) (*session, error) {
	s.mu.Lock()
	c := sl.session
	s.mu.Unlock()
	if c != nil && c.isAlive(ctx) {
		return c, nil
	}
	s.mu.Lock()
	if sl.session == c && sl.startDone == nil && s.ctx.Err() == nil && !time.Now().Before(sl.nextStartAt) {
		sl.startDone = make(chan struct{})
		s.goroutines.Go(func() { s.startSession(sl, c, isForCall) }) // independent of ctx, because other callers wait for the same start
	}
	startDone := sl.startDone
	s.mu.Unlock()
	if startDone != nil {
		select {
		case <-startDone:
		case <-ctx.Done():
			return nil, fmt.Errorf("the server has not finished starting: %w", ctx.Err())
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errClosed
	}
	return sl.session, sl.startErr
}

func (s *Server) startSession(sl *slot, previous *session, isForCall bool) {
	if previous != nil && previous.ctx.Err() == nil {
		s.logger.Warn("restarting the server", "error", previous.link.checkHealth())
		previous.close()
	}
	c, err := s.connectSession(sl)
	s.mu.Lock()
	if sl.startErr = err; err != nil {
		sl.nextStartAt = time.Now().Add(sl.backoff.NextDelay())
	} else {
		sl.session, sl.isStateful = c, false
		sl.backoff.Reset()
		s.isSessionless = c.isSessionless()
	}
	close(sl.startDone)
	sl.startDone = nil
	s.mu.Unlock()
	switch {
	case err != nil && isForCall:
		s.logger.Warn("the server did not start", "error", err)
	case isForCall:
		s.reportToolsChanged(sl)
	}
	if err == nil && previous != nil {
		go c.copySubscriptions(previous)
	}
}
