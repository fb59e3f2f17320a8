package expr

import (
	"fmt"
	"maps"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"writ/events/canon"
)

// Paths is a tree of the fields that expressions read.
type Paths map[string]Paths

// wildcard is the path element for every item of a list or every value of an object. It is invalid UTF-8, so no JSON key equals
// it.
const wildcard = "\xff"

// Add merges the fields of other into p.
func (p Paths) Add(other Paths) {
	for name, subtree := range other {
		p.ensureChild(name).Add(subtree)
	}
}

func (p Paths) ensureChild(name string) Paths {
	if p[name] == nil {
		p[name] = Paths{}
	}
	return p[name]
}

// CheckCaseCollisions returns an error if d has a key that differs only in case from a field in p. A case-insensitive server would
// otherwise act on a value that no rule has evaluated.
func (p Paths) CheckCaseCollisions(d *Doc) error { return p.checkValueCollisions(d.resolveValue()) }

func (p Paths) checkValueCollisions(v ref.Val) error {
	if len(p) == 0 {
		return nil
	}
	for _, item := range getItems(v) {
		if err := p[wildcard].checkValueCollisions(item); err != nil {
			return err
		}
	}
	for _, m := range getMembers(v) {
		if err := CheckKeyCaseCollision(m.name, p); err != nil {
			return err
		}
		for _, subtree := range [...]Paths{p[m.name], p[wildcard]} {
			if err := subtree.checkValueCollisions(m.value); err != nil {
				return err
			}
		}
	}
	return nil
}

// CheckKeyCaseCollision returns an error if key is not in fields but equals one of them under the case folding of encoding/json.
func CheckKeyCaseCollision[V any](key string, fields map[string]V) error {
	if _, exact := fields[key]; exact {
		return nil
	}
	collidingField := ""
	for name := range fields {
		if name > collidingField && name != wildcard && strings.EqualFold(name, key) {
			collidingField = name
		}
	}
	if collidingField == "" {
		return nil
	}
	return fmt.Errorf("the key %+q differs only in case from the field %q; pass the field once, with that exact spelling", canon.Truncate(key, 80), collidingField)
}

// FindMissingField returns the alphabetically first field of args that p reads and that is absent, null or empty in d. A field
// that p tests for, as in has(args.x), is reported only if p fails. The result is "" if p is nil or d is not an object.
func (d *Doc) FindMissingField(p *Program) string {
	args, ok := d.resolveValue().(*object)
	if !ok || p == nil {
		return ""
	}
	missing := ""
	for name := range p.readPaths["args"] {
		v := findMember(args, name)
		if name != wildcard && (v == nil || v == types.NullValue || v == types.String("")) && (missing == "" || name < missing) {
			missing = name
		}
	}
	if missing != "" && p.hasFallback() {
		if _, err := p.EvalID(&Vars{Args: d}); err == nil {
			return ""
		}
	}
	return missing
}

// hasFallback reports whether p contains a conditional or an optional selection, and so may succeed despite a missing field.
func (p *Program) hasFallback() (found bool) {
	ast.PostOrderVisit(p.tree, ast.NewExprVisitor(func(e ast.Expr) {
		name := e.AsCall().FunctionName()
		found = found || name == operators.Conditional || name == operators.OptSelect || name == operators.OptIndex
	}))
	return found
}

// splitSelection returns the parts of x.name, x.?name, x[i] or x[?i], and a nil operand for any other expression. name is wildcard
// if the index is not a string literal.
func splitSelection(e ast.Expr) (operand ast.Expr, name string, usesDot bool) {
	if e.Kind() == ast.SelectKind {
		return e.AsSelect().Operand(), e.AsSelect().FieldName(), true
	}
	switch function, args := e.AsCall().FunctionName(), e.AsCall().Args(); function {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		if name, ok := extractStringLiteral(args[1]); ok {
			return args[0], name, function == operators.OptSelect
		}
		return args[0], wildcard, false
	}
	return nil, "", false
}

func listChildren(e ast.Expr) []ast.Expr {
	var all []ast.Expr
	if e.AsCall().IsMemberFunction() {
		all = append(all, e.AsCall().Target())
	}
	for _, entry := range e.AsMap().Entries() {
		all = append(all, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
	}
	return append(append(all, e.AsCall().Args()...), e.AsList().Elements()...)
}

// isFilter reports whether c is list.filter(x, …), whose items have the shape of the items of list.
func isFilter(c ast.ComprehensionExpr) bool {
	step := c.LoopStep().AsCall()
	if step.FunctionName() != operators.Conditional || step.Args()[1].AsCall().FunctionName() != operators.Add {
		return false
	}
	added := step.Args()[1].AsCall().Args()[1].AsList().Elements()
	return len(added) == 1 && added[0].AsIdent() == c.IterVar()
}

func collectPaths(e ast.Expr) Paths {
	root := Paths{}
	root.recordReads(e, map[string]Paths{})
	return root
}

// recordReads adds the fields that e reads to p, and returns the subtree that corresponds to the value of e.
func (p Paths) recordReads(e ast.Expr, locals map[string]Paths) Paths {
	operand, name, _ := splitSelection(e)
	switch {
	case e.Kind() == ast.IdentKind:
		if local, ok := locals[e.AsIdent()]; ok {
			return local
		}
		return p.ensureChild(e.AsIdent())
	case operand != nil:
		if name == wildcard {
			p.recordReads(e.AsCall().Args()[1], locals)
		}
		return p.recordReads(operand, locals).ensureChild(name)
	case e.Kind() == ast.ComprehensionKind:
		c := e.AsComprehension()
		rangePaths, loopLocals := p.recordReads(c.IterRange(), locals), maps.Clone(locals)
		loopLocals[c.IterVar()], loopLocals[c.AccuVar()] = rangePaths.ensureChild(wildcard), p.recordReads(c.AccuInit(), locals)
		p.recordReads(c.LoopStep(), loopLocals)
		if p.recordReads(c.Result(), loopLocals); isFilter(c) {
			return rangePaths
		}
		return Paths{}
	}
	var childPaths []Paths
	for _, child := range listChildren(e) {
		childPaths = append(childPaths, p.recordReads(child, locals))
	}
	switch call := e.AsCall(); call.FunctionName() {
	case operators.In:
		if name, ok := extractStringLiteral(call.Args()[0]); ok {
			childPaths[1].ensureChild(name)
		}
	case "orValue", "value", "dyn":
		return childPaths[0]
	}
	return Paths{}
}
