package plan

import (
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/events/mcpwire"
)

func TestListInputStepsIgnoresOrderingDependencies(t *testing.T) {
	compiled, err := Compile(parseSource(t, `{"steps":[{"name":"b","tool":"t"},{"name":"a","tool":"t"},{"name":"c","tool":"t"},
		{"name":"d","tool":"t","after":["c"],"computed":{"x":"steps.b.x + steps.a.x","y":"steps.b.y"}}]}`))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := compiled.ListInputSteps(3), []int{1, 0}; !slices.Equal(got, want) {
		t.Errorf("ListInputSteps() = %v, want %v", got, want)
	}
}

func TestComputeArgs(t *testing.T) {
	resultsByStep := mcpwire.NewObject("a", []byte(`{"content":[],"structuredContent":{"id":9007199254740993}}`))
	for _, test := range []struct{ name, stepMembers, wantArgs, wantErr string }{
		{name: "no arguments", wantArgs: `{}`},
		{name: "literal only", stepMembers: `,"args":{"n":1}`, wantArgs: `{"n":1}`},
		{name: "literal and result", stepMembers: `,"args":{"n":1},"computed":{"id":"steps.a.id"}`, wantArgs: `{"n":1,"id":9007199254740993}`},
		{name: "caller variable", stepMembers: `,"computed":{"owner":"subject"}`, wantArgs: `{"owner":"ann"}`},
		{name: "missing field", stepMembers: `,"computed":{"id":"steps.a.missing"}`, wantErr: "computed.id has no value"},
	} {
		t.Run(test.name, func(t *testing.T) {
			compiled, err := Compile(parseSource(t, `{"steps":[{"name":"a","tool":"t"},{"name":"b","tool":"t"`+test.stepMembers+`}]}`))
			if err != nil {
				t.Fatal(err)
			}
			args, err := compiled.ComputeArgs(1, &events.Principal{Subject: "ann"}, resultsByStep, 0)
			if string(args) != test.wantArgs || (err == nil) != (test.wantErr == "") || err != nil && !strings.Contains(err.Error(), test.wantErr) {
				t.Errorf("ComputeArgs() = %s, %v; want %s, error %q", args, err, test.wantArgs, test.wantErr)
			}
		})
	}
}

// The hashes of these keys are stored in the log, so a change would run the steps of a resumed plan again.
func TestBuildStepKeyIsStable(t *testing.T) {
	for isCompensation, want := range map[bool]string{false: "plan/step", true: "plan/step/undo"} {
		if got := BuildStepKey("plan", "step", isCompensation); got != want {
			t.Errorf("BuildStepKey(%t) = %q, want %q", isCompensation, got, want)
		}
	}
}
