package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"writ/bus/datadir"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
)

// sendAdminCommand sends command to the node that runs on the data directory, and copies its response to w.
func (a *app) sendAdminCommand(ctx context.Context, command string, query url.Values, w io.Writer) error {
	if a.serverURL != "" {
		return newUsageError("this command needs the keys in the data directory: run it on the node's machine, without --server")
	}
	server, err := localserver.Find(a.dataDir)
	if err != nil {
		return fmt.Errorf("%w (%s)", err, a.dataDir)
	}
	keys, err := datadir.OpenCredential(a.dataDir, false)
	if err != nil {
		return err
	}
	// A node that has not yet loaded a revocation accepts only the key of its own epoch.
	for _, adminKey := range node.ListAdminKeys(keys) {
		if err = postAdminCommand(ctx, server.URL, adminKey, command, query, w); !errors.Is(err, errAdminKeyRejected) {
			break
		}
	}
	return err
}

var errAdminKeyRejected = errors.New("the running node rejected the keyring in its data directory: restore the keyring that it was started with")

func postAdminCommand(ctx context.Context, serverURL, adminKey, command string, query url.Values, w io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, serverURL+node.AdminPath+command+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+adminKey)
	response, err := http.DefaultClient.Do(request)
	if err == nil {
		defer func() { _ = response.Body.Close() }()
		if response.StatusCode == http.StatusUnauthorized {
			return errAdminKeyRejected
		} else if response.StatusCode != http.StatusOK {
			text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes))
			return errors.New(strings.TrimSpace(string(text)))
		}
		_, err = io.Copy(w, response.Body)
	}
	if err != nil {
		return fmt.Errorf("the node's response to the %s command was incomplete; check the node's log for the cause: %w", command, err)
	}
	return nil
}
