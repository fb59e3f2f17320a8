package events

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"writ/events/canon"
)

// Contract is a tool's definition, as its server lists it.
type Contract struct {
	// Name is the upstream's own name for the tool.
	Name string `msgpack:"n"`
	// Revision is a hash of the canonical form of Definition.
	Revision string `msgpack:"r"`
	// Definition is the tool's JSON object from tools/list, byte for byte.
	Definition []byte `msgpack:"d,omitempty"`
}

// InstructionsName is the Contract.Name under which a server's instructions are pinned. It is not a valid tool name.
const InstructionsName = ""

// ComputeInstructionsRevision returns the revision under which the instructions in text are pinned.
func ComputeInstructionsRevision(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:20])
}

// ToolListing is an upstream's tools/list result, with the server's identity, capabilities and instructions.
type ToolListing struct {
	Upstream string `msgpack:"u"`
	// Address is the configured address of the server that was listed.
	Address string `msgpack:"a,omitempty"`
	// Target identifies that server by its address without credentials. It is empty in format 1.
	Target string `msgpack:"tg,omitempty"`
	// Server is the name and version that the server reported.
	Server string `msgpack:"s,omitempty"`
	// Capabilities is the server's JSON object of capabilities.
	Capabilities []byte     `msgpack:"c,omitempty"`
	Instructions string     `msgpack:"i,omitempty"`
	Tools        []Contract `msgpack:"t,omitempty"`
	// AddedNames lists the tools that the server added while it was running. It is empty in format 1.
	AddedNames []string `msgpack:"an,omitempty"`
}

// AlignWithPins returns l with each contract replaced by its pinned version, if the two differ only in ways that have no meaning. It
// does not modify l.
func (l ToolListing) AlignWithPins(pinned []Contract) ToolListing {
	l.Tools = slices.Clone(l.Tools)
	for i, listed := range l.Tools {
		j, isPinned := slices.BinarySearchFunc(pinned, listed.Name, func(c Contract, name string) int { return strings.Compare(c.Name, name) })
		if isPinned && pinned[j].Revision != listed.Revision && canon.AreToolsEquivalent(pinned[j].Definition, listed.Definition) {
			l.Tools[i] = pinned[j]
		}
	}
	return l
}

// Upstream is the recorded state of one tool server.
type Upstream struct {
	// ToolListing is the newest listing that an executor reported.
	ToolListing ToolListing `msgpack:"o"`
	// Pinned lists the accepted contracts, sorted by name. A tool is served only while its listed revision equals its pinned
	// revision.
	Pinned []Contract `msgpack:"p,omitempty"`
	// Instructions is the pinned text of the server's instructions. They are pinned because hosts pass them to the model, like
	// tool descriptions.
	Instructions string `msgpack:"i,omitempty"`
	// ReplacedPins holds the pins of unrelated servers that previously had this upstream name. They apply again if such a server
	// is configured again.
	ReplacedPins []Contract `msgpack:"rp,omitempty"`
	// UnreviewedNames lists the tools that the server added while it was running, and that were pinned without review.
	UnreviewedNames []string `msgpack:"un,omitempty"`
	// Format1 is nil unless the upstream was listed before the log switched to format 2.
	Format1 *Format1Upstream `msgpack:"f1,omitempty"`
}

// Format1Upstream holds the data that format 2 needs to match the hashes and approvals that format 1 recorded for an upstream.
type Format1Upstream struct {
	// Addresses lists every address of the upstream in format 1. The last is its address at the format switch.
	Addresses []string `msgpack:"a,omitempty"`
	// Target is the first ToolListing.Target that was reported for the last address.
	Target string `msgpack:"t,omitempty"`
	// Revisions is the sorted list of the revisions that were pinned at the format switch.
	Revisions []string `msgpack:"r,omitempty"`
}

// CatalogSource holds the policy and the contracts from which a catalog is compiled.
type CatalogSource struct {
	// Version increases with every change of the configuration or of a contract.
	Version uint64 `msgpack:"v"`
	// Policy is the JSON form of config.Policy. It contains no secrets.
	Policy []byte `msgpack:"p,omitempty"`
	// Author identifies the user or node that loaded the configuration.
	Author    string               `msgpack:"a,omitempty"`
	Upstreams map[string]*Upstream `msgpack:"u,omitempty"`
	// ConfigNumber is the number of configurations applied so far. ConfigDigest is Configure.ComputeDigest of the current one.
	ConfigNumber uint64 `msgpack:"nu,omitempty"`
	ConfigDigest string `msgpack:"di,omitempty"`
	// Settings is nil until a configuration is recorded in Format2.
	Settings *Settings `msgpack:"se,omitempty"`
	// QuotaBindings has one element for each quota of Policy.
	QuotaBindings []QuotaBinding `msgpack:"qb,omitempty"`
	// Format is the log format that nodes may write. It is zero, which means Format1, until a FormatUpgraded event.
	Format int `msgpack:"f,omitempty"`
}

// Settings holds the recorded parts of a configuration other than the policy.
type Settings struct {
	// RetentionMillis is audit.retention in milliseconds. In a Configure, zero means that the file does not set it. In a
	// CatalogSource, zero means that it is unknown, so no payload expires.
	RetentionMillis int64 `msgpack:"r,omitempty"`
	// Issuers is sorted by URL. In a CatalogSource it also contains the removed issuers.
	Issuers []Issuer `msgpack:"i,omitempty"`
	// NoFile reports, in a Configure, that the node started without a configuration file.
	NoFile bool `msgpack:"n,omitempty"`
}

// Issuer is an OpenID Connect issuer that the current or an earlier configuration trusts.
type Issuer struct {
	URL string `msgpack:"u"`
	// Tenants lists the tenant names or patterns for which the issuer is trusted. It is empty for a removed issuer.
	Tenants []string `msgpack:"t,omitempty"`
	// RemovedInConfig is the ConfigNumber of the last configuration that removed the issuer. Its grants from before that
	// configuration are permanently invalid.
	RemovedInConfig uint64 `msgpack:"r,omitempty"`
	RemovedAt       Time   `msgpack:"a,omitempty"`
}
