package offboarding

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/elimity-com/scim"
	scimerrors "github.com/elimity-com/scim/errors"
	"github.com/elimity-com/scim/optional"
	filter "github.com/scim2/filter-parser/v2"
)

// userHandler implements scim.ResourceHandler on a userDirectory.
type userHandler struct{ directory *userDirectory }

// setAttribute sets the attribute with the case-insensitive name, and ignores those that a user does not store. value is nil to remove it.
func (u *user) setAttribute(name string, value any) {
	text, _ := value.(string)
	switch strings.ToLower(name[strings.LastIndex(name, ":")+1:]) { // The name may have its schema's URN as a prefix.
	case "username":
		u.UserName = text
	case "externalid":
		u.ExternalID = text
	case "active":
		if isActive, ok := value.(bool); ok {
			u.IsActive = isActive
		}
	}
}

func (u *user) setAttributes(attributes map[string]any) {
	for name, value := range attributes {
		u.setAttribute(name, value)
	}
}

func (u *user) buildResource() scim.Resource {
	resource := scim.Resource{ID: u.ID, Attributes: scim.ResourceAttributes{"id": u.ID, "userName": u.UserName, "active": u.IsActive}}
	if u.ExternalID != "" {
		resource.ExternalID, resource.Attributes["externalId"] = optional.NewString(u.ExternalID), u.ExternalID
	}
	return resource
}

func (h userHandler) Create(r *http.Request, attributes scim.ResourceAttributes) (scim.Resource, error) {
	created := &user{IsActive: true}
	created.setAttributes(attributes)
	err := h.directory.saveUser(r.Context(), &user{}, created)
	return created.buildResource(), err
}

func (h userHandler) Get(r *http.Request, id string) (scim.Resource, error) {
	found, err := h.directory.loadUser(r.Context(), id)
	if err == nil && found.version == 0 {
		err = scimerrors.ScimErrorResourceNotFound(id)
	}
	return found.buildResource(), err
}

func (h userHandler) GetAll(r *http.Request, params scim.ListRequestParams) (scim.Page, error) {
	users, err := h.listCandidates(r.Context(), params)
	if params.FilterValidator != nil {
		users = slices.DeleteFunc(users, func(u *user) bool { return params.FilterValidator.PassesFilter(u.buildResource().Attributes) != nil })
	}
	page := scim.Page{TotalResults: len(users), Resources: []scim.Resource{}}
	users = users[min(max(params.StartIndex-1, 0), len(users)):]
	for _, u := range users[:min(max(params.Count, 0), len(users))] {
		page.Resources = append(page.Resources, u.buildResource())
	}
	return page, err
}

// listCandidates returns the users that may match the filter of params. It uses the index for `userName eq`, which identity providers
// send once for each user.
func (h userHandler) listCandidates(ctx context.Context, params scim.ListRequestParams) ([]*user, error) {
	if params.FilterValidator != nil {
		comparison, ok := params.FilterValidator.GetFilter().(*filter.AttributeExpression)
		if ok && comparison.Operator == filter.EQ && strings.EqualFold(comparison.AttributePath.AttributeName, "userName") {
			userName, _ := comparison.CompareValue.(string)
			found, _, err := h.directory.findUserByName(ctx, userName)
			if found == nil {
				return nil, err
			}
			return []*user{found}, nil
		}
	}
	return h.directory.listUsers(ctx)
}

func (h userHandler) Replace(r *http.Request, id string, attributes scim.ResourceAttributes) (scim.Resource, error) {
	return h.updateUser(r.Context(), id, func(u *user) {
		for name, value := range attributes {
			if value != nil { // Some identity providers omit externalId here, which must not change the subject.
				u.setAttribute(name, value)
			}
		}
	})
}

func (h userHandler) Patch(r *http.Request, id string, operations []scim.PatchOperation) (scim.Resource, error) {
	return h.updateUser(r.Context(), id, func(u *user) {
		for _, operation := range operations {
			if operation.Path != nil {
				u.setAttribute(operation.Path.AttributePath.AttributeName, operation.Value)
			} else if attributes, ok := operation.Value.(map[string]any); ok {
				u.setAttributes(attributes)
			}
		}
	})
}

func (h userHandler) updateUser(ctx context.Context, id string, update func(*user)) (scim.Resource, error) {
	previous, err := h.directory.loadUser(ctx, id)
	if err != nil {
		return scim.Resource{}, err
	}
	next := *previous
	if update(&next); previous.version == 0 && (next.IsActive || previous.ID == "") {
		return scim.Resource{}, scimerrors.ScimErrorResourceNotFound(id)
	}
	err = h.directory.saveUser(ctx, previous, &next)
	return next.buildResource(), err
}

func (h userHandler) Delete(r *http.Request, id string) error {
	found, err := h.directory.loadUser(r.Context(), id)
	if err == nil && found.ID != "" {
		err = h.directory.deleteUser(r.Context(), found)
	}
	if err == nil && found.version == 0 {
		return scimerrors.ScimErrorResourceNotFound(id)
	}
	return err
}
