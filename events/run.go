package events

// Run places a call in a run, which is a caller's name for one conversation or task. It requires Format2.
type Run struct {
	// Hash is a keyed hash of the subject and the run's name, and Name is the sealed name.
	Hash Hash   `msgpack:"h"`
	Name Sealed `msgpack:"n,omitempty,omitzero"`
	// TurnHash is a keyed hash of the subject, the run's name and the turn.
	TurnHash Hash `msgpack:"t"`
	// SeenOpIDs lists, in ascending order, the operations that are in the model's context. It grows with the run, so it is not
	// recorded.
	SeenOpIDs []string `msgpack:"s,omitempty"`
	// IsRecorded is true in the log, where UnseenOpIDs replaces SeenOpIDs. It lists only the unseen effects that answered or
	// blocked the call, which is sufficient to replay the decision.
	IsRecorded  bool     `msgpack:"r,omitempty"`
	UnseenOpIDs []string `msgpack:"u,omitempty"`
}

// RunDetails holds the fields of an Op that was created in a run.
type RunDetails struct {
	// Hash and TurnHash are copied from the call's Run.
	Hash     Hash `msgpack:"h"`
	TurnHash Hash `msgpack:"t"`
	// Scopes is copied from Event.RunScopes.
	Scopes []Hash `msgpack:"s,omitempty"`
	// UnseenOpIDs lists the effects that blocked the call, if it was refused with UnseenEffect.
	UnseenOpIDs []string `msgpack:"u,omitempty"`
}
