package offboarding

import (
	"context"
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"strings"

	scimerrors "github.com/elimity-com/scim/errors"

	"writ/bus"
	"writ/events"
	"writ/events/api"
	"writ/services/identity"
)

const (
	subjectAttributeUserName = "userName"
	// maxAttributeBytes is the maximum length of a subject.
	maxAttributeBytes = 256
)

// user holds the attributes of a SCIM user that off-boarding needs.
type user struct {
	// ID is a unique prefix, a dot, and the base64url encoding of the user's first subject attribute. Backups omit the store, so after a
	// restore only the ID tells which subject a deactivation concerns.
	ID         string `json:"id"`
	UserName   string `json:"user_name"`
	ExternalID string `json:"external_id,omitempty"`
	IsActive   bool   `json:"active"`
	// version is 0 for a user that is not stored.
	version uint64
}

// userDirectory stores the users of one provisioner, and keeps their subjects' state in step.
type userDirectory struct {
	service     *Service
	store       *bus.VersionedStore
	provisioner *identity.Provisioner
}

func (d *userDirectory) formatKeyPrefix(kind string) string {
	return kind + "." + hashKeyToken(d.provisioner.IssuerURL, d.provisioner.Tenant)
}

func (d *userDirectory) formatKey(kind, name string) string {
	return d.formatKeyPrefix(kind) + "." + hashKeyToken(name)
}

func (d *userDirectory) formatNameKey(userName string) string {
	return d.formatKey("name", strings.ToLower(userName))
}

func (d *userDirectory) getSubjectAttribute(u *user) string {
	if d.provisioner.Subject == subjectAttributeUserName {
		return u.UserName
	}
	return u.ExternalID
}

// loadUser returns the user with id. If none is stored, it returns what id encodes, or the zero user if id is malformed.
func (d *userDirectory) loadUser(ctx context.Context, id string) (*user, error) {
	stored, version, err := loadJSON[user](ctx, d.store, d.formatKey("user", id))
	if stored.version = version; err != nil || version != 0 {
		return &stored, err
	}
	_, encoded, _ := strings.Cut(id, ".")
	attribute, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(attribute) == 0 {
		return &user{}, nil
	}
	return &user{ID: id, UserName: string(attribute), ExternalID: string(attribute), IsActive: true}, nil
}

// findUserByName returns the user with userName, or nil, and the version of the index entry, which may be outdated.
func (d *userDirectory) findUserByName(ctx context.Context, userName string) (found *user, indexVersion uint64, err error) {
	id, indexVersion, err := loadJSON[string](ctx, d.store, d.formatNameKey(userName))
	if indexVersion == 0 {
		return nil, 0, err
	}
	if found, err = d.loadUser(ctx, id); err != nil || found.version == 0 || !strings.EqualFold(found.UserName, userName) {
		return nil, indexVersion, err
	}
	return found, indexVersion, nil
}

func (d *userDirectory) listUsers(ctx context.Context) (users []*user, err error) {
	entries, err := d.store.List(ctx, d.formatKeyPrefix("user"))
	for _, entry := range entries {
		users = append(users, new(user))
		if err := json.Unmarshal(entry.Value, users[len(users)-1]); err != nil {
			return nil, fmt.Errorf("decode store key %s: %w", entry.Key, err)
		}
	}
	return users, err
}

// saveUser replaces previous, which is the zero user for a new one, with next. It changes the subject's state before it stores next,
// so that the identity provider repeats a request that fails in between.
func (d *userDirectory) saveUser(ctx context.Context, previous, next *user) error {
	attribute := d.getSubjectAttribute(next)
	if attribute == "" || next.UserName == "" || max(len(next.UserName), len(next.ExternalID)) > maxAttributeBytes {
		return scimerrors.ScimErrorBadRequest(fmt.Sprintf("userName and the subject attribute, %s, must have 1 to %d bytes", d.provisioner.Subject, maxAttributeBytes))
	}
	if next.ID == "" {
		next.ID = events.NewID() + "." + base64.RawURLEncoding.EncodeToString([]byte(attribute))
	}
	holder, indexVersion, err := d.findUserByName(ctx, next.UserName)
	if err != nil {
		return err
	}
	if isTaken := holder != nil && holder.ID != next.ID; isTaken && (next.IsActive || previous.ID == "") {
		return scimerrors.ScimErrorUniqueness
	}
	if formerAttribute := d.getSubjectAttribute(previous); previous.ID != "" && formerAttribute != attribute {
		if next.IsActive { // A later deactivation would miss the tokens of the former subject.
			err = d.sendVerb(ctx, events.RevokeSubject, formerAttribute)
		} else { // Some identity providers rename a user in the request that deactivates it.
			err = d.setSubjectActive(ctx, formerAttribute, false)
		}
		if err != nil {
			return err
		}
	}
	if err := d.setSubjectActive(ctx, attribute, next.IsActive); err != nil {
		return err
	}
	if holder == nil {
		if err := storeJSON(ctx, d.store, d.formatNameKey(next.UserName), next.ID, indexVersion); err != nil {
			return err
		}
	}
	return storeJSON(ctx, d.store, d.formatKey("user", next.ID), next, previous.version)
}

// deleteUser disables the subject of u, and deletes u. It ignores a repeated deletion after the subject was provisioned again.
func (d *userDirectory) deleteUser(ctx context.Context, u *user) error {
	deletedKey := d.formatKey("deleted", u.ID)
	if _, version, err := d.store.Get(ctx, deletedKey); err != nil || version != 0 && u.version == 0 {
		return err
	}
	if err := d.setSubjectActive(ctx, d.getSubjectAttribute(u), false); err != nil {
		return err
	}
	if err := d.setMarker(ctx, deletedKey); err != nil {
		return err
	}
	return d.store.Delete(ctx, d.formatKey("user", u.ID))
}

func (d *userDirectory) setMarker(ctx context.Context, key string) error {
	_, version, err := d.store.Get(ctx, key)
	if err != nil || version != 0 {
		return err
	}
	return storeJSON(ctx, d.store, key, true, 0)
}

// setSubjectActive disables or enables the subject of attribute. It enables only a subject that this provisioner disabled, so that a
// routine update does not undo the operator's decision.
func (d *userDirectory) setSubjectActive(ctx context.Context, attribute string, isActive bool) error {
	disabledKey := d.formatKey("disabled", attribute)
	if !isActive {
		if err := d.sendVerb(ctx, events.DisableSubject, attribute); err != nil {
			return err
		}
		return d.setMarker(ctx, disabledKey)
	}
	if _, version, err := d.store.Get(ctx, disabledKey); err != nil || version == 0 {
		return err
	}
	if err := d.sendVerb(ctx, events.EnableSubject, attribute); err != nil {
		return err
	}
	return d.store.Delete(ctx, disabledKey)
}

func (d *userDirectory) sendVerb(ctx context.Context, verb events.Verb, attribute string) error {
	subject, err := d.provisioner.MapSubject(attribute)
	if err != nil {
		return scimerrors.ScimErrorBadRequest(err.Error())
	}
	return d.service.sendVerb(ctx, d.provisioner.IssuerName, d.provisioner.IssuerURL, events.ChannelSCIM, verb, api.SubjectRequest{Tenant: d.provisioner.Tenant, Subject: subject})
}
