package expr

import (
	"archive/zip"
	_ "embed"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"writ/events/canon"
)

// zoneInfoZip is the IANA time zone database, in the public domain, as Go ships it. time.LoadLocation prefers
// the machine's files even with time/tzdata, so nodes and auditors could disagree on a decision.
//
//go:generate cp $GOROOT/lib/time/zoneinfo.zip .
//go:embed zoneinfo.zip
var zoneInfoZip string

// wallClockFunction converts a timestamp to the UTC timestamp that has its wall clock time in a zone.
const wallClockFunction = "@wallClock"

var (
	openZoneInfo = sync.OnceValues(func() (*zip.Reader, error) {
		return zip.NewReader(strings.NewReader(zoneInfoZip), int64(len(zoneInfoZip)))
	})
	// locationsByName holds a *time.Location for each valid name that was loaded.
	locationsByName sync.Map
)

func loadLocation(name string) (*time.Location, error) {
	if cached, ok := locationsByName.Load(name); ok {
		return cached.(*time.Location), nil
	}
	database, err := openZoneInfo()
	if err != nil {
		return nil, err
	}
	data, err := fs.ReadFile(database, name)
	if err != nil {
		return nil, fmt.Errorf(`unknown time zone %+q; use an IANA name such as "Europe/Paris", or an offset such as "+01:00"`, canon.Truncate(name, 80))
	}
	location, err := time.LoadLocationFromTZData(name, data)
	if err == nil {
		locationsByName.Store(name, location)
	}
	return location, err
}

// hasTimeZoneArgument reports whether call is a timestamp accessor with a zone, such as now.getHours("Europe/Paris").
func hasTimeZoneArgument(call ast.CallExpr) bool {
	switch call.FunctionName() {
	case overloads.TimeGetFullYear, overloads.TimeGetMonth, overloads.TimeGetDayOfYear, overloads.TimeGetDate, overloads.TimeGetDayOfMonth,
		overloads.TimeGetDayOfWeek, overloads.TimeGetHours, overloads.TimeGetMinutes, overloads.TimeGetSeconds, overloads.TimeGetMilliseconds:
		return call.IsMemberFunction() && len(call.Args()) == 1
	}
	return false
}

// rewriteTimeZoneCall turns t.getHours(zone) into @wallClock(t, zone).getHours("UTC"), so that CEL never loads a zone.
func (r *rewriter) rewriteTimeZoneCall(id int64, call ast.CallExpr) ast.Expr {
	target, zone := r.rewriteOperand(call.Target(), 1), call.Args()[0]
	switch name, isLiteral := extractStringLiteral(zone); {
	case !isLiteral:
		r.err = fmt.Errorf(`the time zone of %s must be a quoted string, such as "Europe/Paris"`, call.FunctionName())
	case name != "" && !strings.Contains(name, ":"): // CEL treats "" as UTC, and parses an offset without I/O.
		target, zone = r.NewCall(r.allocateID(), wallClockFunction, target, zone), r.NewLiteral(r.allocateID(), types.String("UTC"))
	}
	return r.NewMemberCall(id, call.FunctionName(), target, zone)
}

// newWallClockConverter returns the implementation of wallClockFunction for the zone with that name.
func newWallClockConverter(zoneName string) (func(ref.Val) ref.Val, error) {
	location, err := loadLocation(zoneName)
	return func(value ref.Val) ref.Val {
		timestamp, ok := value.(types.Timestamp)
		if !ok {
			return types.NewErr("a time zone does not apply to %s", describeType(value))
		}
		_, offsetSeconds := timestamp.In(location).Zone()
		return types.Timestamp{Time: timestamp.UTC().Add(time.Duration(offsetSeconds) * time.Second)}
	}, err
}
