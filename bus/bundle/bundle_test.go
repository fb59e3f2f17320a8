package bundle_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zip"

	"writ/bus/bundle"
	"writ/bus/bustest"
	"writ/events/fileformat"
	"writ/events/keyring"
	"writ/simulation/testutil"
)

var testFormat = fileformat.FileFormat{Kind: "test", Version: 2}

// writeBundle returns a bundle with the members a/1, a/2 and b/1, which finish ends.
func writeBundle(t *testing.T, format fileformat.FileFormat, keys *keyring.Keyring, finish func(*bundle.Writer) error) []byte {
	t.Helper()
	var content bytes.Buffer
	w, err := bundle.NewWriter(&content, format, keys)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, errors.Join(
		w.Store("a/1", strings.NewReader("stored")), w.Compress("a/2", strings.NewReader("compressed")), w.Store("b/1", strings.NewReader("")), finish(w),
	))
	return content.Bytes()
}

func openAndVerify(t *testing.T, content []byte, keys *keyring.Keyring) (*bundle.Reader, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bundle.zip")
	testutil.RequireNoError(t, os.WriteFile(path, content, 0o600))
	r, err := bundle.Open(path, testFormat)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { testutil.RequireNoError(t, r.Close()) })
	return r, r.Verify(t.Context(), keys)
}

// copyMembers returns a valid zip file with the members of content at indexes, in that order.
func copyMembers(t *testing.T, content []byte, indexes ...int) []byte {
	t.Helper()
	source, err := zip.NewReader(bytes.NewReader(content), int64(len(content)))
	testutil.RequireNoError(t, err)
	var copied bytes.Buffer
	w := zip.NewWriter(&copied)
	for _, i := range indexes {
		testutil.RequireNoError(t, w.Copy(source.File[i]))
	}
	testutil.RequireNoError(t, w.Close())
	return copied.Bytes()
}

func TestReaderReturnsWrittenMembers(t *testing.T) {
	keys := keyring.New()
	r, err := openAndVerify(t, writeBundle(t, testFormat.WithVersion(1), keys, (*bundle.Writer).Close), keys)
	testutil.RequireNoError(t, err)
	for prefix, want := range map[string][]string{"": {"stored", "compressed", ""}, "a/": {"stored", "compressed"}, "mac": nil} {
		var got []string
		for _, member := range r.ListMembers(prefix) {
			content, err := member.ReadAll(len("compressed"))
			testutil.RequireNoError(t, err)
			got = append(got, string(content))
		}
		if !slices.Equal(got, want) {
			t.Errorf("prefix %q: got %q, want %q", prefix, got, want)
		}
	}
	_, err = r.ListMembers("a/1")[0].ReadAll(5)
	bustest.RequireErrorContains(t, err, "has 6 bytes, over the limit of 5")
}

func TestInvalidBundleIsRejected(t *testing.T) {
	keys, closeWriter := keyring.New(), (*bundle.Writer).Close
	valid := writeBundle(t, testFormat, keys, closeWriter)
	for _, tc := range []struct {
		name    string
		content []byte
		wantErr string
	}{
		{"truncated", valid[:len(valid)-30], "truncated"},
		{"changed byte", bytes.Replace(valid, []byte("stored"), []byte("Stored"), 1), `member "a/1" is corrupt`},
		{"removed member", copyMembers(t, valid, 0, 1, 3, 4), "MAC mismatch"},
		{"reordered members", copyMembers(t, valid, 0, 2, 1, 3, 4), "MAC mismatch"},
		{"removed MAC", copyMembers(t, valid, 0, 1, 2, 3), "MAC mismatch"},
		{"other keyring", writeBundle(t, testFormat, keyring.New(), closeWriter), "MAC mismatch"},
		{"other kind", writeBundle(t, fileformat.FileFormat{Kind: "other", Version: 1}, keys, closeWriter), "writ test"},
		{"newer version", writeBundle(t, testFormat.WithVersion(3), keys, closeWriter), fileformat.ErrNewerFormat.Error()},
		{"failed writer", writeBundle(t, testFormat, keys, func(w *bundle.Writer) error { return w.Fail(errors.New("source failed")) }), "source failed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			_, err := openAndVerify(t, tc.content, keys)
			bustest.RequireErrorContains(t, err, tc.wantErr)
		})
	}
}
