package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"writ/bus/bundle"
	"writ/bus/vault"
	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
)

// payloadCopier adds to a backup the stored payloads that its entries reference. It follows the log instead of listing a store, so
// it also detects a payload that a store has lost or modified.
type payloadCopier struct {
	*writer
	checker *vault.PayloadChecker
	// copiedNames is the set of members written so far.
	copiedNames map[string]bool
	// baseMembersByName holds the payload members of Options.BaseBackup.
	baseMembersByName map[string]bundle.Member
}

func newPayloadCopier(w *writer) *payloadCopier {
	c := &payloadCopier{
		writer: w, checker: w.source.Vault.NewPayloadChecker(), copiedNames: map[string]bool{},
		baseMembersByName: map[string]bundle.Member{},
	}
	if w.BaseBackup != nil {
		for _, member := range w.BaseBackup.listPayloadMembers() {
			c.baseMembersByName[member.Name] = member
		}
	}
	return c
}

// copyPayloads adds the stored payloads of e's records, except those that are erased.
func (c *payloadCopier) copyPayloads(ctx context.Context, e *logentry.Entry) error {
	for _, frame := range e.Frames {
		payloads, err := codec.ListStoredPayloads(frame.Data)
		if err != nil {
			return err
		}
		for _, s := range payloads {
			if err := c.copyPayload(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *payloadCopier) copyPayload(ctx context.Context, s events.Sealed) error {
	objectsByName, err := c.checker.ReadObjects(ctx, s)
	if errors.Is(err, events.ErrErased) {
		return nil
	}
	if err != nil {
		if baseObjects, baseErr := vault.CollectObjects(ctx, s, c.readBaseObject); baseErr == nil {
			objectsByName, err = baseObjects, nil
		}
	}
	switch {
	case err == nil:
		c.manifest.PayloadCount++
	case c.Salvage, errors.Is(err, vault.ErrKnownLoss):
		c.manifest.UnreadableCount++
		objectsByName = map[string][]byte{vault.FormatLossMarkerName(s): nil}
	default:
		return fmt.Errorf("%w; use --salvage to omit the payload", err)
	}
	for name, data := range objectsByName {
		if !c.copiedNames[name] {
			c.copiedNames[name] = true
			if err := c.out.Store(name, bytes.NewReader(data)); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// readBaseObject returns the content of the named object in Options.BaseBackup.
func (c *payloadCopier) readBaseObject(name string) ([]byte, error) {
	member, ok := c.baseMembersByName[name]
	if !ok {
		return nil, fmt.Errorf("the base backup has no member %s", name)
	}
	return member.ReadAll(int(member.UncompressedSize64))
}

// listPayloadMembers returns the members that hold the vault's blobs and segments.
func (b *Backup) listPayloadMembers() []bundle.Member {
	return append(b.file.ListMembers(vault.BlobPrefix), b.file.ListMembers(vault.SegmentPrefix)...)
}
