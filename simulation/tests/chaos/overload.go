package main

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil/process"
	"writ/simulation/testutil/traffic"
)

// overloadReport compares an unloaded node with the same node under ten times its capacity.
type overloadReport struct {
	// These are rates per second: effects at saturation, requests sent during the overload, and effects during the overload.
	Capacity    float64 `json:"capacity"`
	OfferedRate float64 `json:"offered"`
	EffectRate  float64 `json:"rate"`
	// These are p99 latencies in milliseconds: of a low-traffic tenant's calls before and during the overload, and of the
	// overloaded refusals.
	BaselineP99 float64 `json:"quiet_p99_alone_ms"`
	OverloadP99 float64 `json:"quiet_p99_in_flood_ms"`
	RefusalP99  float64 `json:"overloaded_p99_ms"`
	// These are the node's peak resident memory in MiB, halfway through the overload and at its end.
	MidpointMemoryMiB int64 `json:"memory_half_way_mib"`
	FinalMemoryMiB    int64 `json:"memory_at_end_mib"`
}

// latencyRecorder collects latencies. It is safe for concurrent use.
type latencyRecorder struct {
	mu      sync.Mutex
	samples []time.Duration
}

func (l *latencyRecorder) add(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.samples = append(l.samples, d)
}

func (l *latencyRecorder) computeP99() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Sort(l.samples); len(l.samples) == 0 {
		return 0
	}
	return float64(l.samples[len(l.samples)*99/100].Microseconds()) / 1000
}

// measureOverload overloads a single node from one tenant, on an upstream that a low-traffic tenant also uses.
func measureOverload(ctx context.Context, duration time.Duration) (report *overloadReport, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	fixture, err := traffic.NewFixture(ctx, toolDelay, 4*toolConcurrency)
	if err != nil {
		return nil, err
	}
	defer fixture.Close(&err)
	if err := fixture.StartNodes(ctx, strings.Join(node.AllServices, ",")); err != nil {
		return nil, err
	}
	l, err := traffic.NewLoad(ctx, fixture, 1)
	if err != nil {
		return nil, err
	}
	report = new(overloadReport)
	if report.BaselineP99, err = measureLightLoadP99(ctx, l, duration); err != nil {
		return nil, err
	}
	var callers sync.WaitGroup
	saturationCtx, stopLoad := context.WithCancel(ctx)
	callers.Go(func() { l.RunPayments(saturationCtx, 16*toolConcurrency, rate.Inf) })
	report.Capacity = measureEffectRate(ctx, fixture, duration/2)
	stopLoad()
	callers.Wait()

	var overloadErr error
	overloadCtx, stopLoad := context.WithCancel(ctx)
	callers.Go(func() {
		report.OfferedRate, report.RefusalP99, overloadErr = sendOpenLoopLoad(overloadCtx, fixture, 10*report.Capacity)
	})
	callers.Go(func() {
		events.Sleep(ctx, duration*5/8)
		report.MidpointMemoryMiB = process.ReadPeakMemory(fixture.Nodes[0].PID()) >> 20
	})
	rates := make(chan float64, 1)
	go func() { rates <- measureEffectRate(ctx, fixture, duration) }()
	events.Sleep(ctx, duration/4)
	report.OverloadP99, err = measureLightLoadP99(ctx, l, duration)
	report.EffectRate, report.FinalMemoryMiB = <-rates, process.ReadPeakMemory(fixture.Nodes[0].PID())>>20
	stopLoad()
	callers.Wait()
	return report, errors.Join(err, overloadErr)
}

// measureLightLoadP99 makes twenty payments per second, each of which must commit, and returns their p99 latency in milliseconds.
func measureLightLoadP99(ctx context.Context, l *traffic.Load, duration time.Duration) (float64, error) {
	var latencies latencyRecorder
	var calls sync.WaitGroup
	errs := make([]error, duration/toolDelay)
	for n := range errs {
		calls.Go(func() {
			start := time.Now()
			if state, err := l.MakePayment(ctx, l.Callers[0]); state != events.Committed {
				errs[n] = errors.Join(fmt.Errorf("a payment of the low-traffic tenant has state %s, expected committed", state), err)
			}
			latencies.add(time.Since(start))
		})
		events.Sleep(ctx, toolDelay)
	}
	calls.Wait()
	return latencies.computeP99(), errors.Join(errs...)
}

// sendOpenLoopLoad sends perSecond calls per second, without waiting for responses, until ctx is done. It returns the achieved
// rate and the p99 latency of the refusals in milliseconds.
func sendOpenLoopLoad(ctx context.Context, fixture *traffic.Fixture, perSecond float64) (offeredRate, refusalP99 float64, err error) {
	token, err := fixture.MintAgentToken("flood")
	server, findErr := localserver.Find(fixture.Nodes[0].Dir)
	if err := errors.Join(err, findErr); err != nil {
		return 0, 0, err
	}
	conn, err := nats.Connect(server.NATS, nats.Token(token))
	if err != nil {
		return 0, 0, err
	}
	defer conn.Close()
	var refusalLatencies latencyRecorder
	start, inbox, subject := time.Now(), api.InboxSubjectPrefix+api.CallerID(token)+".", api.RequestSubjectPrefix+api.CallerID(token)+"."+api.VerbCall
	if _, err := conn.Subscribe(inbox+"*", func(m *nats.Msg) {
		if sent, err := strconv.ParseInt(m.Subject[len(inbox):], 10, 64); err == nil && bytes.HasPrefix(m.Data, []byte(`{"refusal":`)) {
			refusalLatencies.add(time.Since(start) - time.Duration(sent))
		}
	}); err != nil {
		return 0, 0, err
	}
	sent := 0
	for events.Sleep(ctx, time.Millisecond) {
		for ; float64(sent) < time.Since(start).Seconds()*perSecond; sent++ {
			body, err := json.Marshal(traffic.NewPaymentIntent(fmt.Sprint("flood-", sent)))
			if err := errors.Join(err, conn.PublishRequest(subject, inbox+strconv.FormatInt(int64(time.Since(start)), 10), body)); err != nil {
				return 0, 0, err
			}
		}
	}
	return float64(sent) / time.Since(start).Seconds(), refusalLatencies.computeP99(), nil
}
