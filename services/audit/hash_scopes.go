package audit

import (
	"cmp"

	"writ/events"
	"writ/events/codec"
	"writ/projections"
	"writ/services/config"
)

// Objects, once keys and runs are stored as keyed hashes of their value and of names such as the tenant's. The index keeps those
// names, so that a search by value can compute every hash that the log may have for it.

// scopeKind is the type of a hashScope.
type scopeKind uint8

const (
	// scopeTenant is a tenant that has an object or a once key. It sets Tenant.
	scopeTenant scopeKind = iota
	// scopeRun is a subject that has a run. It sets Tenant, and Name to the subject.
	scopeRun
	// scopeOnce is a tool that had a once key in some configuration. It sets Upstream, and Name to the upstream's name for the tool.
	scopeOnce
	// scopeObjectType is an object type in some configuration. It sets Name.
	scopeObjectType
)

// hashScope is a set of names that keyed hashes are computed from.
type hashScope struct {
	Kind     scopeKind `msgpack:"k"`
	Tenant   string    `msgpack:"t,omitempty"`
	Upstream string    `msgpack:"u,omitempty"`
	Name     string    `msgpack:"n,omitempty"`
}

// addScope adds scope to the open segment. Its strings may alias an encoded record.
func (p *partitionIndex) addScope(scope hashScope) {
	if !p.openScopes[scope] {
		copied, _ := codec.Decode[hashScope](codec.Encode(&scope)) // A value that was just encoded always decodes.
		p.openScopes[*copied] = true
	}
}

// addPolicyScopes adds the once scopes and object types of a recorded policy.
func (p *partitionIndex) addPolicyScopes(encodedPolicy []byte) {
	policy, err := config.ParsePolicy(encodedPolicy)
	if err != nil {
		return // No call runs under a policy that does not parse.
	}
	for upstream, upstreamPolicy := range policy.UpstreamPolicies {
		for name, tool := range upstreamPolicy.Tools {
			if len(tool.Once) > 0 {
				p.addScope(hashScope{Kind: scopeOnce, Upstream: upstream, Name: name})
			}
			if tool.Object != nil {
				p.addScope(hashScope{Kind: scopeObjectType, Name: cmp.Or(tool.Object.Type, config.FormatDefaultObjectType(upstream))})
				p.addScope(hashScope{Kind: scopeObjectType, Name: cmp.Or(tool.Object.Type, config.Format1ObjectType)})
			}
		}
	}
}

// buildScopeRows returns one row for each scope of the open segment.
func (p *partitionIndex) buildScopeRows() (rows []projections.Row) {
	for scope := range p.openScopes {
		encoded := codec.Encode(&scope)
		rows = append(rows, projections.Row{Key: buildRowKey(p.partition, rowScope, int64(scope.Kind)) + string(encoded), Value: encoded})
	}
	return rows
}

// listScopes returns the set of scopes of that kind in all partitions.
func (l *logSnapshot) listScopes(kind scopeKind) (map[hashScope]bool, error) {
	scopes := map[hashScope]bool{}
	for _, v := range l.views {
		p := v.index
		p.mu.Lock()
		for scope := range p.openScopes {
			if scope.Kind == kind {
				scopes[scope] = true
			}
		}
		p.mu.Unlock()
		var decodeErr error
		err := p.store.Scan(buildRowKey(p.partition, rowScope, int64(kind)), buildRowKey(p.partition, rowScope, int64(kind)+1), func(_ string, value []byte) bool {
			var scope *hashScope
			if scope, decodeErr = codec.Decode[hashScope](value); decodeErr == nil {
				scopes[*scope] = true
			}
			return decodeErr == nil
		})
		if err := cmp.Or(err, decodeErr); err != nil {
			return nil, err
		}
	}
	return scopes, nil
}

// listTenants returns tenant or, if that is empty, the default tenant and every tenant that has an object or a once key.
func (l *logSnapshot) listTenants(tenant string) ([]string, error) {
	if tenant != "" {
		return []string{tenant}, nil
	}
	scopes, err := l.listScopes(scopeTenant)
	tenants := []string{events.DefaultTenant}
	for scope := range scopes {
		tenants = append(tenants, scope.Tenant)
	}
	return tenants, err
}
