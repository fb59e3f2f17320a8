package datadir

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"writ/events"
)

// PendingActsDir holds the administrative acts that are not yet in the log, one JSON file each.
const PendingActsDir = "pending-acts"

const pendingActSuffix = ".json"

// QueueAdminAct stores act durably in dataDir, for a node to record. It does not need the directory's lock.
func QueueAdminAct(dataDir string, act events.AdminAct) error {
	encoded, err := json.Marshal(act)
	dir := filepath.Join(dataDir, PendingActsDir)
	if err := errors.Join(err, act.Validate(), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	file, err := NewPendingFile(dir)
	if err != nil {
		return err
	}
	defer file.Discard()
	// An act is small and must not be lost, so it may use the reserve that file.Write protects.
	if _, err := file.file.Write(encoded); err != nil {
		return err
	}
	return file.Commit(filepath.Join(dir, act.ID+pendingActSuffix))
}

// DrainAdminActs calls record for each queued act, oldest first, and deletes those that it recorded. It stops at the first error of
// record. A file that is not a valid act is reported, and blocks no other.
func DrainAdminActs(dataDir string, record func(events.AdminAct) error) error {
	dir := filepath.Join(dataDir, PendingActsDir)
	files, err := os.ReadDir(dir)
	errs := []error{ignoreNotExist(err)}
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), pendingActSuffix) {
			continue
		}
		path := filepath.Join(dir, file.Name())
		act, err := readAdminAct(path)
		if err == nil {
			if err := record(act); err != nil {
				return err
			}
			err = os.Remove(path)
		}
		errs = append(errs, ignoreNotExist(err)) // a concurrent drain may have removed the file
	}
	return errors.Join(errs...)
}

func readAdminAct(path string) (act events.AdminAct, err error) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return act, err
	}
	if err := errors.Join(json.Unmarshal(encoded, &act), act.Validate()); err != nil {
		return act, fmt.Errorf("%s is not an administrative act: %w", path, err)
	}
	return act, nil
}

func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
