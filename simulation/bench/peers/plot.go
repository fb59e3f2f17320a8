package main

import (
	"bytes"
	"html/template"
	"os"
	"strings"
)

var plotTemplate = template.Must(template.New("").Parse(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {{.Height}}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" font-weight="bold">Effects a second, by system and number of callers (median of the rounds)</text>
{{range .Bars}}<g transform="translate(200 {{.Y}})"><text x="-8" y="13" text-anchor="end">{{.Name}}</text><rect width="{{.Width}}" height="17" fill="{{.Colour}}"/><text x="{{.Width}}" dx="6" y="13">{{printf "%.0f" .Rate}}</text></g>
{{end}}</svg>
`))

// writePlot writes an SVG bar chart to path, with the rates of the rows that compare systems under load.
func (b *bench) writePlot(path string) error {
	type bar struct {
		Name, Colour string
		Rate         float64
		Y, Width     int
	}
	chart := struct {
		Height int
		Bars   []bar
	}{Height: 38}
	maxRate := 0.0
	for _, r := range b.rows {
		if r.callerCount == 1 || strings.HasPrefix(r.name, "history") {
			continue
		}
		colour := "#9aa3ad"
		if strings.Contains(r.name, "writ") {
			colour = "#1f6feb"
		}
		chart.Bars = append(chart.Bars, bar{Name: r.name, Colour: colour, Rate: b.computeMedian(r.name, metricRate), Y: chart.Height})
		chart.Height, maxRate = chart.Height+24, max(maxRate, b.computeMedian(r.name, metricRate))
	}
	for i := range chart.Bars {
		chart.Bars[i].Width = int(450 * chart.Bars[i].Rate / maxRate)
	}
	var svg bytes.Buffer
	if err := plotTemplate.Execute(&svg, chart); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o644)
}
