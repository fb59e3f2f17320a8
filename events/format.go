package events

// The log format versions. A log stays in Format1 until a FormatUpgraded event, which allows a rolling upgrade of a cluster.
const (
	Format1 = 1
	Format2 = 2
)

// The versions of the decision rules. Format1 records have no version, which means Rules1.
const (
	Rules1 = 1
	Rules2 = 2
)

// RulesVersion returns r.Rules, or Rules1 if that is unset.
func (r *Record) RulesVersion() int { return max(r.Rules, Rules1) }

// ComputeFormat returns the lowest entry format version that can store r.
func (r *Record) ComputeFormat() int {
	if r.Rules >= Rules2 {
		return Format2
	}
	return Format1
}
