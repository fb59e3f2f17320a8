package audit

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"writ/events/keyring"
	"writ/services/config"
	"writ/simulation/testutil"
)

func signTestCheckpoints(count int) (notes []string) {
	signer := testutil.Must(listSigners(keyring.New()))[0]
	for size := range count {
		notes = append(notes, string(testutil.Must(signer.signCheckpoint(treeHead{Tree: tlog.Tree{N: int64(10 + size)}}))))
	}
	return notes
}

// FuzzParseCheckpoints checks that parsing drops only white space, so that no saved checkpoint is silently ignored.
func FuzzParseCheckpoints(f *testing.F) {
	notes := signTestCheckpoints(2)
	f.Add(notes[0] + "— witness abc\n\nwrit/0" + strings.ReplaceAll(notes[1], "\n", "\r\n"))
	f.Fuzz(func(t *testing.T, text string) {
		parts, fragments, err := ParseCheckpoints(text)
		for _, fragment := range fragments {
			parts = append(parts, fragment.Text)
		}
		countVisible := func(s string) int { return len(strings.Join(strings.Fields(s), "")) }
		if err == nil && countVisible(strings.Join(parts, " ")) != countVisible(text) {
			t.Fatalf("got parts %q, want all non-space characters of the input", parts)
		}
	})
}

func TestParseCheckpointsReportsTornWriteAsFragment(t *testing.T) {
	notes := signTestCheckpoints(3)
	settings := &config.Checkpoints{File: filepath.Join(t.TempDir(), "checkpoints")}
	for length := 1; length < len(notes[1])-1; length++ {
		torn := notes[0] + notes[1][:length]
		testutil.Must(0, os.WriteFile(settings.File, []byte(torn), 0o600))
		testutil.Must(0, appendCheckpoint(t.Context(), settings, notes[2]))
		appended := string(testutil.Must(os.ReadFile(settings.File)))
		if !strings.HasSuffix(appended, "\n"+notes[2]) {
			t.Fatalf("the appended checkpoint does not start a line: %q", appended)
		}
		for _, text := range []string{appended, torn + notes[2]} {
			got, fragments, err := ParseCheckpoints(text)
			expected := []Fragment{{Line: 6, Text: strings.TrimSpace(notes[1][:length])}}
			if err != nil || !slices.Equal(got, []string{notes[0], notes[2]}) || !slices.Equal(fragments, expected) {
				t.Fatalf("ParseCheckpoints(%q) = %q, %+v, %v; want two checkpoints and one fragment on line 6", text, got, fragments, err)
			}
		}
	}
	if _, _, err := ParseCheckpoints(notes[0][:40]); err == nil {
		t.Error("file without a complete checkpoint: got nil, want an error")
	}
}
