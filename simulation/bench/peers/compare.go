package main

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"strings"
)

// candidate is a system under test, and the caller counts with which it is measured.
type candidate struct {
	name         string
	callerCounts []int
	start        func(context.Context) (*system, error)
}

// compareSystems measures all systems in interleaved rounds, so that noise affects them equally.
func (b *bench) compareSystems(ctx context.Context, ratios map[string]float64) error {
	peers := &peers{bench: b}
	candidates := []candidate{
		{"bus writ", []int{1, 64, 256}, b.newBusWritStarter(1, formatConfig(inProcessURL, 1))},
		{"bus postgres", []int{1, 64, 256}, peers.startHandWritten},
		{"bus dbos", []int{64, 256}, peers.startDBOS},
		{"bus writ-deep", []int{64}, b.newBusWritStarter(5, formatConfig(inProcessURL, 1000))},
		{"bus writ-quota", []int{64}, b.newBusWritStarter(1, formatConfig(inProcessURL, 1)+quotaConfig)},
		{"mcp writ", []int{64}, b.startWritWithMCPClient},
		{"mcp gateway-postgres", []int{64}, peers.newGatewayStarter(true)},
		{"mcp gateway-plain", []int{64}, peers.newGatewayStarter(false)},
	}
	systemsByRow := map[*row]*system{}
	for _, c := range candidates {
		var s *system
		for _, callerCount := range c.callerCounts {
			name := fmt.Sprint(c.name, " ", callerCount)
			if !b.rowPattern.MatchString(name) {
				continue
			}
			if s == nil {
				var err error
				if s, err = c.start(ctx); err == nil {
					_, err = s.measureLoad(ctx, 64, b.duration/4, 0)
				}
				if err != nil {
					return fmt.Errorf("%s: %w", c.name, err)
				}
			}
			systemsByRow[b.addRow(name, callerCount)] = s
		}
	}
	for range b.roundCount {
		for _, r := range b.rows {
			if err := b.measureRow(ctx, r, systemsByRow[r]); err != nil {
				return err
			}
		}
	}
	findBestRate := func(name string) float64 {
		return math.Max(b.computeMedian(name+" 64", metricRate), b.computeMedian(name+" 256", metricRate))
	}
	setRatio(ratios, "bus_vs_postgres", findBestRate("bus writ"), findBestRate("bus postgres"))
	setRatio(ratios, "bus_vs_dbos", findBestRate("bus writ"), findBestRate("bus dbos"))
	setRatio(ratios, "deep_vs_shallow", findBestRate("bus writ-deep"), b.computeMedian("bus writ 64", metricRate))
	setRatio(ratios, "quota_vs_plain", findBestRate("bus writ-quota"), b.computeMedian("bus writ 64", metricRate))
	setRatio(ratios, "mcp_vs_gateway_postgres", findBestRate("mcp writ"), findBestRate("mcp gateway-postgres"))
	setRatio(ratios, "mcp_vs_plain_gateway", findBestRate("mcp writ"), findBestRate("mcp gateway-plain"))
	setRatio(ratios, "lone_p50_vs_postgres", b.computeMedian("bus writ 1", metricP50), b.computeMedian("bus postgres 1", metricP50))
	setRatio(ratios, "p99_vs_postgres", b.computeMedian("bus writ 64", metricP99), b.computeMedian("bus postgres 64", metricP99))
	return b.closeAll()
}

func (b *bench) measureRow(ctx context.Context, r *row, s *system) error {
	if b.profileDir != "" && s.startProfiles != nil {
		defer s.startProfiles(filepath.Join(b.profileDir, strings.ReplaceAll(r.name, " ", "-")), b.duration)()
	}
	m, err := s.measureLoad(ctx, r.callerCount, b.duration, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	r.addMeasurement(m)
	return nil
}

// setRatio stores x/y under name, unless one of the two rows was not measured.
func setRatio(ratios map[string]float64, name string, x, y float64) {
	if x > 0 && y > 0 {
		ratios[name] = math.Round(100*x/y) / 100
	}
}
