package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"writ/bus"
	"writ/bus/datadir"
	"writ/cmd/writ/node"
	"writ/events"
	"writ/services/console/render"
	"writ/services/decide"
	"writ/services/executor/sandbox"
	"writ/services/policy"
)

const (
	// maxLagEntries is the lag above which a check fails. A follower is always a few entries behind a busy leader.
	maxLagEntries            = 10_000
	certificateWarningPeriod = 14 * 24 * time.Hour
)

func init() { commandFactories = append(commandFactories, newDoctorCommand) }

// checkResult is the result of one check. Advice is set only if the check failed.
type checkResult struct {
	Check  string `json:"check"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	Advice string `json:"advice,omitempty"`
}

type checkResults []checkResult

func (r *checkResults) addResult(name string, ok bool, detail, advice string) {
	if ok {
		advice = ""
	}
	*r = append(*r, checkResult{name, ok, detail, advice})
}

// addFailure records a check that is reported only when it fails.
func (r *checkResults) addFailure(name string, failed bool, detail, advice string) {
	if failed {
		r.addResult(name, false, detail, advice)
	}
}

func newDoctorCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "doctor", Short: "Check this node and its cluster, and suggest a fix for each problem", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON, one object per line")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var results checkResults
		h, err := a.fetchHealth(cmd.Context(), url.Values{"configuration": {"true"}})
		if _, isUsageError := errors.AsType[usageError](err); isUsageError {
			return err
		}
		results.checkKeyring(a.dataDir)
		if err != nil {
			results.addResult("node", false, err.Error(), "start the server with writ serve; if it is already starting, its log shows what it is waiting for")
		} else {
			results.checkNode(h)
			results.checkSandbox(h.Sandbox)
			results.checkCluster(h)
			results.checkServices(h)
			results.checkSIEM(h.SIEM)
		}
		p, failedCount := newPrinter(cmd.OutOrStdout(), *asJSON), 0
		for _, f := range results {
			if !f.OK {
				failedCount++
			}
			if err := printResult(p, f, func() { p.printCheckResult(f) }); err != nil {
				return err
			}
		}
		if err := p.Flush(); err != nil || failedCount == 0 {
			return err
		}
		return fmt.Errorf("%s failed", render.FormatCount(failedCount, "check"))
	}
	return cmd
}

func (p *printer) printCheckResult(result checkResult) {
	if result.OK {
		p.printText(styleGreen, "ok  ")
	} else {
		p.printText(styleRed, "FAIL")
	}
	p.printLabel(result.Check)
	p.printLine(stylePlain, "%s", strings.ReplaceAll(result.Detail, "\n", "; "))
	if result.Advice != "" {
		p.printText(stylePlain, "    ")
		p.printRow("", styleYellow, result.Advice)
	}
}

// fetchHealth returns the health of the node on the data directory, whichever services it runs.
func (a *app) fetchHealth(ctx context.Context, query url.Values) (*node.Health, error) {
	var response bytes.Buffer
	if err := a.sendAdminCommand(ctx, "health", query, &response); err != nil {
		return nil, err
	}
	h := new(node.Health)
	return h, json.Unmarshal(response.Bytes(), h)
}

func (r *checkResults) checkKeyring(dataDir string) {
	if _, err := datadir.OpenCredential(dataDir, false); err != nil {
		r.addResult("keys", false, err.Error(), "run writ serve once to create the keyring; a cluster node needs a copy of the cluster's keys/keyring.json")
		return
	}
	keyringPath := filepath.Join(dataDir, "keys", "keyring.json")
	isExposed := runtime.GOOS != "windows" // File modes do not reflect access rights on Windows.
	for path, otherBits := range map[string]os.FileMode{dataDir: 0o001, filepath.Dir(keyringPath): 0o001, keyringPath: 0o004} {
		info, err := os.Stat(path)
		isExposed = isExposed && err == nil && info.Mode()&otherBits != 0
	}
	r.addResult("keys", !isExposed, keyringPath, "every user of this machine can read the keyring, and so act as the operator: run chmod 600 on it")
}

func (r *checkResults) checkNode(h *node.Health) {
	r.addResult("node", true, "runs "+strings.Join(h.Services, ", "), "")
	r.addResult("disk", h.FreeBytes >= datadir.MinFreeBytes, humanize.IBytes(h.FreeBytes)+" free", "new calls are refused until "+humanize.IBytes(datadir.MinFreeBytes)+" is free")
	r.addFailure("writes", h.WriteError != "", h.WriteError, "new calls are refused: free disk space, or raise the limit that the error names. writ then recovers automatically; do not restart it, because that would lose the outcomes that are not yet written")
	r.addFailure("archive", h.ArchiveError != "", h.ArchiveError, "old results and the audit are unavailable, and state/ cannot be rebuilt: replace the file with an intact copy; no restart is needed")
	r.checkConfiguration(h)
	for _, w := range h.Witnesses {
		r.addResult("witness", w.Error == "", w.String(), w.Advice)
	}
	if !h.CertificateExpiry.IsZero() {
		r.addResult("certificate", time.Until(h.CertificateExpiry) > certificateWarningPeriod, "expires "+h.CertificateExpiry.UTC().Format(time.DateOnly), "replace the certificate and key files, and run writ reload")
	}
}

func (r *checkResults) checkCluster(h *node.Health) {
	if h.Format != nil { // A pending switch is a normal step of a rolling upgrade.
		r.addResult("format", true, h.Format.String(), "")
	}
	if h.NATS == nil {
		return
	}
	advice := "start the missing servers, or repair the network: one more failure may stop all calls"
	if !h.NATS.HasQuorum() {
		advice = "this node has no quorum, so it cannot record anything: start the missing servers, or repair the network"
	}
	r.addResult("nats", h.NATS.CountMissing() == 0, describeServers(h.NATS), advice)
	for _, s := range h.NATS.Servers {
		for _, problem := range s.Problems {
			r.addResult("nats", false, s.Name+": "+problem, "new calls are refused until this setting is corrected")
		}
		r.addFailure("nats", s.FreeBytes < datadir.MinFreeBytes, s.Name+" can store "+humanize.IBytes(uint64(max(s.FreeBytes, 0))), "free disk space or raise max_file_store: an embedded server then recovers automatically, and an external one needs a restart")
		skew := (time.Duration(s.ClockAheadSeconds) * time.Second).Abs()
		r.addFailure("clock", skew > decide.StartTimeout/2, fmt.Sprintf("the clock of %s differs from this node's by %s", s.Name, skew),
			"run NTP: an executor whose clock is "+decide.StartTimeout.String()+" ahead of its leader's starts no calls")
	}
	for partition, replicaCount := range h.InSyncReplicas {
		r.addResult("copies", replicaCount >= bus.ReplicaCount, fmt.Sprintf("partition %d is in sync on %d of %d servers", partition, replicaCount, bus.ReplicaCount), "do not restart another server until all replicas have caught up")
	}
}

func (r *checkResults) checkServices(h *node.Health) {
	s := h.Status
	if s == nil {
		return
	}
	for _, p := range s.Partitions {
		r.addResult("leader", p.Leader != "", fmt.Sprintf("partition %d: %s", p.Partition, describePartition(p)), "this partition's tenants get no responses: start a node with the policy service, or check the logs of the nodes that run it")
	}
	for _, lag := range h.Lags {
		r.addFailure("lag", lag.EntryCount > maxLagEntries, fmt.Sprintf("the %s service is %s entries behind in partition %d", lag.Service, render.FormatNumber(lag.EntryCount), lag.Partition),
			"this is normal after a rebuild; if the lag grows, the node needs more CPU or a faster disk")
	}
	r.addFailure("executors", len(h.UnservedUpstreams) > 0, "no executor serves "+strings.Join(h.UnservedUpstreams, ", "), "calls to these upstreams wait for a minute and are then refused: start a node with the executor service")
	r.addFailure("workers", len(h.MissingWorkers) > 0, describeMissingWorkers(h.MissingWorkers),
		"calls to these upstreams wait for a minute and are then refused: start a worker with its workload's token, and check that an executor runs")
	r.addFailure("tools", len(h.WithheldTools) > 0, "withheld: "+strings.Join(h.WithheldTools, ", "), "run writ tools to see why")
	r.addFailure("outcomes", s.OutcomeUnknownCount+s.AlarmCount > 0, describeUnsettledCounts(s), "run writ inbox")
}

// describeConfiguration returns the number and the retention of the active configuration.
func describeConfiguration(status *events.Status) string {
	return fmt.Sprintf("number %d, retention %s", status.ConfigNumber, cmp.Or(status.Retention, "not recorded"))
}

// checkConfiguration compares the node's configuration file and clock with the log.
func (r *checkResults) checkConfiguration(h *node.Health) {
	status := cmp.Or(h.Status, new(events.Status))
	var activeSuffix string
	if status.ConfigNumber != 0 {
		activeSuffix = "; active configuration: " + describeConfiguration(status)
	}
	switch {
	case h.ConfigError != "":
		r.addResult("config", false, h.ConfigError, "the node would fail to restart: correct the configuration file")
	case h.ConfigDiffers:
		r.addResult("config", false, "this node's file differs from the active configuration"+activeSuffix, "update the file, or apply it with writ reload")
	default:
		r.addResult("config", true, "the configuration is valid"+activeSuffix, "")
	}
	ahead := time.Until(status.Time.Time())
	r.addFailure("clock", ahead > policy.ClockTolerance, fmt.Sprintf("the log's time is %s ahead of this node's clock", ahead.Round(time.Second)),
		"tokens expire early: correct the clock of this node or of the leader; the log's time never goes back past a restore")
}

// checkSandbox checks whether stdio tool servers can access the data directory. health is nil if the node runs none.
func (r *checkResults) checkSandbox(health *node.SandboxHealth) {
	if health == nil {
		return
	}
	var detail string
	switch health.Mode {
	case sandbox.Namespace:
		detail = "a mount namespace hides the data directory from stdio tool servers"
	case sandbox.Landlock:
		detail = "Landlock blocks stdio tool servers from the data directory, and from creating files directly in its ancestors (" + health.Reason + ")"
	default:
		detail = "stdio tool servers can read the data directory (" + health.Reason + ")"
	}
	if len(health.OptedOut) > 0 {
		detail += "; sandbox is off for " + strings.Join(health.OptedOut, ", ")
	}
	// The check fails only on Linux, because other systems have no sandbox to enable.
	r.addResult("sandbox", health.Mode != sandbox.Off || runtime.GOOS != "linux", detail,
		"allow unprivileged user namespaces, or enable Landlock (Linux 5.19 or later); or run the servers as another user, behind a url")
}
