package kms

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"gocloud.dev/gcerrors"
	"gocloud.dev/secrets"
	"gocloud.dev/secrets/driver"

	"writ/events/api"
)

const maxTransitResponseBytes = 64 << 10

// The Go CDK's own hashivault driver is a separate module, whose latest release does not compile with the latest gocloud.dev. This
// one accepts the same URLs.
func init() { secrets.DefaultURLMux().RegisterKeeper("hashivault", transitOpener{}) }

type transitOpener struct{}

// OpenKeeperURL implements secrets.KeeperURLOpener for hashivault://KEY?engine=MOUNT.
func (transitOpener) OpenKeeperURL(_ context.Context, keyURL *url.URL) (*secrets.Keeper, error) {
	address, err := url.Parse(os.Getenv("VAULT_ADDR"))
	if err != nil || address.Scheme != "https" && (address.Scheme != "http" || !api.IsLoopback(address.Hostname())) {
		return nil, errors.New("VAULT_ADDR must be an https URL, or an http URL on loopback")
	}
	query := keyURL.Query()
	engine := cmp.Or(query.Get("engine"), "transit")
	if query.Del("engine"); keyURL.Host == "" || keyURL.Path != "" || len(query) > 0 {
		return nil, errors.New("expected hashivault://KEY or hashivault://KEY?engine=MOUNT")
	}
	return secrets.NewKeeper(&transitKeeper{engineURL: address.JoinPath("v1", engine), keyName: keyURL.Host}), nil
}

// transitKeeper is a driver.Keeper for the transit secrets engine of Vault and OpenBao.
type transitKeeper struct {
	engineURL *url.URL
	keyName   string
}

// transitData is the body of a request, and the data of a response.
type transitData struct {
	Plaintext  []byte `json:"plaintext,omitempty"`
	Ciphertext string `json:"ciphertext,omitempty"`
}

// transitClient follows no redirect, which would send the token to another address.
var transitClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (k *transitKeeper) sendRequest(ctx context.Context, operation string, input transitData) (transitData, error) {
	body, _ := json.Marshal(input) // an invalid ciphertext yields a body that the server rejects
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, k.engineURL.JoinPath(operation, k.keyName).String(), bytes.NewReader(body))
	if err != nil {
		return transitData{}, err
	}
	request.Header.Set("X-Vault-Token", os.Getenv("VAULT_TOKEN"))
	if namespace := os.Getenv("VAULT_NAMESPACE"); namespace != "" {
		request.Header.Set("X-Vault-Namespace", namespace)
	}
	response, err := transitClient.Do(request)
	if err != nil {
		return transitData{}, err
	}
	defer func() { _ = response.Body.Close() }()
	var output struct {
		Data   transitData `json:"data"`
		Errors []string    `json:"errors"`
	}
	// The decoding error is omitted, because it could quote a key.
	if json.UnmarshalRead(io.LimitReader(response.Body, maxTransitResponseBytes), &output) != nil || response.StatusCode != http.StatusOK {
		return transitData{}, fmt.Errorf("the response to %s has status %d and the errors %.200q, expected status 200 and JSON", operation, response.StatusCode, output.Errors)
	}
	return output.Data, nil
}

// Encrypt implements driver.Keeper.
func (k *transitKeeper) Encrypt(ctx context.Context, plaintext []byte, _ *driver.EncryptOptions) ([]byte, error) {
	output, err := k.sendRequest(ctx, "encrypt", transitData{Plaintext: plaintext})
	return []byte(output.Ciphertext), err
}

// Decrypt implements driver.Keeper.
func (k *transitKeeper) Decrypt(ctx context.Context, ciphertext []byte, _ *driver.DecryptOptions) ([]byte, error) {
	output, err := k.sendRequest(ctx, "decrypt", transitData{Ciphertext: string(ciphertext)})
	return output.Plaintext, err
}

// Close implements driver.Keeper.
func (*transitKeeper) Close() error { return nil }

// ErrorAs implements driver.Keeper.
func (*transitKeeper) ErrorAs(error, any) bool { return false }

// ErrorCode implements driver.Keeper.
func (*transitKeeper) ErrorCode(error) gcerrors.ErrorCode { return gcerrors.Unknown }
