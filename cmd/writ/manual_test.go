package main

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/decide/plan"
	"writ/services/decide/policytest"
	"writ/simulation/testutil"
)

// readManual returns the text of every Markdown page, by path.
func readManual(t *testing.T) map[string]string {
	topLevelPaths, _ := filepath.Glob("../../*.md") // Glob fails only for a malformed pattern.
	docsPaths, _ := filepath.Glob("../../docs/*.md")
	pages := map[string]string{}
	for _, path := range append(topLevelPaths, docsPaths...) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(text)
	}
	if len(topLevelPaths) == 0 || len(docsPaths) == 0 {
		t.Fatalf("found %d pages at the top level and %d in docs, want at least one of each", len(topLevelPaths), len(docsPaths))
	}
	return pages
}

// findCaptures returns the first capture group of each match of pattern in text.
func findCaptures(pattern, text string) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

func stripCodeBlocks(page string) string {
	return regexp.MustCompile("(?s)```.*?```").ReplaceAllString(page, "")
}

func TestManualLinksResolve(t *testing.T) {
	pages := readManual(t)
	for path, text := range pages {
		for _, link := range findCaptures(`\]\(([^) ]+)\)`, stripCodeBlocks(text)) {
			linkURL, err := url.Parse(link)
			if err != nil || linkURL.IsAbs() {
				continue
			}
			target := path
			if linkURL.Path != "" {
				target = filepath.Join(filepath.Dir(path), linkURL.Path)
			}
			hasHeading := slices.ContainsFunc(findCaptures(`(?m)^#+ (.*)`, stripCodeBlocks(pages[target])), func(heading string) bool {
				return linkURL.Fragment == strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
			})
			if _, err := os.Stat(target); err != nil || linkURL.Fragment != "" && !hasHeading {
				t.Errorf("%s: link %s has no target file or heading", path, link)
			}
		}
	}
}

func TestManualYAMLExamplesLoad(t *testing.T) {
	for path, text := range readManual(t) {
		for _, block := range findCaptures("(?s)```yaml\n(.*?)```", text) {
			for _, variable := range findCaptures(`\$\{(\w+)\}`, block) {
				t.Setenv(variable, "whsec_"+strings.Repeat("abcd", 8))
				if strings.HasSuffix(variable, "WEBHOOK") {
					t.Setenv(variable, "https://hooks.example.com/a")
				}
			}
			if err := loadExample(t, block); err != nil {
				t.Errorf("%s: %v\n%s", path, err, block)
			}
		}
	}
}

func loadExample(t *testing.T, block string) error {
	switch keys := findCaptures(`(?m)^(\w+):`, block); {
	case slices.Contains(keys, "steps"):
		file, err := config.Decode[planFile]("plan", []byte(block))
		if err == nil {
			_, err = plan.Compile(&file.Plan)
		}
		return err
	case slices.Contains(keys, "cases"):
		_, err := policytest.ParseSuite("tests", []byte(block))
		return err
	case slices.Equal(keys, []string{"auth"}):
		block = "upstreams:\n  a:\n    url: https://a.example.com/mcp\n    " + strings.ReplaceAll(block, "\n", "\n    ")
	}
	file, err := configfile.Parse(localserver.ConfigFile, []byte(block))
	if err != nil {
		return err
	}
	// An example may refer to servers and tools that it does not define.
	file.Imported = nil
	return node.CheckConfig(file.WithUpstreams(map[string]config.Upstream{"others": {URL: "https://others.example.com/mcp"}}), t.TempDir())
}

// The slow tests run the commands in the manual's code blocks. This test also covers the commands in inline code.
func TestManualCommandsAndFlagsExist(t *testing.T) {
	makefile, err := os.ReadFile("../../Makefile")
	if err != nil {
		t.Fatal(err)
	}
	for path, text := range readManual(t) {
		if strings.HasSuffix(path, "format.md") { // It quotes stored text that starts with writ.
			continue
		}
		code := append(findCaptures("`([^`]+)`", stripCodeBlocks(text)), findCaptures("(?s)```(?:sh|console)\n(.*?)```", text)...)
		lines := strings.ReplaceAll(strings.Join(code, "\n"), "\\\n", " ")
		for _, target := range findCaptures(`(?m)^make ([a-z][\w-]*)`, lines) {
			if !strings.Contains(string(makefile), "\n"+target+":") {
				t.Errorf("%s: make target %s does not exist", path, target)
			}
		}
		for _, line := range findCaptures(`(?m)(?:^|^\$ |\$\(|^\S+=\S+ )(?:bin/)?writ ([a-z][^#)\n]*)`, lines) {
			root := newTestRootCommand()
			root.InitDefaultCompletionCmd()
			line, _, _ = strings.Cut(line, " -- ")
			cmd, rest, err := root.Find(strings.Fields(line))
			if err != nil || cmd.HasSubCommands() && len(rest) > 0 && regexp.MustCompile(`^[a-z-]+$`).MatchString(rest[0]) && rest[0][0] != '-' {
				t.Errorf("%s: command writ %s does not exist", path, line)
				continue
			}
			for _, flag := range findCaptures(`[ \[]--([a-z-]+)`, line) {
				if cmd.Flag(flag) == nil && !slices.Contains([]string{"data", "server", "help"}, flag) {
					t.Errorf("%s: writ %s: flag --%s does not exist", path, line, flag)
				}
			}
		}
	}
}

func TestArchitectureNamesExistingDeclarations(t *testing.T) {
	declared := map[string]bool{}
	declaration := regexp.MustCompile(`(?m)^(?:func|type) (?:\([^)]*\) )?(\w+)`)
	for _, pattern := range []string{"../../*/*.go", "../../*/*/*.go", "../../*/*/*/*.go"} {
		for _, path := range testutil.Must(filepath.Glob(pattern)) {
			for _, match := range declaration.FindAllSubmatch(testutil.Must(os.ReadFile(path)), -1) {
				declared[filepath.Base(filepath.Dir(path))+"."+string(match[1])] = true
			}
		}
	}
	page := string(testutil.Must(os.ReadFile("../../ARCHITECTURE.md")))
	references := regexp.MustCompile("`([a-z]+\\.[a-z]*[A-Z]\\w*)`").FindAllStringSubmatch(page, -1)
	if len(references) == 0 {
		t.Fatal("ARCHITECTURE.md names no declarations")
	}
	for _, reference := range references {
		if !declared[reference[1]] {
			t.Errorf("ARCHITECTURE.md names %s, which is not declared", reference[1])
		}
	}
}
