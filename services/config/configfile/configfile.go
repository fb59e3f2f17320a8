// Package configfile reads configurations from the file system and the process environment.
// It is separate from package config so that the decision core links no I/O.
package configfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"writ/services/config"
)

// Load reads and parses the configuration at path. If the file is readable but invalid, the error has type config.Problems.
func Load(path string) (*config.File, error) { return LoadExcept(path, nil) }

// LoadExcept is like Load, but ignores the keys for which skipKey returns true. See config.Environment.SkipKey.
func LoadExcept(path string, skipKey func(keyPath string) bool) (*config.File, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseExcept(path, data, skipKey)
}

// Parse is like Load, but uses data as the content of the file at path.
func Parse(path string, data []byte) (*config.File, error) { return parseExcept(path, data, nil) }

func parseExcept(path string, data []byte, skipKey func(keyPath string) bool) (*config.File, error) {
	directory, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	return config.ParseWithEnvironment(path, data, config.Environment{
		Directory: directory, LookupVariable: os.LookupEnv, FindHomeDirectory: os.UserHomeDir, SkipKey: skipKey,
	})
}

// Read reads at most config.MaxFileBytes+1 bytes from r, which is enough for the parser to reject an oversized input.
func Read(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, config.MaxFileBytes+1)) }

// ReadFile is like Read for the file at path.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := Read(file)
	return data, errors.Join(err, file.Close())
}
