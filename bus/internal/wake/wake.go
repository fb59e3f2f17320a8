// Package wake signals a goroutine that waits on a channel.
package wake

// Signal sends on c without blocking. c must have a capacity of one, so that pending signals coalesce.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
