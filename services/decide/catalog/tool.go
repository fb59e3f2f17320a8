package catalog

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"sync"
	"time"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/expr"
)

// Tool is a pinned contract together with the operator's settings for it. Programs that are not configured are nil. A Tool with a
// Fault may be incomplete.
type Tool struct {
	// Name is the caller-visible name. It is prefixed, accepted by every agent host, and stable.
	Name string
	// OriginalName is the upstream's name for the tool. Method is MethodCall unless the Tool represents another MCP method.
	Upstream, OriginalName, Method string
	Revision                       string
	Identity                       Identity
	// Definition is the pinned definition, or the listed one if the tool is not pinned yet. Its name is replaced by Name, and all
	// other bytes are unchanged.
	Definition           []byte
	UpstreamPolicy       *config.UpstreamPolicy
	Settings             config.Tool
	IsEffect, Idempotent bool
	Timeout              time.Duration
	// Changed is true if the tool is not pinned, is no longer listed, or is listed with a different revision.
	Changed bool
	// Unlisted is true if `unlisted: deny` refuses the tool.
	Unlisted bool
	// Fault, if not empty, is the reason why the tool cannot be served.
	Fault string
	// ReadsCaller is true if one of the tool's rules reads actor, delegators, purpose or scopes.
	ReadsCaller bool

	Object                *Object
	Facts                 map[string]*CallTemplate
	Release, CleanFailure *expr.Program
	CleanError            *expr.Program
	Once                  []*expr.Program
	Cost                  map[string]*expr.Program
	Quotas                []*Quota
	Reconcile             *Reconcile
	Compensate            *CallTemplate
	// CreatedHandleID and UsedHandleID compute a handle's ID. CloseHandle closes a handle that this tool created.
	CreatedHandleID, UsedHandleID *expr.Program
	CloseHandle                   *CallTemplate

	catalog   *Catalog
	contract  *contract
	pinned    bool
	scope     expr.Scope // the scope of the tool's rules; nil if it has no settings
	readPaths expr.Paths // the arguments that the tool's settings and quotas read

	indexOnce sync.Once
	index     *ruleIndex
}

// Object is a compiled config.Object. Type defaults to config.FormatDefaultObjectType.
type Object struct {
	Type                                                        string
	ID, CanonicalID, Owner, Tenant, Precondition, Display, ETag *expr.Program
	Lookup                                                      *CallTemplate

	// StateTypes lists Type and the former types under which an object's version, lease and holds may be stored. GrantTypes lists
	// the types by which a grant or a standing approval may refer to the object.
	StateTypes, GrantTypes []string

	// idFields lists the fields of the lookup result that hold the object's ID if CanonicalID is nil.
	idFields []string
}

// Reconcile is a compiled config.Reconcile.
type Reconcile struct {
	CallTemplate      *CallTemplate
	Committed, Result *expr.Program
	SettleAfter       time.Duration
}

// CallTemplate is a compiled config.CallTemplate: a call that writ itself makes.
type CallTemplate struct {
	Tool *Tool
	args []argument
}

type argument struct {
	name  string
	value *expr.Program
}

// BuildArgs evaluates the call's arguments to a JSON object, and omits those that are null.
func (t *CallTemplate) BuildArgs(v *expr.Vars) ([]byte, error) {
	out := append(make([]byte, 0, 64), '{')
	for _, arg := range t.args {
		if arg.value == nil {
			return nil, fmt.Errorf("the expression for argument %s of %s failed to compile", arg.name, t.Tool.OriginalName)
		}
		value, err := arg.value.EvalJSON(v)
		if err != nil {
			return nil, fmt.Errorf("argument %s of %s: %w", arg.name, t.Tool.OriginalName, err)
		}
		if string(value) == "null" {
			continue
		}
		if len(out) > 1 {
			out = append(out, ',')
		}
		if out, err = jsontext.AppendQuote(out, arg.name); err != nil {
			return nil, err
		}
		out = append(append(out, ':'), value...)
	}
	return append(out, '}'), nil
}

// ServesTenant reports whether the tool's upstream serves tenant.
func (t *Tool) ServesTenant(tenant string) bool {
	if len(t.UpstreamPolicy.Tenants) == 0 {
		return tenant == events.DefaultTenant
	}
	return config.Match(t.UpstreamPolicy.Tenants, tenant)
}

// ValidateArgs returns an error if args is not an object, violates the pinned input schema, or has a key that differs only in case
// from a field that the schema declares or an expression reads. The error names the field and is deterministic.
func (t *Tool) ValidateArgs(args *expr.Doc) error {
	if t.contract.fault != "" {
		return errors.New(t.contract.fault)
	}
	schema, readPaths := t.contract.inputSchema, t.getRuleIndex().readPaths
	if schema != nil && len(readPaths) > 0 { // An expression may rely on a format, as endsWith relies on a single email address.
		var err error
		if schema, err = t.contract.getStrictInputSchema(); err != nil {
			return err
		}
	}
	if err := validateDocument(schema, args, true); err != nil {
		return err
	}
	return readPaths.CheckCaseCollisions(args)
}

// FindMissingArgument returns the name of an argument that the object ID or handle ID requires and that is absent, null or empty,
// or "" if there is none.
func (t *Tool) FindMissingArgument(args *expr.Doc) string {
	if name := args.FindMissingField(t.UsedHandleID); name != "" || t.Object == nil {
		return name
	}
	return args.FindMissingField(t.Object.ID)
}

// HasOutputSchema reports whether the pinned contract declares an output schema.
func (t *Tool) HasOutputSchema() bool { return t.contract.outputSchema != nil }

// ValidateOutput checks a result's structured content against the pinned output
// schema, if there is one. The error names fields, and quotes no value.
func (t *Tool) ValidateOutput(structured []byte) error {
	switch {
	case t.contract.fault != "":
		return errors.New(t.contract.fault)
	case t.contract.outputSchema == nil:
		return nil
	case len(structured) == 0:
		return fmt.Errorf("the tool declares an output schema, and the result has no structured content (tool %s)", t.Name)
	}
	return validateDocument(t.contract.outputSchema, expr.NewDoc(structured), false)
}

// ComputeObjectID returns the ID of the call's object: from the lookup result if v.Object is set and contains one, and from the
// arguments otherwise. It returns "" if the tool's object has no ID.
func (t *Tool) ComputeObjectID(v *expr.Vars) (string, error) {
	o := t.Object
	if o == nil {
		return "", nil
	}
	if v.Object != nil {
		if o.CanonicalID != nil {
			return o.CanonicalID.EvalID(v)
		}
		for _, name := range o.idFields {
			if id, err := v.Object.FindField(name).FormatID(); err == nil {
				return id, nil
			}
		}
	}
	if o.ID == nil {
		return "", nil
	}
	return o.ID.EvalID(v)
}
