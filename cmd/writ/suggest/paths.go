package suggest

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// pathArguments are the argument names under which common servers take a file or directory.
var pathArguments = []string{"path", "source", "destination", "repo_path", "file_path", "filePath"}

// unlimitedArgumentPattern matches the name of an argument that holds code, or that may hold a path.
var unlimitedArgumentPattern = regexp.MustCompile(`(?i)^(command|cmd|code|function|expression|sql|cwd)$|(script|paths?|dir|directory|filename)$`)

// isUnlimitedArgument reports whether the argument called name can reach beyond the limits that a condition puts on pathArguments.
func isUnlimitedArgument(name string) bool {
	return unlimitedArgumentPattern.MatchString(name) && !slices.Contains(pathArguments, name)
}

func formatStringList(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(value)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// formatPathPattern returns a regular expression for directory and the paths below it. No segment below directory may start with a
// dot, which excludes ".." and the files that configure git, shells and agent hosts.
func formatPathPattern(directory string) string {
	return "^" + regexp.QuoteMeta(directory) + `(/[^./\\][^/\\]*)*/?$`
}

// isInDirectory reports whether filePath matches formatPathPattern(directory).
func isInDirectory(filePath, directory string) bool {
	rest, hasPrefix := strings.CutPrefix(filePath, directory)
	return hasPrefix && relativePathPattern.MatchString(rest)
}

var relativePathPattern = regexp.MustCompile(formatPathPattern(""))

// isNarrowDirectory reports whether directory is a clean absolute path, and neither a top-level nor a home directory.
func isNarrowDirectory(directory string) bool {
	return path.IsAbs(directory) && path.Clean(directory) == directory && !slices.Contains([]string{"/", "/home", "/Users"}, path.Dir(directory))
}

// findCommonDirectory returns the deepest directory that contains, or equals, both clean absolute paths.
func findCommonDirectory(first, second string) string {
	for first != "/" && !strings.HasPrefix(second+"/", first+"/") {
		first = path.Dir(first)
	}
	return first
}

// formatPathCondition returns a CEL condition that is true if the argument called name is a path in directory.
func formatPathCondition(name, directory string) string {
	return fmt.Sprintf("args.%s.matches(%s)", name, strconv.Quote(formatPathPattern(directory)))
}

// BuildProjectCondition returns a CEL condition for the calls that have a path argument, only paths in project, and no
// argument for which isUnlimitedArgument is true. It returns "" if a call with these arguments does not satisfy that condition, or if project is a top-level or home directory.
func BuildProjectCondition(project string, arguments map[string]*string) string {
	var presenceTests, pathTests []string
	hasPath := false
	for _, name := range pathArguments {
		value, isPresent := arguments[name]
		if isPresent && (value == nil || !isInDirectory(*value, project)) {
			return ""
		}
		hasPath = hasPath || isPresent
		presenceTests = append(presenceTests, "has(args."+name+")")
		pathTests = append(pathTests, fmt.Sprintf("(!has(args.%s) || %s)", name, formatPathCondition(name, project)))
	}
	if !hasPath || !isNarrowDirectory(project) || slices.ContainsFunc(slices.Collect(maps.Keys(arguments)), isUnlimitedArgument) {
		return ""
	}
	return "(" + strings.Join(presenceTests, " || ") + ") && " + strings.Join(pathTests, " && ") +
		fmt.Sprintf(" && args.all(name, name in %s || !name.matches(%q))", formatStringList(pathArguments), unlimitedArgumentPattern)
}
