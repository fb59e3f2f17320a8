// Package kms encrypts age files with a key in a key management service, through gocloud.dev/secrets. The program's main package
// registers the library's drivers.
package kms

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"filippo.io/age"
	"gocloud.dev/secrets"
)

const (
	// URLVariable is the environment variable that overrides the URL in a wrapped keyring.
	URLVariable = "WRIT_KMS_URL"
	// localScheme is the scheme of a URL that contains the key itself.
	localScheme    = "base64key"
	stanzaType     = "writ-kms"
	requestTimeout = 30 * time.Second
)

// ErrRequestFailed indicates that a key could not be used: the service is unreachable, or refused the request.
var ErrRequestFailed = errors.New("the KMS request failed")

// Key is the URL of a key. It implements age.Recipient and age.Identity.
type Key string

// String returns k, or only its scheme if the URL is itself a secret.
func (k Key) String() string {
	if parsed, err := url.Parse(string(k)); err != nil {
		return "a malformed URL"
	} else if parsed.Scheme == localScheme {
		return localScheme + "://"
	}
	return string(k)
}

// IsComplete reports whether k identifies a key. The String of a secret URL does not.
func (k Key) IsComplete() bool { return k != "" && k != localScheme+"://" }

// Wrap implements age.Recipient. It checks that the service also permits decryption, so that no unreadable file is written.
func (k Key) Wrap(fileKey []byte) ([]*age.Stanza, error) {
	ciphertext, err := k.sendRequest((*secrets.Keeper).Encrypt, fileKey)
	if err != nil {
		return nil, err
	}
	stanzas := []*age.Stanza{{Type: stanzaType, Body: ciphertext}}
	unwrapped, err := k.Unwrap(stanzas)
	if err == nil && !bytes.Equal(unwrapped, fileKey) {
		err = fmt.Errorf("%w for %s: decrypting its ciphertext returned another plaintext", ErrRequestFailed, k)
	}
	return stanzas, err
}

// Unwrap implements age.Identity.
func (k Key) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	index := slices.IndexFunc(stanzas, func(stanza *age.Stanza) bool { return stanza.Type == stanzaType })
	if index < 0 {
		return nil, age.ErrIncorrectIdentity
	}
	return k.sendRequest((*secrets.Keeper).Decrypt, stanzas[index].Body)
}

func (k Key) sendRequest(operation func(*secrets.Keeper, context.Context, []byte) ([]byte, error), input []byte) (output []byte, err error) {
	// The library's errors for these cases quote the URL.
	mux := secrets.DefaultURLMux()
	if parsed, err := url.Parse(string(k)); err != nil || !mux.ValidKeeperScheme(parsed.Scheme) || !k.IsComplete() {
		return nil, fmt.Errorf("%w: expected the URL of a key, with one of the schemes %v", ErrRequestFailed, mux.KeeperSchemes())
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	keeper, err := mux.OpenKeeper(ctx, string(k))
	if err == nil {
		output, err = operation(keeper, ctx, input)
		err = errors.Join(err, keeper.Close())
	}
	if err != nil {
		// Not wrapped: a driver's fs.ErrNotExist must not make the keyring file appear absent.
		return nil, fmt.Errorf("%w for %s: %s", ErrRequestFailed, k, err.Error())
	}
	return output, nil
}
