package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"writ/bus/durable"
	"writ/cmd/writ/localserver"
	"writ/events/api"
	"writ/services/config/configfile"
)

// findLocalConfigPath returns the configuration file of the running server, or else that of the on-demand server.
func (a *app) findLocalConfigPath() (string, error) {
	server, err := localserver.Find(a.dataDir)
	switch {
	case errors.Is(err, localserver.ErrNotRunning):
		return localserver.EnsureConfig(a.dataDir)
	case err == nil && server.ConfigPath == "":
		return "", errors.New("the running server has no configuration file: start it with writ serve --config FILE")
	}
	return server.ConfigPath, err
}

// editConfigFile replaces the content of the configuration file at path with the result of edit, and reloads the server if it runs
// with that file. If the server refuses the new content, editConfigFile restores the previous one.
func (a *app) editConfigFile(ctx context.Context, path string, edit func(text []byte) ([]byte, error)) error {
	original, err := configfile.ReadFile(path)
	if err != nil {
		return err
	}
	edited, err := edit(original)
	if err != nil {
		return err
	}
	if err := durable.ReplaceUserFile(path, edited); err != nil {
		return err
	}
	absolutePath, _ := filepath.Abs(path) // It fails only without a working directory, and the file was just read.
	if server, _ := localserver.Find(a.dataDir); server.ConfigPath != absolutePath {
		return nil
	}
	client, err := a.newAPIClient()
	if err == nil {
		_, err = postJSON[emptyBody](ctx, client, "/v1/reload", api.ReloadRequest{})
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%s was not changed, because the reload failed: %w", path, err), durable.ReplaceUserFile(path, original))
	}
	return nil
}
