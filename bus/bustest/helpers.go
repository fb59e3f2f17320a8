package bustest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"writ/bus/eventlog"
	"writ/bus/vault"
	"writ/events"
	"writ/events/logentry"
	"writ/simulation/testutil"
)

// Receive returns the next value from c, and stops the test if none arrives within testutil.WaitTimeout.
func Receive[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(testutil.WaitTimeout):
		t.Fatalf("received no value within %s", testutil.WaitTimeout)
	}
	return value
}

// RequireErrorContains stops the test unless the message of err contains want.
func RequireErrorContains(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one that contains %q", err, want)
	}
}

// GenerateRandomBytes returns size bytes of incompressible data.
func GenerateRandomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // crypto/rand never returns an error
	return data
}

// FindFilesContaining returns the relative paths of the files under dir that contain content.
func FindFilesContaining(t testing.TB, dir string, content []byte) (paths []string) {
	t.Helper()
	testutil.RequireNoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var data []byte
			if data, err = fs.ReadFile(os.DirFS(dir), path); bytes.Contains(data, content) {
				paths = append(paths, path)
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the running server has replaced the file
		}
		return err
	}))
	return paths
}

// LookupStream returns the named JetStream stream.
func (s *Storage) LookupStream(t testing.TB, name string) jetstream.Stream {
	t.Helper()
	stream, err := s.Streams().Lookup(t.Context(), name)
	testutil.RequireNoError(t, err)
	return stream
}

// ObserveRequests returns a subscription that receives a copy of every later request on subject.
func (s *Storage) ObserveRequests(t testing.TB, subject string) *nats.Subscription {
	t.Helper()
	sub, err := s.Conn().SubscribeSync(subject)
	testutil.RequireNoError(t, errors.Join(err, s.Conn().Flush()))
	return sub
}

// CountRequests returns the number of requests that sub, from ObserveRequests, has received so far.
func (s *Storage) CountRequests(t testing.TB, sub *nats.Subscription) int {
	t.Helper()
	testutil.RequireNoError(t, s.Conn().Flush())
	count, _, err := sub.Pending()
	testutil.RequireNoError(t, err)
	return count
}

// NewFrames returns the frames of an entry with one record whose encoding is text.
func NewFrames(text string) []logentry.Frame { return []logentry.Frame{{Data: []byte(text)}} }

// AppendEntries appends count entries after prev, each with the text "record-" and its
// four-digit sequence. It returns prev followed by the new heads.
func AppendEntries(t testing.TB, log *eventlog.Log, prev logentry.Head, count int) []logentry.Head {
	t.Helper()
	heads := []logentry.Head{prev}
	for range count {
		var err error
		prev, err = log.Append(t.Context(), prev, NewFrames(fmt.Sprintf("record-%04d", prev.Seq+1)))
		testutil.RequireNoError(t, err)
		heads = append(heads, prev)
	}
	return heads
}

// ReadHeads returns the heads of the entries that Log.Read visits.
func ReadHeads(t testing.TB, log *eventlog.Log, after logentry.Head, untilSeq uint64) (heads []logentry.Head, err error) {
	err = log.Read(t.Context(), after, untilSeq, func(e *logentry.Entry) error {
		heads = append(heads, e.Head)
		return nil
	})
	return heads, err
}

// SealPayload seals plaintext for tenant and subject under a fixed operation ID.
func SealPayload(t testing.TB, v *vault.Vault, tenant, subject string, plaintext []byte) events.Sealed {
	t.Helper()
	sealed, err := v.Seal(tenant, subject, "op", plaintext)
	testutil.RequireNoError(t, err)
	return sealed
}

// RequireOpenResult stops the test unless opening sealed returns want and an error that matches wantErr.
func RequireOpenResult(t testing.TB, v *vault.Vault, sealed events.Sealed, want []byte, wantErr error) {
	t.Helper()
	if got, err := v.Open(sealed); !errors.Is(err, wantErr) || !bytes.Equal(got, want) {
		t.Fatalf("Open: got %d bytes, %v; want %d bytes, %v", len(got), err, len(want), wantErr)
	}
}
