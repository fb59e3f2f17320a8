package busapi

import (
	"writ/bus"
	"writ/events/api"
)

// buildWorkerHandlers returns the handler of each verb of the worker protocol.
func (s *Server) buildWorkerHandlers() map[string]func(bus.Request) {
	return map[string]func(bus.Request){
		api.VerbWorkerRegister:   newHandler(s, s.Ingress.RegisterWorker),
		api.VerbWorkerPoll:       newHandler(s, s.Ingress.PollWorkerJobs),
		api.VerbWorkerComplete:   newHandler(s, s.Ingress.CompleteWorkerJobs),
		api.VerbWorkerUnregister: newHandler(s, s.Ingress.UnregisterWorker),
	}
}
