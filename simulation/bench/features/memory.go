package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"writ/events/api"
	"writ/simulation/testutil/process"
	"writ/simulation/toolservers/bulk"
)

const (
	// bulkServerArgument makes this program run as the stdio tool server of the memory scenario.
	bulkServerArgument = "serve-bulk"
	largePayloadSize   = 10_000_000
	maxResidentMiB     = 1024
)

// measureMemory reports writ's peak resident memory under concurrent calls with 10 MB arguments or results,
// spread over MCP, HTTP and the bus, and over an HTTP and a stdio upstream. Each row has a new process.
func measureMemory(f *fixture) {
	program, err := os.Executable()
	f.requireNoError(err)
	f.writeConfig(httptest.NewServer(http.HandlerFunc(bulk.ServeHTTP)), bulk.FormatConfig("${SHOP_URL}", fmt.Sprintf("[%q, %s]", program, bulkServerArgument), "5m"))
	f.addNode()
	token := f.mintAgentToken("dana")
	for _, count := range []int{24, 512} {
		for _, direction := range []struct {
			name                     string
			argumentSize, resultSize int
		}{{"arguments", largePayloadSize, 0}, {"results", 0, largePayloadSize}} {
			name := fmt.Sprint(direction.name, " ", count)
			if !f.rowPattern.MatchString(name) {
				continue
			}
			f.startNode()
			client, err := bulk.Connect(f.url, decodeJSON[api.BusInfo](f, f.requestAPI(token, "GET "+api.BusPath, nil)).URL, token)
			f.requireNoError(err)
			start := time.Now()
			committedCount, err := client.DoAll(f.ctx, bulk.MakeCalls(name, count, direction.argumentSize, direction.resultSize))
			client.Close()
			peakMiB := process.ReadPeakMemory(f.node.PID()) >> 20
			f.report.addNote(fmt.Sprintf("%s/%s: %d committed in %.0f s, peak %d MiB", f.scenarioName, name, committedCount, time.Since(start).Seconds(), peakMiB), peakMiB > maxResidentMiB)
			f.require(err == nil, "a call neither committed nor was refused as overloaded: %v", err)
			f.stopNode()
		}
	}
}
