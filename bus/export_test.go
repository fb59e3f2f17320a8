package bus

// ClearPrincipalCache makes b look up each caller as a node that did not authenticate it would.
func (b *Bus) ClearPrincipalCache() { b.principals.cache.Purge() }
