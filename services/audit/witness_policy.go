package audit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	cosignature "github.com/transparency-dev/formats/note"
	"github.com/transparency-dev/formats/witness"
	"golang.org/x/mod/sumdb/note"

	"writ/events"
	"writ/events/auditapi"
)

// MaxWitnessClockSkew is how much older than the start of an export its cosignatures may be.
const MaxWitnessClockSkew = 5 * time.Minute

// WitnessPolicy specifies the witnesses that must cosign a checkpoint.
type WitnessPolicy struct {
	quorum    witness.Group
	verifiers []note.Verifier
}

// ParseWitnessPolicy parses a policy in the Sigsum policy format with verifier keys, as Tessera reads it.
func ParseWitnessPolicy(text []byte) (*WitnessPolicy, error) {
	quorum, err := witness.ParsePolicy(text)
	if err != nil {
		return nil, fmt.Errorf("invalid witness policy: %w; expected lines such as \"witness NAME KEY URL\" and \"quorum NAME\"", err)
	}
	policy := &WitnessPolicy{quorum: quorum}
	if err := policy.addVerifiers(quorum); err != nil {
		return nil, fmt.Errorf("invalid witness policy: %w", err)
	}
	return policy, nil
}

func (p *WitnessPolicy) addVerifiers(group witness.Group) error {
	if group.N < 1 {
		return errors.New("the quorum, or one of its groups, requires 0 witnesses, expected at least 1")
	}
	for _, component := range group.Components {
		switch c := component.(type) {
		case witness.Group:
			if err := p.addVerifiers(c); err != nil {
				return err
			}
		case witness.Witness:
			if slices.ContainsFunc(p.verifiers, func(v note.Verifier) bool { return v.Name() == c.Key.Name() && v.KeyHash() == c.Key.KeyHash() }) {
				return fmt.Errorf("the key of witness %.80q occurs twice in the quorum, expected once", c.Key.Name())
			}
			p.verifiers = append(p.verifiers, c.Key)
		}
	}
	return nil
}

// checkCosignatures returns the cosignatures of the checkpoint signed by p's witnesses at or after since, or an error if they do not
// satisfy p. A nil p accepts every checkpoint.
func (p *WitnessPolicy) checkCosignatures(signed string, since events.Time) ([]auditapi.Cosignature, error) {
	if p == nil {
		return nil, nil
	}
	origin, _, _ := strings.Cut(signed, "\n")
	n, err := note.Open([]byte(signed), note.VerifierList(p.verifiers...))
	if _, isUnsigned := errors.AsType[*note.UnverifiedNoteError](err); isUnsigned {
		n = new(note.Note)
	} else if err != nil {
		return nil, newCorruptionRefusal("verify the cosignatures of %s: %v", origin, err)
	}
	var accepted []auditapi.Cosignature
	var found []string
	freshNote := n.Text + "\n"
	for _, signature := range n.Sigs {
		signedAt, err := cosignature.CoSigV1Timestamp(signature)
		if err != nil {
			return nil, newCorruptionRefusal("read the time of the cosignature of %s: %v", signature.Name, err)
		}
		if signedAt.Unix() < since.Time().Unix() {
			found = append(found, fmt.Sprintf("%s at %s, expected %s or later", signature.Name, events.FromTime(signedAt), since))
			continue
		}
		found, freshNote = append(found, signature.Name), freshNote+formatSignatureLine(signature)
		accepted = append(accepted, auditapi.Cosignature{Witness: signature.Name, Origin: origin, Time: events.FromTime(signedAt)})
	}
	if !p.quorum.Satisfied([]byte(freshNote)) {
		return nil, &events.Refusal{Code: auditapi.ReasonNotWitnessed, Detail: fmt.Sprintf("the checkpoint of %s does not satisfy the witness policy: it has %d cosignatures by the policy's witnesses%s. "+
			"The log was rolled back or forked, or its witnesses were unavailable", origin, len(found), formatClause(": ", strings.Join(found, "; ")))}
	}
	return accepted, nil
}

func formatSignatureLine(s note.Signature) string { return "— " + s.Name + " " + s.Base64 + "\n" }
