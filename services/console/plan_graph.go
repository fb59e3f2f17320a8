package console

import (
	"encoding/json/v2"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/services/console/render"
	"writ/services/decide/plan"
	"writ/services/ingress"
)

// Dimensions of a plan's graph, in pixels.
const (
	nodeWidth, nodeHeight = 196, 60
	columnGap, rowGap     = 36, 14
)

// planGraph lays out a plan's steps in columns, each to the right of its dependencies.
type planGraph struct {
	Width, Height int
	Nodes         []graphNode
	// Edges are SVG paths.
	Edges []string
}

type graphNode struct {
	X, Y int
	api.StepStatus
	Tone       render.Tone
	StateLabel string
}

// ListFailedNodes returns the steps that were refused, failed or have an unknown outcome. The card reports a failed compensation.
func (g *planGraph) ListFailedNodes() []graphNode {
	return slices.DeleteFunc(slices.Clone(g.Nodes), func(n graphNode) bool { return render.SelectOutcomeTone(n.State, n.Reason) != render.ToneError })
}

func buildPlanGraph(op *ingress.InspectionView) *planGraph {
	var source api.Plan
	if op.Tool != events.PlanTool || json.Unmarshal(op.Args, &source) != nil {
		return nil
	}
	compiled, err := plan.Compile(&source)
	if err != nil {
		return nil
	}
	g := &planGraph{Nodes: make([]graphNode, len(source.Steps))}
	columnByStep, rowCountByColumn := make([]int, len(source.Steps)), map[int]int{}
	for _, i := range compiled.Order {
		for _, dependency := range compiled.Dependencies[i] {
			columnByStep[i] = max(columnByStep[i], columnByStep[dependency]+1)
		}
		step := source.Steps[i]
		n := graphNode{
			X: 1 + columnByStep[i]*(nodeWidth+columnGap), Y: 1 + rowCountByColumn[columnByStep[i]]*(nodeHeight+rowGap), Name: step.Name, Tool: step.Tool,
		}
		if index := slices.IndexFunc(op.Steps, func(s api.StepStatus) bool { return s.Name == step.Name }); index >= 0 {
			n.StepStatus = op.Steps[index]
		}
		n.Tone, n.StateLabel = render.DescribeStep(n.StepStatus)
		for _, dependency := range compiled.Dependencies[i] {
			x, y, targetY := g.Nodes[dependency].X+nodeWidth, g.Nodes[dependency].Y+nodeHeight/2, n.Y+nodeHeight/2
			g.Edges = append(g.Edges, fmt.Sprintf("M%d %dC%d %d %d %d %d %d", x, y, x+columnGap/2, y, n.X-columnGap/2, targetY, n.X-2, targetY))
		}
		rowCountByColumn[columnByStep[i]]++
		g.Nodes[i], g.Width, g.Height = n, max(g.Width, n.X+nodeWidth+1), max(g.Height, n.Y+nodeHeight+1)
	}
	return g
}
