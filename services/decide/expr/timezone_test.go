package expr_test

import (
	"archive/zip"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTimeZonesComeFromEmbeddedDatabase(t *testing.T) {
	// time.LoadLocation would prefer this directory, in which Paris has Tokyo's rules.
	database, err := zip.OpenReader("zoneinfo.zip")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = database.Close() }()
	tokyo, err := fs.ReadFile(database, "Asia/Tokyo")
	if err != nil {
		t.Fatal(err)
	}
	zoneDir := t.TempDir()
	if err := os.Mkdir(filepath.Join(zoneDir, "Europe"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(zoneDir, "Europe", "Paris"), tokyo, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("ZONEINFO", zoneDir)

	const args = `{"winter":"2026-12-31T23:30:05.250Z","summer":"2026-07-01T12:00:00-04:00"}`
	for source, expected := range map[string]string{
		`[timestamp(args.winter).getHours("Europe/Paris"), timestamp(args.summer).getHours("Europe/Paris")]`: `[0,18]`,
		`[now.getMinutes("Asia/Kolkata"), now.getHours("-02:00"), now.getHours("UTC"), now.getHours("")]`:    `[30,22,0,0]`,
		`[timestamp(args.winter)].map(t, [t.getFullYear("Europe/Paris"), t.getMonth("Europe/Paris"), t.getDayOfYear("Europe/Paris"),
			t.getDate("Europe/Paris"), t.getDayOfMonth("Europe/Paris"), t.getDayOfWeek("Europe/Paris"),
			t.getSeconds("Europe/Paris"), t.getMilliseconds("Europe/Paris")])[0]`: `[2027,0,0,1,0,5,5,250]`,
	} {
		if actual, err := evaluate(source, args); actual != expected || err != nil {
			t.Errorf("%s = %s, %v; expected %s", source, actual, err, expected)
		}
	}
}

func TestTimeZoneMustBeKnownLiteral(t *testing.T) {
	for source, expected := range map[string]string{
		`false && now.getHours("Local") > 8`:        `unknown time zone "Local"`,
		`false && now.getHours("localtime") > 8`:    "unknown time zone",
		`false && now.getHours("Europe") > 8`:       "unknown time zone",
		`false && now.getDate("Europe/Pariss") > 8`: "unknown time zone",
		`false && now.getHours(args.zone) > 8`:      "must be a quoted string",
		`args.zone.getHours("Europe/Paris")`:        "does not apply to a string",
	} {
		if actual, err := evaluate(source, `{"zone":"UTC"}`); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s = %s, %v; expected the error %q", source, actual, err, expected)
		}
	}
}
