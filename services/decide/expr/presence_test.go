package expr_test

import (
	"strings"
	"testing"
)

func TestPresenceTestRequiresObject(t *testing.T) {
	for _, source := range []string{
		`has(args.options.force)`,
		`has(args.?options.force)`,
		`args.options.?force.hasValue()`,
		`args.options[?"force"].hasValue()`,
		`args.?options.force.hasValue()`,
		`args.?options["force"].hasValue()`,
		`args.?options.?force.orValue(false)`,
		`[args.options].exists(o, has(o.force))`,
	} {
		for options, expected := range map[string]string{`{"force":true}`: "true", `{}`: "false", `null`: "false"} {
			if actual, err := evaluate(source, `{"options":`+options+`}`); actual != expected || err != nil {
				t.Errorf("%s with %s = %s, %v; expected %s", source, options, actual, err, expected)
			}
		}
		for _, options := range []string{`"{\"force\":true}"`, `1`, `1.5`, `true`, `["force"]`} {
			actual, err := evaluate(source, `{"options":`+options+`}`)
			if err == nil || options[0] != '[' && !strings.Contains(err.Error(), "expected an object") {
				t.Errorf("%s with %s = %s, %v; expected an error", source, options, actual, err)
			}
		}
	}
	for _, source := range []string{`"force" in args.options`, `dyn(args.?options).force.hasValue()`} {
		if actual, err := evaluate(source, `{"options":"force"}`); err == nil {
			t.Errorf("%s on a string = %s, expected an error", source, actual)
		}
	}
	if actual, err := evaluate(`[args.?absent.force.orValue(1), args.list[?0].orValue(0), args.list[?1].orValue(0)]`, `{"list":[7]}`); actual != "[1,7,0]" {
		t.Errorf("absent values = %s, %v; expected [1,7,0]", actual, err)
	}
}
