package configfile_test

import (
	"strings"
	"testing"

	"writ/services/config"
	"writ/services/config/configfile"
)

func TestEditsPreserveEveryLayout(t *testing.T) {
	rule := config.Rule{Name: "true", Upstreams: []string{"files"}, Tools: []string{"write_file"}, Condition: `args.path.matches("^/it's, #here: \\.$")`, Decision: config.Allow}
	for name, text := range map[string]string{
		"no final newline": "observe: true # keep",
		"flow root":        "{observe: true} # keep\n",
		"empty root":       "{}\n",
		"null values":      "rules: # keep\nimported:\n",
		"block":            "imported:\n    # keep\n    other: {untrusted: true}\nrules:\n    - {tools: [a], then: deny}\n",
		"unindented list":  "rules:\n- tools: [a] # keep\n  then: deny\nimported:\n  files:\n    untrusted: true\n",
		"flow values":      "rules: [{name: \"é\", then: deny}] # keep\nimported: {files: {untrusted: true}}\n",
		"empty flow":       "rules: []\nimported: {}\n",
		"CRLF":             "# keep\r\nrules:\r\n  - {then: deny}\r\nimported:\r\n  files:\r\n    untrusted: true\r\n",
		"document marker":  "---\n# keep\nobserve: true\n",
		"byte order mark":  "\uFEFFrules:\n  - {then: deny} # keep\n",
	} {
		t.Run(name, func(t *testing.T) {
			edited, err := configfile.AddRule("writ.yaml", []byte(text), rule)
			if err == nil {
				edited, err = configfile.SetImportedProfile("writ.yaml", edited, "files", "filesystem")
			}
			if err != nil {
				t.Fatal(err)
			}
			file, err := configfile.Parse("writ.yaml", edited)
			if err != nil || file.Rules[0].Condition != rule.Condition || file.Imported["files"].Profile != "filesystem" {
				t.Fatalf("got error %v for:\n%s", err, edited)
			}
			if strings.Contains(text, "# keep") != strings.Contains(string(edited), "# keep") {
				t.Errorf("the comment is lost:\n%s", edited)
			}
		})
	}
}

func TestEditThatWouldChangeAnotherSettingFails(t *testing.T) {
	text := "imported:\n  files: &shared\n    untrusted: true\n  other: *shared\n"
	if edited, err := configfile.SetImportedProfile("writ.yaml", []byte(text), "files", "filesystem"); err == nil || !strings.Contains(err.Error(), "imported.files yourself") {
		t.Errorf("got error %v for:\n%s", err, edited)
	}
}
