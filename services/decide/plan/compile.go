// Package plan compiles plans. It checks a plan's steps, orders them by their dependencies, checks
// them against the catalog, and computes a step's arguments from earlier results. It does no I/O.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/events/canon"
	"writ/services/config"
	"writ/services/decide/expr"
)

// The limits of a plan.
const (
	MaxSteps    = 4096
	MaxParallel = 64
	MaxDeadline = 7 * 24 * time.Hour
	// MaxToolNameBytes limits the name of a step's tool.
	MaxToolNameBytes = 256
	// maxExpressionBytes limits the total size of a plan's expressions.
	maxExpressionBytes = 1 << 20
	// expressionOverheadBytes is added to the size of each expression, because compiling has a fixed cost.
	expressionOverheadBytes = 64
)

// Plan is a compiled plan. Steps are identified by their index in Steps.
type Plan struct {
	*api.Plan
	// Dependencies holds, for each step, the steps that must commit before it starts.
	Dependencies [][]int
	// Order is a topological order of the steps, which otherwise preserves the order of Steps.
	Order []int

	deadlineSeconds int
	stepIndexByName map[string]int
	// computedArgs holds each step's expressions, sorted by argument name.
	computedArgs [][]computedArg
}

type computedArg struct {
	name    string
	program *expr.Program
}

// CompileError is an error in a plan's source.
type CompileError struct {
	// Key is the path of the invalid value, such as deadline or steps[2].
	Key string
	error
}

var (
	stepNamePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`) })
	// literalReferencePattern matches a step reference in literal arguments, which the tool would receive as text.
	literalReferencePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?:[:,\[]\s*"|\{\s*)steps\.([A-Za-z0-9_-]+)`) })
)

// Compile makes all checks of source that do not depend on the catalog. An error is a *CompileError.
func Compile(source *api.Plan) (*Plan, error) {
	stepCount := len(source.Steps)
	if stepCount == 0 || stepCount > MaxSteps {
		return nil, &CompileError{"steps", fmt.Errorf("the plan has %d steps, expected 1 to %d", stepCount, MaxSteps)}
	}
	p := &Plan{
		Plan: source, Dependencies: make([][]int, stepCount),
		stepIndexByName: make(map[string]int, stepCount), computedArgs: make([][]computedArg, stepCount),
	}
	if err := cmp.Or(p.checkSettings(), p.indexSteps()); err != nil {
		return nil, err
	}
	for stepIndex := range p.Steps {
		if err := p.compileStep(stepIndex); err != nil {
			return nil, p.wrapStepError(stepIndex, err)
		}
	}
	if err := p.sortSteps(); err != nil {
		return nil, err
	}
	// In a sequential plan, each step also depends on its predecessor.
	for i := 1; i < stepCount && p.Parallel <= 1; i++ {
		p.Dependencies[p.Order[i]] = append(p.Dependencies[p.Order[i]], p.Order[i-1])
	}
	return p, nil
}

// wrapStepError returns a *CompileError whose message starts with the step's name.
func (p *Plan) wrapStepError(stepIndex int, err error) error {
	return newStepError(stepIndex, fmt.Errorf("step %s: %w", p.Steps[stepIndex].Name, err))
}

func newStepError(stepIndex int, err error) error {
	return &CompileError{fmt.Sprintf("steps[%d]", stepIndex), err}
}

func (p *Plan) checkSettings() error {
	if p.Parallel < 0 || p.Parallel > MaxParallel {
		return &CompileError{"parallel", fmt.Errorf("parallel is %d, expected 1 to %d", p.Parallel, MaxParallel)}
	}
	if p.Deadline == "" {
		return nil
	}
	duration, err := events.ParseDuration(p.Deadline)
	if err != nil || duration <= 0 {
		return &CompileError{"deadline", fmt.Errorf("deadline must be a positive duration with a unit, such as 10m, but is %.80q; it may be at most %.0fh", p.Deadline, MaxDeadline.Hours())}
	}
	if duration > MaxDeadline {
		return &CompileError{"deadline", fmt.Errorf("deadline is %s, and must be at most %.0fh", duration, MaxDeadline.Hours())}
	}
	p.deadlineSeconds = int(math.Ceil(duration.Seconds()))
	return nil
}

// indexSteps fills stepIndexByName, and checks the steps' names and the size of their expressions.
func (p *Plan) indexSteps() error {
	expressionBytes := 0
	for i, step := range p.Steps {
		if !stepNamePattern().MatchString(step.Name) {
			return newStepError(i, fmt.Errorf("step %d needs a name of 1 to 64 ASCII letters, digits, _ and -, but its name is %.80q", i+1, step.Name))
		}
		if firstIndex, isDuplicate := p.stepIndexByName[step.Name]; isDuplicate {
			return newStepError(i, fmt.Errorf("steps %d and %d are both named %s; rename one", firstIndex+1, i+1, step.Name))
		}
		if step.Tool == "" {
			return p.wrapStepError(i, errors.New("tool is required"))
		}
		if len(step.Tool) > MaxToolNameBytes {
			return p.wrapStepError(i, fmt.Errorf("tool has %d bytes, and the limit is %d", len(step.Tool), MaxToolNameBytes))
		}
		p.stepIndexByName[step.Name] = i
		for _, source := range step.Computed {
			expressionBytes += len(source) + expressionOverheadBytes
		}
	}
	if expressionBytes > maxExpressionBytes {
		return &CompileError{"steps", fmt.Errorf("the plan's expressions total %d bytes, and the limit is %d KiB", expressionBytes, maxExpressionBytes>>10)}
	}
	return nil
}

// compileStep compiles a step's expressions, and resolves its dependencies.
func (p *Plan) compileStep(stepIndex int) error {
	step := &p.Steps[stepIndex]
	for _, match := range literalReferencePattern().FindAllSubmatch(step.Args, MaxSteps) {
		if _, exists := p.stepIndexByName[string(match[1])]; exists {
			return fmt.Errorf("args are sent literally; to use the result steps.%s, move the argument to computed", match[1])
		}
	}
	dependencyNames := slices.Clone(step.After)
	for _, argName := range slices.Sorted(maps.Keys(step.Computed)) {
		program, err := expr.CompileUnscoped(step.Computed[argName])
		if err != nil {
			return fmt.Errorf("computed.%s: %w", sanitizeName(argName), err)
		}
		inputNames := program.ListFields("steps")
		if program.UsesVariable("steps") && (len(inputNames) == 0 || len(inputNames) < len(program.Paths("steps"))) {
			return fmt.Errorf("computed.%s: name the step whose result the expression reads, as in steps.NAME", sanitizeName(argName))
		}
		p.computedArgs[stepIndex] = append(p.computedArgs[stepIndex], computedArg{argName, program})
		dependencyNames = append(dependencyNames, inputNames...)
	}
	slices.Sort(dependencyNames)
	for _, name := range slices.Compact(dependencyNames) {
		dependency, exists := p.stepIndexByName[name]
		if !exists {
			name = sanitizeName(name)
			return fmt.Errorf("there is no step %s; %s", name, config.SuggestName(name, slices.Sorted(maps.Keys(p.stepIndexByName)), "correct the name"))
		}
		p.Dependencies[stepIndex] = append(p.Dependencies[stepIndex], dependency)
	}
	slices.Sort(p.Dependencies[stepIndex])
	return nil
}

// sanitizeName truncates a caller's name and escapes its invisible characters, for use in a message.
func sanitizeName(name string) string { return canon.EscapeInvisible(canon.Truncate(name, 80)) }

// sortSteps fills Order by depth-first search. It returns an error that lists the steps of a cycle, if there is one.
func (p *Plan) sortSteps() error {
	isVisited, isOrdered := make([]bool, len(p.Steps)), make([]bool, len(p.Steps))
	var path []string
	var visitStep func(int) error
	visitStep = func(i int) error {
		if isOrdered[i] {
			return nil
		}
		if path = append(path, p.Steps[i].Name); isVisited[i] {
			cycle := path[slices.Index(path, p.Steps[i].Name):]
			return newStepError(i, errors.New("the steps form a cycle: "+canon.Truncate(strings.Join(cycle, " needs "), 500)))
		}
		isVisited[i] = true
		for _, dependency := range p.Dependencies[i] {
			if err := visitStep(dependency); err != nil {
				return err
			}
		}
		isOrdered[i], path, p.Order = true, path[:len(path)-1], append(p.Order, i)
		return nil
	}
	for i := range p.Steps {
		if err := visitStep(i); err != nil {
			return err
		}
	}
	return nil
}
