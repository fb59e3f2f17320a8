package node

import (
	"strings"
	"testing"

	"writ/bus"
)

var (
	externalCluster = Cluster{NATS: []string{"tls://127.0.0.1:1"}}
	embeddedCluster = Cluster{Member: bus.Member{Peers: []string{"127.0.0.1:1"}}}
)

func TestValidateOptions(t *testing.T) {
	for _, test := range []struct {
		name    string
		options Options
		wantErr string
	}{
		{"defaults", Options{}, ""},
		{"unknown service", Options{Services: []string{"gatewy"}}, `unknown service "gatewy"`},
		{"single node without policy", Options{Services: []string{ServiceExecutor}}, "add --nats or --peers"},
		{"single node with some upstreams", Options{Upstreams: []string{"shop"}}, "add --nats or --peers"},
		{"cluster gateway", Options{Cluster: externalCluster, Services: []string{ServiceGateway}}, ""},
		{"member without services", Options{Cluster: embeddedCluster, Services: []string{ServiceNone}}, ""},
		{"none without peers", Options{Cluster: externalCluster, Services: []string{ServiceNone}}, "--services none requires --peers"},
		{"none with another service", Options{Cluster: embeddedCluster, Services: []string{ServiceNone, ServiceAudit}}, "--services none cannot be combined"},
		{"upstreams without executor", Options{Cluster: externalCluster, Services: []string{ServiceGateway}, Upstreams: []string{"shop"}}, "requires the executor"},
		{"bus address with external NATS", Options{Cluster: externalCluster, BusListenAddress: "127.0.0.1:0"}, "--bus-listen"},
	} {
		if err := test.options.Validate(); (err == nil) != (test.wantErr == "") || err != nil && !strings.Contains(err.Error(), test.wantErr) {
			t.Errorf("%s: Validate() = %v, want error %q", test.name, err, test.wantErr)
		}
	}
}

func TestIsUnusedKey(t *testing.T) {
	gateway, shopExecutor := Options{Services: []string{ServiceGateway}}, Options{Services: []string{ServiceExecutor}, Upstreams: []string{"shop"}}
	for _, test := range []struct {
		options Options
		key     string
		want    bool
	}{
		{Options{}, "notify", false},
		{Options{}, "upstreams.shop.headers", false},
		{gateway, "notify", true},
		{gateway, "audit.checkpoints", true},
		{gateway, "identity.issuers.0.sign_in", false},
		{gateway, "upstreams.shop.headers", true},
		{gateway, "upstreams.shop.tools", false},
		{shopExecutor, "identity.issuers.0.sign_in", true},
		{shopExecutor, "upstreams.shop.env", false},
		{shopExecutor, "upstreams.bank.env", true},
	} {
		if got := test.options.IsUnusedKey(test.key); got != test.want {
			t.Errorf("services %v: IsUnusedKey(%q) = %t, want %t", test.options.Services, test.key, got, test.want)
		}
	}
}

func TestFormatStatusString(t *testing.T) {
	for want, status := range map[string]*FormatStatus{
		"2":                                 {Current: 2, Supported: 2},
		"1, switching to 2":                 {Current: 1, Supported: 2},
		"1; the switch to 2 waits for a, b": {Current: 1, Supported: 2, WaitingFor: []string{"a", "b"}},
	} {
		if got := status.String(); got != want {
			t.Errorf("String() = %q, want %q", got, want)
		}
	}
}
