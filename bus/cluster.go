package bus

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"writ/events/keyring"
)

// ReplicaCount is the number of cluster servers that store each stream.
const ReplicaCount = 3

const (
	clusterName = "writ"
	// Messages to an unresponsive peer or client are lost, so servers close such a connection after a few unanswered pings.
	routePingInterval  = time.Second
	clientPingInterval = 5 * time.Second
)

// Member is the cluster configuration of one NATS server.
type Member struct {
	// Name identifies the server in the cluster. It must not change across restarts.
	Name string
	// ListenAddress is the HOST:PORT for connections from peers. AdvertiseAddress, if set, is the address at which peers reach
	// ListenAddress.
	ListenAddress, AdvertiseAddress string
	// Peers are the cluster addresses of all members, including this one.
	Peers []string
}

func (m *Member) validate() error {
	if len(m.Peers) < ReplicaCount {
		return fmt.Errorf("a cluster requires at least %d members, but --peers lists %d: list every member, including this node", ReplicaCount, len(m.Peers))
	}
	if m.Name == "" {
		return errors.New("the member name is empty: expected one word, such as the host name")
	}
	if strings.ContainsAny(m.Name, " \t\r\n\"\\*>") {
		return fmt.Errorf("invalid member name %q: expected one word without quotes, backslashes, * or >", m.Name)
	}
	for _, address := range append([]string{m.ListenAddress}, m.Peers...) {
		if _, _, err := splitAddress(address); err != nil {
			return err
		}
	}
	return nil
}

func splitAddress(address string) (host string, port int, err error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, fmt.Errorf("invalid address %q, expected HOST:PORT: %w", address, err)
	}
	if port, _ = strconv.Atoi(portText); port <= 0 {
		return "", 0, fmt.Errorf("invalid port %q in address %q: expected HOST:PORT with a positive port number", portText, address)
	}
	return host, port, nil
}

// configureCluster adds m's cluster settings to config. Members authenticate each other with a certificate that is derived from
// keys.
func (m *Member) configureCluster(config *server.Options, keys *keyring.Keyring) error {
	if err := m.validate(); err != nil {
		return err
	}
	tlsConfig, err := buildMemberTLSConfig(keys)
	if err != nil {
		return err
	}
	host, port, _ := splitAddress(m.ListenAddress)
	config.ServerName, config.PingInterval = m.Name, clientPingInterval
	config.ReconnectErrorReports = 600 // one log line every ten minutes while a peer is unreachable
	config.Cluster = server.ClusterOpts{
		Name: clusterName, Host: host, Port: port, Advertise: m.AdvertiseAddress, NoAdvertise: true,
		TLSConfig: tlsConfig, TLSTimeout: 5, PingInterval: routePingInterval, MaxPingsOut: 3,
	}
	for _, peer := range m.Peers {
		config.Routes = append(config.Routes, &url.URL{Scheme: "nats", Host: peer})
	}
	return nil
}

func buildMemberTLSConfig(keys *keyring.Keyring) (*tls.Config, error) {
	const serverName = "member.writ.invalid"
	key := ed25519.NewKeyFromSeed(keys.Derive("cluster member"))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: []string{serverName},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	// Ed25519 signatures are deterministic, so every member creates an identical certificate.
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	rootCAs := x509.NewCertPool()
	rootCAs.AddCert(certificate)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, ServerName: serverName,
		RootCAs: rootCAs, ClientCAs: rootCAs, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS13,
	}, nil
}

// ExternalServer describes one nats-server of a cluster that runs outside writ's process.
type ExternalServer struct {
	Member
	// ClientAddress is the HOST:PORT for writ's nodes and callers. StoreDir is JetStream's directory.
	ClientAddress, StoreDir string
	// CertFile, KeyFile and CAFile are the paths of the TLS files for both client and peer connections.
	CertFile, KeyFile, CAFile string
}

// BuildConfig returns the server's complete configuration. It contains the password that peers share, but no private key.
func (s ExternalServer) BuildConfig(keys *keyring.Keyring) (string, error) {
	if err := s.validate(); err != nil {
		return "", err
	}
	// Without a password, any holder of a certificate from the same authority could join the cluster.
	password := hex.EncodeToString(keys.Derive("cluster password"))
	var routes, advertise string
	for _, peer := range s.Peers {
		routes += fmt.Sprintf("    %q\n", "nats://writ:"+password+"@"+peer)
	}
	if s.AdvertiseAddress != "" {
		advertise = fmt.Sprintf("  advertise: %q\n", s.AdvertiseAddress)
	}
	tlsConfig := fmt.Sprintf("tls {cert_file: %q, key_file: %q, ca_file: %q, timeout: 5}", s.CertFile, s.KeyFile, s.CAFile)
	return fmt.Sprintf(`server_name: %q
listen: %q
%s
max_payload: %d
max_pending: %d
max_control_line: %d
max_subscriptions: %d
no_fast_producer_stall: true
ping_interval: %q
jetstream {
  store_dir: %q
  sync_interval: always
}
cluster {
  name: %s
  listen: %q
%s  %[3]s
  authorization {user: writ, password: %[13]q}
  ping_interval: %q
  ping_max: 3
  routes: [
%s  ]
}
%s`, s.Name, s.ClientAddress, tlsConfig, MaxPayload, maxPendingBytes, maxControlLineBytes, maxSubscriptions, clientPingInterval, s.StoreDir,
		clusterName, s.ListenAddress, advertise, password, routePingInterval, routes, BuildAccountsConfig(keys)), nil
}
