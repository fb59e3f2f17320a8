package api

// ReloadRequest makes a node reload its configuration file.
type ReloadRequest struct {
	// Rollback applies the node's file even if a newer configuration has superseded it in the cluster.
	Rollback bool `json:"rollback,omitzero"`
}
