package console

import (
	"writ/events"
	"writ/events/api"
)

func (c *Console) revokeSubject(req *request, input *api.RevokeSubjectRequest) (*api.SubjectRevocation, error) {
	verb := events.RevokeSubject
	if input.Disable {
		verb = events.DisableSubject
	}
	return c.Ingress.RevokeSubject(req.Context(), req.principal, verb, input.SubjectRequest)
}

func (c *Console) enableSubject(req *request, input *api.SubjectRequest) (*api.SubjectRevocation, error) {
	return c.Ingress.RevokeSubject(req.Context(), req.principal, events.EnableSubject, *input)
}
