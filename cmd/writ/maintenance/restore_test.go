package maintenance

import (
	"testing"
	"time"

	"writ/bus"
	"writ/bus/backup"
	"writ/bus/datadir"
	"writ/events"
	"writ/events/keyring"
)

func TestReadErasuresRequiresCoverageAfterBackup(t *testing.T) {
	for _, test := range []struct {
		name                                      string
		hasOwnList, hasGivenList, withoutErasures bool
		backupOffset                              time.Duration
		wantCount                                 int
		wantCovered, wantErr                      bool
	}{
		{name: "no list", wantErr: true},
		{name: "no list, with WithoutErasures", withoutErasures: true},
		{name: "own list is older than the backup", hasOwnList: true, backupOffset: time.Hour, wantCount: 1, wantCovered: true},
		{name: "own list is newer than the backup", hasOwnList: true, backupOffset: -time.Hour, wantErr: true},
		{name: "given list is newer than the backup", hasGivenList: true, backupOffset: -time.Hour, wantCount: 1, wantCovered: true},
		{name: "both lists", hasOwnList: true, hasGivenList: true, backupOffset: -time.Hour, wantCount: 2, wantCovered: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			source := &backup.Backup{Keyring: keyring.New(), Manifest: backup.Manifest{TakenAt: events.Now().Add(test.backupOffset)}}
			writeList := func(dir string) string {
				path := datadir.ErasuresPath(dir)
				if err := datadir.NewErasureList(path, source.Keyring).Add(&events.Erasure{Tenant: events.DefaultTenant, Subject: "alice"}); err != nil {
					t.Fatal(err)
				}
				return path
			}
			options := RestoreOptions{Bus: bus.Options{Dir: t.TempDir()}, WithoutErasures: test.withoutErasures}
			if test.hasOwnList {
				writeList(options.Bus.Dir)
			}
			if test.hasGivenList {
				options.ErasureFiles = []string{writeList(t.TempDir())}
			}
			erasures, isCovered, err := options.readErasures(source)
			if len(erasures.Erasures) != test.wantCount || isCovered != test.wantCovered || (err != nil) != test.wantErr {
				t.Errorf("got %d erasures, covered %t, error %v; want %d, %t, an error: %t", len(erasures.Erasures), isCovered, err, test.wantCount, test.wantCovered, test.wantErr)
			}
		})
	}
}
