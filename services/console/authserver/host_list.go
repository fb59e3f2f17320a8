package authserver

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"writ/events"
	"writ/events/api"
)

const (
	hostsPerPage = 50
	// maxConcurrentChecks limits the queries that one page has in flight.
	maxConcurrentChecks = 16
)

// keyPattern matches the results of connection.buildKey.
var keyPattern = regexp.MustCompile(`^[0-9a-f]{32}\.\w{1,32}$`)

// HostQuery selects a page of connected hosts.
type HostQuery struct {
	// Subject and Tenant let the operator select one user's hosts. Tenant defaults to the operator's.
	Subject string `json:"subject,omitempty"`
	Tenant  string `json:"tenant,omitempty"`
	After   string `json:"after,omitempty"`
}

// ListHosts returns a page of the hosts of user or, for the operator, of all users, in the order in which they last obtained a token. It
// omits and deletes those whose grants have ended, so a page that is not the last may be short.
func (s *Server) ListHosts(ctx context.Context, user *events.Principal, query *HostQuery) (*api.ConnectedHostList, error) {
	if err := s.checkUser(ctx, user); err != nil {
		return nil, err
	}
	afterVersion, err := strconv.ParseUint(cmp.Or(query.After, "0"), 10, 63)
	if err != nil {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("after must be the value of next from the previous page, but is %.80q", query.After))
	}
	keyPrefix, err := selectKeyPrefix(user, query)
	if err != nil {
		return nil, err
	}
	connections, err := s.listRedeemedConnections(ctx, keyPrefix, afterVersion, hostsPerPage+1)
	if err != nil {
		return nil, err
	}
	page := new(api.ConnectedHostList)
	if len(connections) > hostsPerPage {
		connections, page.Next = connections[:hostsPerPage], strconv.FormatUint(connections[hostsPerPage-1].version, 10)
	}
	connections, err = s.deleteEndedConnections(ctx, connections)
	for _, c := range connections {
		page.Hosts = append(page.Hosts, c.describe())
	}
	return page, err
}

// selectKeyPrefix returns the prefix of the keys that query selects, or a refusal if user may not list them.
func selectKeyPrefix(user *events.Principal, query *HostQuery) (string, error) {
	switch tenant, subject := cmp.Or(strings.TrimSpace(query.Tenant), user.Tenant), strings.TrimSpace(query.Subject); {
	case user.IsOperator() && subject == "" && query.Tenant != "":
		return "", newRefusal(events.InvalidRequest, fmt.Sprintf("tenant %.80q selects hosts only together with subject, which is empty", query.Tenant))
	case user.IsOperator() && subject == "":
		return "", nil
	case user.IsOperator() || tenant == user.Tenant && cmp.Or(subject, user.Subject) == user.Subject:
		return buildSubjectPrefix(tenant, cmp.Or(subject, user.Subject)), nil
	}
	return "", newRefusal(events.NotPermitted, "only the operator can list the hosts of another subject")
}

// listRedeemedConnections returns at most limit connections under keyPrefix whose codes were redeemed, in the order of their versions,
// which are above afterVersion.
func (s *Server) listRedeemedConnections(ctx context.Context, keyPrefix string, afterVersion uint64, limit int) (connections []*connection, err error) {
	for len(connections) < limit {
		entry, err := s.Store.FindNext(ctx, keyPrefix, afterVersion)
		if entry == nil {
			return connections, err
		}
		afterVersion = entry.Version
		if c := s.decodeConnection(entry.Key, entry.Value, entry.Version); c != nil && c.GrantID != "" {
			connections = append(connections, c)
		}
	}
	return connections, nil
}

// deleteEndedConnections deletes the connections whose grants are no longer valid, and returns the others.
func (s *Server) deleteEndedConnections(ctx context.Context, connections []*connection) ([]*connection, error) {
	var group errgroup.Group
	group.SetLimit(maxConcurrentChecks)
	for index, c := range connections {
		group.Go(func() error {
			err := s.Ingress.Policy.CheckCredential(ctx, c.buildAgent())
			if findInvalidGrantRefusal(err) == nil {
				return err
			}
			connections[index] = nil
			return s.Store.Delete(ctx, c.buildKey())
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(connections, func(c *connection) bool { return c == nil }), nil
}

// RevokeHost revokes the refresh token and the access tokens of the host with id. Package decide checks that user may revoke its grant.
func (s *Server) RevokeHost(ctx context.Context, user *events.Principal, id string) (*api.Revocation, error) {
	var c *connection
	err := s.checkUser(ctx, user)
	if err == nil && keyPattern.MatchString(id) {
		c, err = s.findConnection(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	if c == nil {
		// The detail is that of package decide, so that another subject's host is indistinguishable from a missing one.
		return nil, newRefusal(events.NotFound, "no such grant exists")
	}
	return s.revokeConnection(ctx, c, user, events.NewAuthor(user), "")
}
