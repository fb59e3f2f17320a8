package fileformat

import (
	"errors"
	"testing"
)

func TestCheckHeader(t *testing.T) {
	format := FileFormat{Kind: "backup", Version: 2}
	for _, test := range []struct {
		line               string
		wantErr, wantNewer bool
	}{
		{format.FormatHeader(), false, false},
		{format.WithVersion(1).FormatHeader(), false, false},
		{"writ backup 2\r\n", false, false},
		{"writ backup 3\n", true, true},
		{"writ backup 0\n", true, false},
		{"writ export 2\n", true, false},
		{"2\n", true, false},
	} {
		err := format.CheckHeader(test.line)
		if (err != nil) != test.wantErr || errors.Is(err, ErrNewerFormat) != test.wantNewer {
			t.Errorf("CheckHeader(%q) = %v, want error: %v, ErrNewerFormat: %v", test.line, err, test.wantErr, test.wantNewer)
		}
	}
}
