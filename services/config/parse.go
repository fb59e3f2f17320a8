package config

import (
	"errors"
	"path/filepath"
	"reflect"
)

// Environment is everything besides its own bytes that a configuration file depends on.
type Environment struct {
	// Directory is the base of relative paths, and the default working directory of commands.
	Directory string
	// LookupVariable resolves ${NAME}, like os.LookupEnv.
	LookupVariable func(name string) (value string, ok bool)
	// FindHomeDirectory resolves ~ in paths, like os.UserHomeDir.
	FindHomeDirectory func() (string, error)
	// SkipKey, if set, reports whether to ignore the key at path, such as upstreams.shop.headers.
	// The variables in an ignored key need not be set.
	SkipKey func(path string) bool
}

// Parse is ParseWithEnvironment with no variables and no home directory. Paths are relative to the directory of fileName.
func Parse(fileName string, data []byte) (*File, error) {
	return ParseWithEnvironment(fileName, data, Environment{
		Directory:         filepath.Dir(fileName),
		LookupVariable:    func(string) (string, bool) { return "", false },
		FindHomeDirectory: func() (string, error) { return "", errors.New("no home directory is defined; write an absolute path") },
	})
}

// ParseWithEnvironment parses a configuration in YAML or JSON. The error has type Problems. It omits the problems
// in expressions and those that depend on the tools' contracts, which package catalog reports.
func ParseWithEnvironment(fileName string, data []byte, env Environment) (*File, error) {
	f, d := new(File), &decoder{sourceMap: sourceMap{fileName, map[string]int{}}, env: &env}
	if err := d.decodeDocument(data, reflect.ValueOf(f).Elem()); err != nil {
		return nil, err
	}
	for name, u := range f.Upstreams {
		if len(u.Command) > 0 && u.Cwd == "" {
			u.Cwd = env.Directory
			f.Upstreams[name] = u
		}
	}
	if problems := f.listUnknownIssuers(); problems != nil {
		return nil, d.locateProblems(problems)
	}
	f.origin, f.unexpandedSettings = d.sourceMap, readUnexpandedSettings(d.root)
	f.setUpstreamPolicies()
	return f, nil
}

// Decode parses YAML or JSON as strictly as Parse, for files such as plans and policy tests, but expands no variables and requires
// no keys. Numbers in a jsontext.Value keep all their digits. The error has type Problems.
func Decode[T any](name string, data []byte) (*T, error) {
	v, _, err := DecodeLocated[T](name, data)
	return v, err
}

// DecodeLocated is like Decode, and also returns a function that sets the file name and line of problems.
func DecodeLocated[T any](name string, data []byte) (*T, func(Problems) Problems, error) {
	v, d := new(T), &decoder{sourceMap: sourceMap{name, map[string]int{}}}
	if err := d.decodeDocument(data, reflect.ValueOf(v).Elem()); err != nil {
		return nil, nil, err
	}
	return v, d.locateProblems, nil
}

func (d *decoder) decodeDocument(data []byte, v reflect.Value) error {
	var problem Problem
	switch root, err := parseTree(data); {
	case errors.As(err, &problem):
		d.problems = Problems{problem}
	case err != nil:
		d.problems = Problems{{Message: err.Error()}}
	case root.isNull() && d.isConfiguration():
		// A reload may read a partly written file, which must not be treated as a policy without rules.
		d.problems = Problems{{Message: "the file is empty; add upstreams, or write {} for an empty configuration"}}
	default:
		d.root = root
		d.decodeValue(root, v, keyPath{})
	}
	if len(d.problems) > 0 {
		return d.locateProblems(d.problems)
	}
	return nil
}

// Locate returns a copy of problems with File and Line set from the source of f.
func (f *File) Locate(problems Problems) Problems { return f.origin.locateProblems(problems) }
