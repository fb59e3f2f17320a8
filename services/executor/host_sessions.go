package executor

import "writ/services/config"

// newHostSessionFinder returns the upstream.Options.FindHostSession of s. It adds the session's environment to the content filter
// before a process can get that environment.
func (e *Executor) newHostSessionFinder(s *server) func(clientID string) *config.HostSession {
	if e.FindHostSession == nil {
		return nil
	}
	return func(clientID string) *config.HostSession {
		session := e.FindHostSession(clientID)
		if session != nil {
			s.filter.AddEnvironment(session.Env)
		}
		return session
	}
}
