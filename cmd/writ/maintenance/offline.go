package maintenance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"writ/bus"
	"writ/bus/datadir"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node/storage"
	"writ/events"
	"writ/events/auditapi"
	"writ/services/audit"
)

// RunOffline opens the log that options describe and calls use, holding the data directory's lock
// until use returns. No server may be running on options.Dir.
func RunOffline(ctx context.Context, options bus.Options, use func(*Runner) error) error {
	return runWithStorage(ctx, options, func(stores *storage.Stores) error {
		return use(NewRunner(stores, options.Dir, options.Logger))
	})
}

// RunOfflineAudit opens the audit service on dataDir and calls use, holding the data directory's lock until use returns. No server may
// be running on dataDir.
func RunOfflineAudit(ctx context.Context, dataDir string, use func(auditapi.Client) error) error {
	return runWithStorage(ctx, bus.Options{Dir: dataDir}, func(stores *storage.Stores) error {
		service, err := audit.Open(audit.Options{
			Bus: stores.Bus, Logs: stores.Logs, Vault: stores.Vault, DataDir: stores.Bus.DataDir(),
			RecordAdminAct: func(_ context.Context, act events.AdminAct) error { return datadir.QueueAdminAct(dataDir, act) },
			Erasures:       datadir.NewErasureList(datadir.ErasuresPath(dataDir), stores.Keyring), Keys: stores.Keyring, Dir: localserver.GetAuditStateDir(dataDir),
		})
		if err != nil {
			return err
		}
		return errors.Join(use(service.ServeRequest), service.Close())
	})
}

func runWithStorage(ctx context.Context, opts bus.Options, use func(*storage.Stores) error) (err error) {
	dataDir := opts.Dir
	if opts.Keyring, err = datadir.OpenKeyring(dataDir, false); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dataDir, "log")); err != nil && !opts.IsClustered() {
		return fmt.Errorf("%s contains keys but no log (%w): use --data to select the data directory that writ ran on", dataDir, err)
	}
	stores, err := storage.Open(ctx, opts)
	if err != nil {
		return err
	}
	if err = stores.Logs.RefreshFormat(ctx); err == nil {
		err = use(stores)
	}
	return errors.Join(err, stores.Close())
}
