package main

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"writ/bus"
	"writ/bus/datadir"
	"writ/cmd/writ/node"
)

const defaultPeerListen = "0.0.0.0:6222"

func init() {
	commandFactories = append(commandFactories, func(a *app) *cobra.Command {
		return newParentCommand("cluster", "Configure a NATS cluster, or add partitions", newNATSConfigCommand(a), newPartitionsCommand(a))
	})
}

func addMemberFlags(cmd *cobra.Command, member *bus.Member) {
	flags := cmd.Flags()
	flags.StringSliceVar(&member.Peers, "peers", nil, "HOST:PORT of every cluster member, including this one")
	flags.StringVar(&member.ListenAddress, "peer-listen", defaultPeerListen, "address on which to listen for the other members")
	flags.StringVar(&member.AdvertiseAddress, "peer-advertise", "", "address at which the other members reach this one, if it differs from --peer-listen")
	flags.StringVar(&member.Name, "name", "", "name of this member, which must never change")
}

// addClusterFlags adds the flags of a command that opens the log itself.
func addClusterFlags(cmd *cobra.Command, cluster *node.Cluster) {
	addMemberFlags(cmd, &cluster.Member)
	cmd.Flags().StringSliceVar(&cluster.NATS, "nats", nil, "tls://HOST:PORT of each server of an external NATS cluster, nearest first")
	cmd.Flags().StringVar(&cluster.CAFile, "nats-ca", "", "CA certificate file for the --nats servers (default: the system's roots)")
	cmd.Flags().Lookup("name").Usage += " (default: host name and peer port)"
	cmd.MarkFlagsMutuallyExclusive("nats", "peers")
}

// applyDefaultMemberName returns cluster with Name set to HOSTNAME-PORT if it was empty.
func applyDefaultMemberName(cluster node.Cluster) node.Cluster {
	if cluster.Name == "" {
		host, _ := os.Hostname() // Without a host name, the port alone may be unique.
		_, port, _ := net.SplitHostPort(cluster.ListenAddress)
		cluster.Name = host + "-" + port
	}
	return cluster
}

func newNATSConfigCommand(a *app) *cobra.Command {
	var server bus.ExternalServer
	var accountsOnly bool
	cmd := &cobra.Command{
		Use: "config", Short: "Print the configuration file for one nats-server of an external cluster", Args: cobra.NoArgs,
		Long: "Print the configuration file for one nats-server of an external cluster. It is derived from this data directory's\n" +
			"keyring. It contains none of the keys, but it does contain the password that the servers share.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys, err := datadir.OpenKeyring(a.dataDir, false)
			if err != nil {
				return fmt.Errorf("%w\nFor a new cluster, run writ keys init", err)
			}
			text := bus.BuildAccountsConfig(keys)
			if !accountsOnly {
				if text, err = server.BuildConfig(keys); err != nil {
					return usageError{err}
				}
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), text)
			return err
		},
	}
	addMemberFlags(cmd, &server.Member)
	flags := cmd.Flags()
	flags.StringVar(&server.ClientAddress, "listen", "0.0.0.0:4222", "address for writ nodes and their callers")
	flags.StringVar(&server.StoreDir, "store", "/var/lib/nats", "JetStream storage directory")
	flags.StringVar(&server.CertFile, "tls-cert", "/etc/nats/tls.crt", "certificate file of the server, valid for both server and client authentication")
	flags.StringVar(&server.KeyFile, "tls-key", "/etc/nats/tls.key", "private key file for --tls-cert")
	flags.StringVar(&server.CAFile, "tls-ca", "/etc/nats/ca.crt", "CA certificate file for the members' certificates")
	flags.BoolVar(&accountsOnly, "accounts", false, "print only the accounts section, to include in your own configuration")
	cmd.MarkFlagsOneRequired("name", "accounts")
	return cmd
}

func newPartitionsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "partitions COUNT", Short: "Increase the number of partitions to COUNT, while writ runs", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := strconv.ParseUint(args[0], 10, 16); err != nil {
				return newUsageError("COUNT must be the new total number of partitions, such as 4; got %q", args[0])
			}
			if err := a.sendAdminCommand(cmd.Context(), "partitions", url.Values{"count": args}, cmd.OutOrStdout()); err != nil {
				return err
			}
			return a.recordAdminAct(cmd.Context(), newOperatorAct("partition_count_set").WithDetail("count", args[0]))
		},
	}
}
