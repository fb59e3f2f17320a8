package console

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"time"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/console/render"
)

// plotBarCount is the number of intervals in a plot. plotHeight is its height in SVG units.
const plotBarCount, plotHeight = 60, 100

type overviewQuery struct {
	TimeRange string `json:"span,omitempty"`
}

type overviewView struct {
	// Status is nil for an auditor.
	Status         *events.Status
	Partitions     []auditapi.PartitionStatus
	Plots          []plot
	ColumnNames    []string
	CountRows      []render.CountRow
	TimeRange      string
	TimeRangeLinks []navigationLink
}

// plot is a bar chart of a primary series, with narrower bars for a secondary series in front.
type plot struct {
	Title, Unit, PrimaryLabel, SecondaryLabel string
	// AxisMax is the value at the top of the vertical axis.
	AxisMax string
	Bars    []plotBar
}

type plotBar struct {
	X                              int
	PrimaryHeight, SecondaryHeight float64
	Label                          string
}

func (c *Console) buildOverviewView(req *request, query *overviewQuery) (*overviewView, error) {
	view := &overviewView{TimeRange: cmp.Or(query.TimeRange, "1h")}
	var timeRange time.Duration
	for _, name := range []string{"10m", "1h", "24h"} {
		if view.TimeRangeLinks = append(view.TimeRangeLinks, navigationLink{name, "/overview?span=" + name, name == view.TimeRange}); name == view.TimeRange {
			timeRange, _ = time.ParseDuration(name) // name is a constant valid duration
		}
	}
	if timeRange == 0 {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("span must be 10m, 1h or 24h, but is %.80q", view.TimeRange))
	}
	stats, err := c.Audit.FetchStats(req.Context(), req.principal, time.Now().Add(-timeRange), timeRange/plotBarCount)
	if err == nil && req.principal.IsOperator() {
		view.Status, err = c.getStatus(req, nil)
	}
	if err != nil {
		return nil, err
	}
	view.ColumnNames, view.CountRows = render.CountColumnNames, render.BuildCountRows(stats)
	points, rateUnit := stats.Points[max(len(stats.Points)-plotBarCount, 0):], "per "+map[int]string{10: "10 s", 60: "minute", 1440: "24 minutes"}[stats.StepSeconds]
	view.Partitions, view.Plots = stats.Partitions, []plot{
		buildPlot(plot{Title: "Rate", Unit: rateUnit, PrimaryLabel: "calls", SecondaryLabel: "committed"}, points, func(p auditapi.Point) (float64, float64) { return float64(p.CallCount), float64(p.CommittedCount) }),
		buildPlot(plot{Title: "Refusals", Unit: rateUnit, PrimaryLabel: "refused or overloaded", SecondaryLabel: "failed or unknown"}, points, func(p auditapi.Point) (float64, float64) {
			return float64(p.RefusedCount + p.OverloadedCount), float64(p.FailedCount + p.UnknownCount)
		}),
		buildPlot(plot{Title: "Latency", Unit: "ms", PrimaryLabel: "99th percentile", SecondaryLabel: "median"}, points, func(p auditapi.Point) (float64, float64) { return p.P99Millis, p.P50Millis }),
		buildPlot(plot{Title: "Audit lag", Unit: "ms", PrimaryLabel: "longest"}, points, func(p auditapi.Point) (float64, float64) { return p.MaxLagMillis, 0 }),
	}
	return view, nil
}

func buildPlot(p plot, points []auditapi.Point, getValues func(auditapi.Point) (primary, secondary float64)) plot {
	maxValue := 1.0
	for _, point := range points {
		primary, secondary := getValues(point)
		maxValue = max(maxValue, primary, secondary)
	}
	magnitude := math.Pow(10, math.Floor(math.Log10(maxValue)))
	axisMax := math.Ceil(maxValue/magnitude) * magnitude
	// A nonzero value is at least one unit high.
	scaleHeight := func(v float64) float64 { return max(math.Round(v/axisMax*plotHeight), min(math.Ceil(v), 1)) }
	formatValue := func(v float64) string { return strconv.FormatFloat(math.Ceil(math.Round(v*1000)/100)/10, 'f', -1, 64) }
	for i, point := range points {
		primary, secondary := getValues(point)
		label := fmt.Sprintf("%s UTC: %s %s", point.Start.Time().Format(time.TimeOnly), p.PrimaryLabel, formatValue(primary))
		if p.SecondaryLabel != "" {
			label += fmt.Sprintf(", %s %s", p.SecondaryLabel, formatValue(secondary))
		}
		p.Bars = append(p.Bars, plotBar{10 * (plotBarCount - len(points) + i), scaleHeight(primary), scaleHeight(secondary), label})
	}
	p.AxisMax = render.FormatNumber(int(axisMax))
	return p
}
