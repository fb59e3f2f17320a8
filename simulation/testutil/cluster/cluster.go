// Package cluster runs writ nodes and NATS servers as real processes on loopback, configured with the commands that an operator
// would use. It needs no *testing.T, so chaos runs and benchmarks use it too.
package cluster

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus/client"
	"writ/bus/datadir"
	"writ/events"
	"writ/events/keyring"
	"writ/services/identity"
	"writ/simulation/testutil"
)

// Cluster is a keyring, a configuration, and the processes that share them.
type Cluster struct {
	// Dir contains all files. ConfigPath is the nodes' configuration. CertPath and KeyPath are a TLS certificate and key for
	// 127.0.0.1.
	Dir, ConfigPath, CertPath, KeyPath string
	Keyring                            *keyring.Keyring
	// NATSServers are the external NATS servers, NATSURLs their client addresses, and Nodes the writ processes.
	NATSServers, Nodes []*Process
	NATSURLs           []string
	// DisableLinks makes StartNATS connect the servers directly, since the proxies would distort a measurement.
	DisableLinks bool

	writProgram          string
	links                map[[2]int]*Link
	unresponsiveListener net.Listener
	allocatedPorts       []int
	// memberBusURLs are the client addresses of the nodes' embedded NATS servers.
	memberBusURLs []string
}

// New prepares a cluster in dir with the YAML configuration config. It runs the programs that testutil.FindWritBinary and
// testutil.FindNATSBinary return.
func New(ctx context.Context, dir, config string) (c *Cluster, err error) {
	c = &Cluster{
		Dir: dir, ConfigPath: filepath.Join(dir, "writ.yaml"), CertPath: filepath.Join(dir, "tls.crt"), KeyPath: filepath.Join(dir, "tls.key"),
		links: map[[2]int]*Link{},
	}
	if c.writProgram, err = testutil.FindWritBinary(); err != nil {
		return nil, err
	}
	return c, errors.Join(c.InitKeys(ctx, c.writProgram), writeCertificate(c.CertPath, c.KeyPath), os.WriteFile(c.ConfigPath, []byte(config), 0o600))
}

// InitKeys replaces the keyring with one that the writ binary at program creates. Call it before adding servers or nodes.
func (c *Cluster) InitKeys(ctx context.Context, program string) (err error) {
	if err := os.RemoveAll(c.getOperatorDir()); err != nil {
		return err
	}
	if output, err := exec.CommandContext(ctx, program, "--data", c.getOperatorDir(), "keys", "init").CombinedOutput(); err != nil {
		return fmt.Errorf("writ keys init: %w\n%s", err, output)
	}
	c.Keyring, err = datadir.OpenKeyring(c.getOperatorDir(), false)
	return err
}

// getOperatorDir returns the data directory that holds the original keyring.
func (c *Cluster) getOperatorDir() string { return filepath.Join(c.Dir, "operator") }

// RunCommand runs a writ command on the data directory dir and returns its standard output. An error includes both output streams.
func (c *Cluster) RunCommand(ctx context.Context, dir string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, c.writProgram, append([]string{"--data", dir}, args...)...)
	cmd.Stdout, cmd.Stderr, cmd.Dir = &stdout, &stderr, c.Dir
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("writ %s: %w\n%s%s", strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// AllocateAddress returns a free loopback address. The port is below the ephemeral range, so it is still free after a restart.
func (c *Cluster) AllocateAddress() string {
	for {
		port := 10_000 + rand.N(20_000)
		address := fmt.Sprint("127.0.0.1:", port)
		if probe, err := net.Listen("tcp", address); err == nil && probe.Close() == nil && !slices.Contains(c.allocatedPorts, port) {
			c.allocatedPorts = append(c.allocatedPorts, port)
			return address
		}
	}
}

func (c *Cluster) newProcess(name, program, readinessPath string) *Process {
	return &Process{Name: name, Dir: filepath.Join(c.Dir, name), Address: c.AllocateAddress(), Program: program, readinessPath: readinessPath, logPath: filepath.Join(c.Dir, name+".log")}
}

// StartNATS starts three NATS servers with the configuration from writ cluster config. If editConfig is not nil, it is applied to
// each server's configuration. The servers reach each other only through links, which SetLinkState controls.
func (c *Cluster) StartNATS(ctx context.Context, editConfig func(config string) string) error {
	program, err := testutil.FindNATSBinary()
	if err != nil {
		return err
	}
	peerAddresses := []string{c.AllocateAddress(), c.AllocateAddress(), c.AllocateAddress()}
	// The servers advertise an address that never accepts a connection. Otherwise gossip would let them bypass the links.
	if c.unresponsiveListener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return err
	}
	proxyAddresses := map[[2]int]string{}
	for from := range peerAddresses {
		for to, target := range peerAddresses {
			serverPair := [2]int{from, to}
			c.links[serverPair] = new(Link)
			if proxyAddresses[serverPair], err = c.links[serverPair].AddTarget(target); err != nil {
				return err
			}
		}
	}
	for index := range peerAddresses {
		p, clientAddress, peers := c.newProcess(fmt.Sprint("nats", index), program, "/healthz"), c.AllocateAddress(), slices.Clone(peerAddresses)
		for to := range peers {
			if to != index && !c.DisableLinks {
				peers[to] = proxyAddresses[[2]int{index, to}]
			}
		}
		advertisedAddress := c.unresponsiveListener.Addr().String()
		if c.DisableLinks {
			advertisedAddress = peerAddresses[index]
		}
		config, err := c.RunCommand(ctx, c.getOperatorDir(), "cluster", "config", "--name", p.Name, "--listen", clientAddress, "--store", p.Dir,
			"--peer-listen", peerAddresses[index], "--peer-advertise", advertisedAddress, "--peers", strings.Join(peers, ","),
			"--tls-cert", c.CertPath, "--tls-key", c.KeyPath, "--tls-ca", c.CertPath)
		if editConfig != nil {
			config = editConfig(config)
		}
		p.Args = []string{"--config", p.Dir + ".conf"}
		c.NATSServers, c.NATSURLs = append(c.NATSServers, p), append(c.NATSURLs, "tls://"+clientAddress)
		if err := cmp.Or(err, os.WriteFile(p.Dir+".conf", fmt.Appendf(nil, "%shttp: %q\n", config, p.Address), 0o600)); err != nil {
			return err
		}
	}
	return StartAll(ctx, c.NATSServers...)
}

// SetLinkState sets the state of the links between NATSServers[serverIndex] and its peers. Its clients stay connected.
func (c *Cluster) SetLinkState(serverIndex int, state LinkState) {
	for serverPair, link := range c.links {
		if serverPair[0] == serverIndex || serverPair[1] == serverIndex {
			link.SetState(state)
		}
	}
}

// FormatNATSFlags returns the writ flags for connecting to the NATS servers. The list of URLs starts at firstIndex.
func (c *Cluster) FormatNATSFlags(firstIndex int) []string {
	firstIndex %= len(c.NATSURLs)
	return []string{"--nats", strings.Join(slices.Concat(c.NATSURLs[firstIndex:], c.NATSURLs[:firstIndex]), ","), "--nats-ca", c.CertPath}
}

// AddNode prepares a writ serve process with a copy of the keyring, without starting it. The node uses the external NATS servers
// if there are any.
func (c *Cluster) AddNode(name string, args ...string) (*Process, error) {
	p := c.newProcess(name, c.writProgram, "/readyz")
	p.Args = append([]string{"serve", "--data", p.Dir, "--config", c.ConfigPath, "--listen", p.Address}, args...)
	if len(c.NATSURLs) > 0 {
		p.Args = append(p.Args, c.FormatNATSFlags(len(c.Nodes))...)
	}
	c.Nodes = append(c.Nodes, p)
	if err := os.MkdirAll(p.Dir, 0o700); err != nil {
		return nil, err
	}
	return p, os.CopyFS(filepath.Join(p.Dir, "keys"), os.DirFS(filepath.Join(c.getOperatorDir(), "keys")))
}

// AddMember prepares a node with an embedded NATS server, which accepts connections from its peers at peerAddress.
func (c *Cluster) AddMember(name, peerAddress string, peers []string, args ...string) (*Process, error) {
	busAddress := c.AllocateAddress()
	c.memberBusURLs = append(c.memberBusURLs, "nats://"+busAddress)
	return c.AddNode(name, append(args, "--name", name, "--peer-listen", peerAddress, "--peers", strings.Join(peers, ","), "--bus-listen", busAddress)...)
}

// ListBusURLs returns the client addresses of all NATS servers, external or embedded.
func (c *Cluster) ListBusURLs() []string { return slices.Concat(c.NATSURLs, c.memberBusURLs) }

// StartAll starts those of processes that are not running, and waits until all are ready.
func StartAll(ctx context.Context, processes ...*Process) error {
	for _, p := range processes {
		if !p.IsRunning() {
			if err := p.Start(); err != nil {
				return err
			}
		}
	}
	for _, p := range processes {
		if err := p.WaitUntilReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Close kills every process.
func (c *Cluster) Close() {
	for _, p := range slices.Concat(c.Nodes, c.NATSServers) {
		p.Kill()
	}
	for _, link := range c.links {
		link.Close()
	}
	if c.unresponsiveListener != nil {
		_ = c.unresponsiveListener.Close()
	}
}

// MintAgentToken returns a new agent token for tenant.
func (c *Cluster) MintAgentToken(tenant string) (string, error) {
	return identity.NewIssuer(c.Keyring).Mint(events.Principal{Tenant: tenant, Subject: "dana", Actor: "load"}, 24*time.Hour)
}

// Connect connects a caller to the cluster's NATS servers or, on a single node, to its embedded server.
func (c *Cluster) Connect(ctx context.Context, token string) (*client.Client, error) {
	if len(c.memberBusURLs) > 0 {
		return client.Connect(ctx, strings.Join(c.memberBusURLs, ","), token)
	} else if len(c.NATSURLs) == 0 {
		return client.Connect(ctx, "http://"+c.Nodes[0].Address, token)
	}
	return client.Connect(ctx, strings.Join(c.NATSURLs, ","), token, nats.RootCAs(c.CertPath))
}

// FetchStatus runs writ status on node. It returns an error if a partition has no leader.
func (c *Cluster) FetchStatus(ctx context.Context, node *Process) (status events.Status, err error) {
	text, err := c.RunCommand(ctx, node.Dir, "status", "--json")
	if err == nil {
		err = json.Unmarshal([]byte(text), &status)
	}
	return status, err
}

// WaitForLeader waits until a running node leads partition, and returns that node. console must run the console service.
func (c *Cluster) WaitForLeader(ctx context.Context, console *Process, partition int) (leader *Process, err error) {
	if !testutil.PollUntil(ctx, func() bool {
		var status events.Status
		status, err = c.FetchStatus(ctx, console)
		for _, p := range c.Nodes {
			if partition < len(status.Partitions) && p.IsRunning() && strings.HasSuffix(status.Partitions[partition].Leader, fmt.Sprint("/", p.PID())) {
				leader = p
			}
		}
		return leader != nil
	}) {
		return nil, errors.Join(fmt.Errorf("timed out waiting for one of %d nodes to become the leader of partition %d", len(c.Nodes), partition), err)
	}
	return leader, nil
}

// WaitForStreamLeader waits until a NATS server leads the stream of partition, and returns its index in NATSServers.
func (c *Cluster) WaitForStreamLeader(ctx context.Context, partition int) (serverIndex int, err error) {
	streamName := fmt.Sprint("WRIT_LOG_", partition)
	if !testutil.PollUntil(ctx, func() bool {
		serverIndex = slices.IndexFunc(c.NATSServers, func(p *Process) bool { return isStreamLeader(p, streamName) })
		return serverIndex >= 0
	}) {
		return 0, fmt.Errorf("timed out waiting for one of %d NATS servers to become the leader of stream %s", len(c.NATSServers), streamName)
	}
	return serverIndex, nil
}

func isStreamLeader(server *Process, streamName string) bool {
	var jsz struct {
		Accounts []struct {
			Streams []struct {
				Name    string `json:"name"`
				Cluster struct {
					Leader string `json:"leader"`
				} `json:"cluster"`
			} `json:"stream_detail"`
		} `json:"account_details"`
	}
	_, body := server.SendGet("/jsz?streams=true")
	_ = json.Unmarshal([]byte(body), &jsz) // If the server is down, jsz stays empty.
	for _, account := range jsz.Accounts {
		for _, stream := range account.Streams {
			if stream.Name == streamName && stream.Cluster.Leader == server.Name {
				return true
			}
		}
	}
	return false
}
