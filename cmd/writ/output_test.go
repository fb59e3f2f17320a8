package main

import (
	"slices"
	"strings"
	"testing"

	"writ/bus/datadir"
	"writ/cmd/writ/node"
	"writ/events"
)

func TestEveryCommandHasHelpGroup(t *testing.T) {
	root := newTestRootCommand()
	groupCommands(root)
	for _, cmd := range root.Commands() {
		if cmd.GroupID == "" {
			t.Errorf("writ %s has no heading in the help: add it to groupCommands", cmd.Name())
		}
	}
}

func TestPrintWorker(t *testing.T) {
	for want, worker := range map[string]events.Worker{
		"executor    w1 runs the calls to bank, shop":     {ID: "w1", Upstreams: []string{"bank", "shop"}},
		"executor    w1 has no upstreams":                 {ID: "w1"},
		"planner     w1 runs plans (draining: accepts no": {ID: "w1", Upstreams: []string{events.PlanUpstream}, Draining: true},
	} {
		var output strings.Builder
		p := newPrinter(&output, false)
		p.printWorker(worker)
		if err := p.Flush(); err != nil || !strings.Contains(output.String(), want) {
			t.Errorf("printWorker(%+v) = %q, %v; want it to contain %q", worker, output.String(), err, want)
		}
	}
}

func TestCheckNodeReportsOnlyActualFailures(t *testing.T) {
	for _, test := range []struct {
		name       string
		health     node.Health
		wantFailed []string
	}{
		{"healthy", node.Health{FreeBytes: datadir.MinFreeBytes}, nil},
		{"full disk", node.Health{WriteError: "no space"}, []string{"disk", "writes"}},
		{"missing archive", node.Health{FreeBytes: datadir.MinFreeBytes, ArchiveError: "no such file"}, []string{"archive"}},
		{"changed configuration", node.Health{FreeBytes: datadir.MinFreeBytes, ConfigDiffers: true}, []string{"config"}},
	} {
		var results checkResults
		results.checkNode(&test.health)
		var failed []string
		for _, result := range results {
			if !result.OK {
				failed = append(failed, result.Check)
			}
		}
		if !slices.Equal(failed, test.wantFailed) {
			t.Errorf("%s: failed checks = %v, want %v", test.name, failed, test.wantFailed)
		}
	}
}
