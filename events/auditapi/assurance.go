package auditapi

import (
	"fmt"
	"strings"

	"writ/events"
	"writ/events/canon"
)

// Assurance states on whose signatures a successful verification rests, and what it could not establish.
type Assurance struct {
	// EndorsedKey is the key that signed the file, if it is trusted only because a trusted key vouches for it.
	EndorsedKey string `json:"endorsed_key,omitempty"`
	// Cosignatures are those of the witnesses in the verifier's policy.
	Cosignatures []Cosignature `json:"cosignatures,omitempty"`
	// NotEstablished lists the claims that the verification does not support.
	NotEstablished []string `json:"not_established"`
}

// Cosignature is a witness's statement that, at Time, a checkpoint extended every earlier one that it had seen for Origin.
type Cosignature struct {
	Witness string      `json:"witness"`
	Origin  string      `json:"origin"`
	Time    events.Time `json:"time"`
}

// AddUnprovedClaim appends claim to a.NotEstablished.
func (a *Assurance) AddUnprovedClaim(claim string) {
	a.NotEstablished = append(a.NotEstablished, claim)
}

func (a *Assurance) String() string {
	var b strings.Builder
	if a.EndorsedKey != "" {
		writeEscapedLine(&b, "the signing key was rotated: a trusted key vouches for %s", a.EndorsedKey)
	}
	for _, c := range a.Cosignatures {
		writeEscapedLine(&b, "witnessed: %s cosigned %s at %s", c.Witness, c.Origin, c.Time)
	}
	for _, claim := range a.NotEstablished {
		writeEscapedLine(&b, "not established: %s", claim)
	}
	return b.String()
}

func writeEscapedLine(b *strings.Builder, format string, args ...any) {
	b.WriteString(canon.EscapeInvisible(fmt.Sprintf(format, args...)) + "\n")
}

// Restore is a record that states that its partition was restored from a backup.
type Restore struct {
	RecordID RecordID    `json:"record"`
	Time     events.Time `json:"time"`
	Author   string      `json:"by,omitempty"`
	// GapStart is the time after which records were lost.
	GapStart events.Time `json:"lost_after,omitzero"`
	// RetainedCount is the number of the partition's records before this one.
	RetainedCount int64 `json:"retained"`
}

func (r Restore) String() string {
	return fmt.Sprintf("restored: %s restored partition %d from a backup at %s, and retained its first %d records; records after %s are lost",
		r.Author, r.RecordID.Partition, r.Time, r.RetainedCount, r.GapStart)
}

// WitnessStatus is the result of one audit instance's last request to a witness for one partition.
type WitnessStatus struct {
	Witness string `json:"witness"`
	Origin  string `json:"origin"`
	// RecordCount is the size of the checkpoint that was sent.
	RecordCount int64       `json:"records"`
	Time        events.Time `json:"time"`
	// Error and Advice are empty if the witness cosigned the checkpoint.
	Error  string `json:"error,omitempty"`
	Advice string `json:"advice,omitempty"`
}

func (w WitnessStatus) String() string {
	if w.Error != "" {
		return fmt.Sprintf("%s did not cosign %s: %s", w.Witness, w.Origin, w.Error)
	}
	return fmt.Sprintf("%s cosigned %d records of %s at %s", w.Witness, w.RecordCount, w.Origin, w.Time)
}
