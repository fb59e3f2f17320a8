package plan

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/events/api"
)

// hasCycle is the reference implementation of the cycle check in Plan.sortSteps. It repeatedly marks the steps whose dependencies
// are all marked.
func hasCycle(dependencies [][]int) bool {
	isMarked := make([]bool, len(dependencies))
	for range dependencies {
		for i := range dependencies {
			isMarked[i] = !slices.ContainsFunc(dependencies[i], func(dependency int) bool { return !isMarked[dependency] })
		}
	}
	return slices.Contains(isMarked, false)
}

func checkOrder(t interface{ Fatalf(string, ...any) }, compiled *Plan) {
	if len(compiled.Order) != len(compiled.Steps) {
		t.Fatalf("got order %v, want %d steps", compiled.Order, len(compiled.Steps))
	}
	for position, step := range compiled.Order {
		for _, dependency := range compiled.Dependencies[step] {
			if !slices.Contains(compiled.Order[:position], dependency) {
				t.Fatalf("order %v has step %d before its dependency %d", compiled.Order, step, dependency)
			}
		}
		if compiled.Parallel <= 1 && position > 0 && !slices.Contains(compiled.Dependencies[step], compiled.Order[position-1]) {
			t.Fatalf("step %d has dependencies %v, want its predecessor %d among them", step, compiled.Dependencies[step], compiled.Order[position-1])
		}
	}
}

func TestCompileOrdersStepsOrReportsCycle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stepCount := rapid.IntRange(1, 7).Draw(t, "steps")
		source := &api.Plan{Parallel: rapid.IntRange(0, 3).Draw(t, "parallel")}
		dependencies := make([][]int, stepCount)
		for i := range stepCount {
			step := api.Step{Name: fmt.Sprint("s", i), Tool: "t", Computed: map[string]string{}}
			dependencies[i] = rapid.SliceOfN(rapid.IntRange(0, stepCount-1), 0, 2).Draw(t, "needs")
			for _, dependency := range dependencies[i] {
				if rapid.Bool().Draw(t, "computed") {
					step.Computed[fmt.Sprint("a", dependency)] = fmt.Sprintf(`steps["s%d"].x`, dependency)
				} else {
					step.After = append(step.After, fmt.Sprint("s", dependency))
				}
			}
			source.Steps = append(source.Steps, step)
		}
		compiled, err := Compile(source)
		if hasCycle(dependencies) {
			if err == nil || !strings.Contains(err.Error(), "cycle") {
				t.Fatalf("got error %v, want a cycle error", err)
			}
			return
		} else if err != nil {
			t.Fatal(err)
		}
		checkOrder(t, compiled)
		for i := range dependencies {
			if slices.ContainsFunc(dependencies[i], func(dependency int) bool { return !slices.Contains(compiled.Dependencies[i], dependency) }) {
				t.Fatalf("step %d has dependencies %v, want at least %v", i, compiled.Dependencies[i], dependencies[i])
			}
		}
	})
}

func TestCompileEnforcesMaxSteps(t *testing.T) {
	source := new(api.Plan)
	for i := range MaxSteps { // Each step depends on the next, which gives the deepest search.
		source.Steps = append(source.Steps, api.Step{Name: fmt.Sprint(i), Tool: "t", After: []string{fmt.Sprint(i + 1)}})
	}
	source.Steps[MaxSteps-1].After = nil
	compiled, err := Compile(source)
	if err != nil {
		t.Fatal(err)
	}
	checkOrder(t, compiled)
	source.Steps = append(source.Steps, api.Step{Name: "more", Tool: "t"})
	if _, err := Compile(source); err == nil {
		t.Fatalf("Compile accepted %d steps, want an error", len(source.Steps))
	}
}

func FuzzCompilePlan(f *testing.F) {
	f.Add(`{"steps":[{"name":"a","tool":"t","after":["b"]},{"name":"b","tool":"t","args":{"x":"steps.c"}}],"deadline":"1m"}`)
	f.Add(`{"steps":[{"name":"a","tool":"t"},{"name":"b","tool":"t","computed":{"x":"steps.a.items.map(i, i.id)"}}],"parallel":2}`)
	f.Fuzz(func(t *testing.T, text string) {
		var source api.Plan
		if json.Unmarshal([]byte(text), &source) != nil {
			return
		}
		if compiled, err := Compile(&source); err == nil {
			checkOrder(t, compiled)
		}
	})
}

func parseSource(t *testing.T, sourceJSON string) *api.Plan {
	t.Helper()
	source := new(api.Plan)
	if err := json.Unmarshal([]byte(sourceJSON), source); err != nil {
		t.Fatal(err)
	}
	return source
}

func TestCompileReportsKeyAndCause(t *testing.T) {
	const validSteps = `"steps":[{"name":"first","tool":"t"}`
	for _, test := range []struct{ name, members, wantKey, wantMessage string }{
		{"no steps", `"steps":[]`, "steps", "has 0 steps"},
		{"parallel above maximum", validSteps + `],"parallel":65`, "parallel", "parallel is 65"},
		{"deadline without unit", validSteps + `],"deadline":"10"`, "deadline", "with a unit"},
		{"deadline above maximum", validSteps + `],"deadline":"169h"`, "deadline", "at most 168h"},
		{"invalid name", validSteps + `,{"name":"a b","tool":"t"}]`, "steps[1]", "step 2 needs a name"},
		{"duplicate name", validSteps + `,{"name":"first","tool":"t"}]`, "steps[1]", "both named first"},
		{"missing tool", validSteps + `,{"name":"b"}]`, "steps[1]", "tool is required"},
		{"unknown dependency", validSteps + `,{"name":"b","tool":"t","after":["frist"]}]`, "steps[1]", "no step frist"},
		{"reference in literal", validSteps + `,{"name":"b","tool":"t","args":{"id":"steps.first.id"}}]`, "steps[1]", "move the argument to computed"},
		{"dynamic step name", validSteps + `,{"name":"b","tool":"t","computed":{"id":"steps[subject]"}}]`, "steps[1]", "as in steps.NAME"},
		{"self-dependency", validSteps + `,{"name":"b","tool":"t","after":["b"]}]`, "steps[1]", "cycle: b needs b"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := Compile(parseSource(t, "{"+test.members+"}"))
			if compileErr, ok := errors.AsType[*CompileError](err); !ok || compileErr.Key != test.wantKey || !strings.Contains(err.Error(), test.wantMessage) {
				t.Errorf("got error %#v (%[1]v), want key %s and %q in the message", err, test.wantKey, test.wantMessage)
			}
		})
	}
}
