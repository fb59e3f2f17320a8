package ingress

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"strings"

	"writ/events"
	"writ/services/decide"
)

// HashObjects returns the hash of each of objects, which have the form type:id.
func (s *Service) HashObjects(tenant string, objects []string) ([]events.Hash, error) {
	if err := checkListLength("objects", len(objects)); err != nil {
		return nil, err
	}
	var hashes []events.Hash
	for _, object := range objects {
		objectType, id, _ := strings.Cut(object, ":")
		if id == "" {
			return nil, newInvalidRequest("write the object %q as type:id, such as order:17", object)
		}
		hashes = append(hashes, decide.HashObject(s.Vault, tenant, objectType, id))
	}
	return hashes, nil
}

// ReadGrantObjects returns the objects that grant is limited to, in the form type:id.
func (s *Service) ReadGrantObjects(ctx context.Context, grant *events.Grant) []string {
	selectSealed := func(action *events.Action) events.Sealed { return action.Terms.SealedObjectNames }
	return s.readObjectNames(ctx, len(grant.Objects), grant.Tenant, grant.Record, selectSealed)
}

// ReadStandingApprovalObjects returns the objects that approval is limited to, in the form type:id.
func (s *Service) ReadStandingApprovalObjects(ctx context.Context, approval *events.StandingApproval) []string {
	selectSealed := func(action *events.Action) events.Sealed { return action.Text }
	return s.readObjectNames(ctx, len(approval.Objects), approval.Tenant, approval.Record, selectSealed)
}

func (s *Service) sealObjectNames(keyOwner *events.Principal, objects []string) (events.Sealed, error) {
	if len(objects) == 0 {
		return events.Sealed{}, nil
	}
	encoded, err := json.Marshal(objects)
	if err != nil {
		return events.Sealed{}, newInvalidRequest("objects: %v", err)
	}
	return s.SealRateLimited(keyOwner, "", encoded)
}

// readObjectNames opens the names that sealObjectNames stored in the action at ref. If they cannot be
// read, it returns a placeholder with objectCount, so that a limited grant never appears unlimited.
func (s *Service) readObjectNames(ctx context.Context, objectCount int, tenant string, ref events.Ref, selectSealed func(*events.Action) events.Sealed) (names []string) {
	if objectCount == 0 {
		return nil
	}
	if record, err := s.Policy.ReadRecord(ctx, tenant, ref); err == nil {
		if encoded, err := s.Vault.Open(selectSealed(record.Command.Action)); err == nil && json.Unmarshal(encoded, &names) == nil {
			return names
		}
	}
	return []string{fmt.Sprintf("(%d whose names cannot be read)", objectCount)}
}
