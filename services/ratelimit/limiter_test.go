package ratelimit

import (
	"testing"
	"time"

	"writ/events"
)

func TestCountTokensAfterCharge(t *testing.T) {
	charged := &events.Principal{Tenant: "acme", Subject: "ann"}
	quota := Quota{PerSecond: 2, Burst: 10}
	for _, test := range []struct {
		name       string
		tokenCount int
		elapsed    time.Duration
		principal  *events.Principal
		quota      Quota
		want       float64
	}{
		{"within burst", 4, 0, charged, quota, 6},
		{"above burst", 25, 0, charged, quota, -15},
		{"partial refill", 25, 5 * time.Second, charged, quota, -5},
		{"refill capped at burst", 25, time.Hour, charged, quota, 10},
		{"other subject", 25, 0, &events.Principal{Tenant: "acme", Subject: "bob"}, quota, 10},
		{"other tenant", 25, 0, &events.Principal{Tenant: "globex", Subject: "ann"}, quota, 10},
		{"changed quota", 25, 0, charged, Quota{PerSecond: 3, Burst: 15}, 15},
	} {
		t.Run(test.name, func(t *testing.T) {
			var limiter Limiter
			start := time.Unix(1_800_000_000, 0)
			limiter.Charge(start, charged, quota, test.tokenCount)
			if got := limiter.CountTokens(start.Add(test.elapsed), test.principal, test.quota); got != test.want {
				t.Errorf("CountTokens() = %v, want %v", got, test.want)
			}
		})
	}
}
