package node

import (
	"context"

	"writ/services/audit"
	"writ/services/config"
	"writ/services/notify"
)

// startSIEMExporter starts the exporter, which sends records while this node leads partition 0.
func (n *Node) startSIEMExporter(ctx context.Context, _ *config.File) error {
	cursors, err := n.Bus.OpenSessionStore(ctx)
	if err != nil {
		return err
	}
	n.siemExporter = notify.NewSIEMExporter(notify.SIEMOptions{
		IsSender: func() bool { return n.leadership.IsLeader(0) }, Audit: audit.NewClient(n.Bus.Conn()), Cursors: cursors, Logger: n.Logger,
	})
	n.reloaders = append(n.reloaders, func(f *config.File) error {
		n.siemExporter.Reload(f.Audit.SIEM)
		return nil
	})
	n.runService("siem", func(ctx context.Context) error {
		n.siemExporter.Run(ctx)
		return nil
	})
	return nil
}
