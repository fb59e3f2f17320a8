// Package cacerts loads the certificate authorities that writ trusts for a tool server.
package cacerts

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
)

// NodeVariable is the environment variable in which agent hosts, which run on Node.js, get additional certificate authorities.
const NodeVariable = "NODE_EXTRA_CA_CERTS"

// LoadPool returns the system's certificate authorities together with those in the PEM file at path. If path is empty it uses
// FindNodeFile, and if that is empty too it returns nil, which selects the system's authorities.
func LoadPool(path string) (*x509.CertPool, error) {
	if path == "" {
		if path = FindNodeFile(); path == "" {
			return nil, nil
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the upstream's certificate authorities: %w", err)
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("read the system's certificate authorities: %w", err)
	}
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s contains no certificate, expected the PEM form of at least one certificate authority", path)
	}
	return pool, nil
}

// FindNodeFile returns the absolute path of the file that NodeVariable names. Like Node.js, it ignores a file that is missing or has
// no certificate, and then returns "".
func FindNodeFile() string {
	path, err := filepath.Abs(os.Getenv(NodeVariable))
	if text, _ := os.ReadFile(path); err != nil || !x509.NewCertPool().AppendCertsFromPEM(text) {
		return ""
	}
	return path
}
