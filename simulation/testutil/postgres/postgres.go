// Package postgres starts a temporary PostgreSQL server for tests and benchmarks.
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ErrNotInstalled is returned by Start if PostgreSQL's server programs are not installed.
var ErrNotInstalled = errors.New("PostgreSQL is not installed (on Debian: apt-get install postgresql)")

// Server is a PostgreSQL server that listens on loopback and stores its data in a temporary directory.
type Server struct {
	// URL is the superuser's connection string.
	URL string
	// BinDir is the directory of PostgreSQL's programs.
	BinDir         string
	dir, socketDSN string
}

// FormatSocketDSN returns a connection string for database that uses the Unix socket, which is faster than URL.
func (s *Server) FormatSocketDSN(database string) string { return s.socketDSN + " dbname=" + database }

// Start starts a server and waits until it accepts connections. Each of settings has the form name=value; all others have
// PostgreSQL's defaults. If the caller is root, the server runs as the user nobody.
func Start(ctx context.Context, settings ...string) (s *Server, err error) {
	s = new(Server)
	if s.BinDir, err = findBinDir(); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp("", "writ-postgres-"); err != nil {
		return nil, err
	}
	if err := s.initAndStart(ctx, settings); err != nil {
		_ = s.Stop() // The server may not have started.
		return nil, err
	}
	return s, nil
}

func (s *Server) initAndStart(ctx context.Context, settings []string) error {
	password := rand.Text()
	if err := errors.Join(os.WriteFile(filepath.Join(s.dir, "password"), []byte(password), 0o644), chownToServerUser(s.dir)); err != nil {
		return err
	}
	if err := s.runProgram(ctx, "initdb", "-D", "data", "-U", "postgres", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "--no-sync"); err != nil {
		return err
	}
	portProbe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.URL = fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, portProbe.Addr())
	port := portProbe.Addr().(*net.TCPAddr).Port
	s.socketDSN = fmt.Sprintf("host=%s port=%d user=postgres password=%s", s.dir, port, password)
	settings = append([]string{"listen_addresses='127.0.0.1'", "unix_socket_directories='" + s.dir + "'", fmt.Sprint("port=", port)}, settings...)
	err = os.WriteFile(filepath.Join(s.dir, "data", "postgresql.auto.conf"), []byte(strings.Join(settings, "\n")+"\n"), 0o600)
	if err = errors.Join(err, portProbe.Close()); err != nil {
		return err
	}
	if err := s.runProgram(ctx, "pg_ctl", "start", "-D", "data", "-l", "log", "-w"); err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
		return fmt.Errorf("start PostgreSQL: %w\n%s", err, log)
	}
	return nil
}

// Stop shuts the server down immediately and deletes its data.
func (s *Server) Stop() error {
	return errors.Join(s.runProgram(context.Background(), "pg_ctl", "stop", "-D", "data", "-m", "immediate", "-w"), os.RemoveAll(s.dir))
}

func (s *Server) runProgram(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(s.BinDir, program), args...)
	cmd.Dir = s.dir
	dropRootPrivileges(cmd)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

func findBinDir() (string, error) {
	if path, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(path), nil
	}
	// Debian installs the server programs outside PATH.
	if matches, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(matches) > 0 {
		return filepath.Dir(matches[len(matches)-1]), nil
	}
	return "", ErrNotInstalled
}
