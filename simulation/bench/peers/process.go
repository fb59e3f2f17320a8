package main

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"os/exec"
	"sync"
	"time"

	"writ/simulation/testutil/process"
)

// roleEnvName is the environment variable that makes this program run as one of the servers. Each server has its own process.
const roleEnvName = "WRIT_BENCH_ROLE"

// serverURLs is what a server prints when it is ready. ControlURL serves its effect counts and profiles.
type serverURLs struct{ URL, ControlURL string }

type server struct {
	serverURLs
	dir  string
	args []string
	pid  int
	stop func() error
}

// startServer starts a server process with the given role, and waits until it is ready.
func (b *bench) startServer(ctx context.Context, role, dir string, args ...string) (*server, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, executable, append([]string{dir}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleEnvName+"="+role), os.Stderr
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr); err != nil {
		return nil, err
	}
	child, err := process.Start(cmd)
	if err != nil {
		return nil, err
	}
	s := &server{dir: dir, args: args, pid: child.PID()}
	s.stop = sync.OnceValue(func() error { _ = stdin.Close(); return child.Wait() }) // Close fails only if the server has exited.
	b.closers = append(b.closers, s.stop)
	line, err := bufio.NewReader(stdout).ReadBytes('\n')
	if err != nil {
		return nil, fmt.Errorf("the %s server exited before it was ready: %w", role, err)
	}
	return s, json.Unmarshal(line, &s.serverURLs)
}

// runServer runs the server for role until standard input is closed.
func runServer(ctx context.Context, role string, args []string) error {
	ctx, stop := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	counter := new(effectCounter)
	control := http.NewServeMux()
	control.HandleFunc("/debug/pprof/", pprof.Index)
	control.HandleFunc("/debug/pprof/profile", pprof.Profile)
	control.HandleFunc("/effects", func(w http.ResponseWriter, r *http.Request) {
		counts, _ := counter.readCounts(r.Context())
		_ = json.MarshalWrite(w, counts)
	})
	announceAndWait := func(url string) error {
		controlURL, err := serveHTTP(control)
		line, _ := json.Marshal(serverURLs{url, controlURL})
		fmt.Println(string(line))
		<-ctx.Done()
		return err
	}
	if role == "writ" {
		return serveWrit(ctx, args[0], args[1], counter, announceAndWait)
	}
	handler, err := newToolServer(counter), error(nil)
	if role == "gateway" {
		handler, err = newGateway(ctx, args[1], args[2])
	}
	if err != nil {
		return err
	}
	url, err := serveHTTP(handler)
	if err != nil {
		return err
	}
	return announceAndWait(url)
}

func serveHTTP(handler http.Handler) (url string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	go func() { _ = (&http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	return "http://" + listener.Addr().String(), nil
}

// httpClient keeps an idle connection for each caller.
var httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 512}}

func sendRequest(request *http.Request) ([]byte, error) {
	response, err := httpClient.Do(request)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("got HTTP status %s, expected 200: %s", response.Status, body)
	}
	return body, err
}

func sendGet(ctx context.Context, url, token string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	return sendRequest(request)
}

func (s *server) fetchEffectCounts(ctx context.Context) (counts effectCounts, err error) {
	body, err := sendGet(ctx, s.ControlURL+"/effects", "")
	if err == nil {
		err = json.Unmarshal(body, &counts)
	}
	return counts, err
}

// startProfiles profiles the server for duration, and writes path.cpu and path.allocs.
func (s *server) startProfiles(path string, duration time.Duration) (wait func()) {
	var downloads sync.WaitGroup
	for extension, name := range map[string]string{".cpu": "profile", ".allocs": "allocs"} {
		downloads.Go(func() {
			profile, err := sendGet(context.Background(), fmt.Sprintf("%s/debug/pprof/%s?seconds=%d", s.ControlURL, name, int(duration.Seconds())), "")
			if err = errors.Join(err, os.WriteFile(path+extension, profile, 0o600)); err != nil {
				fmt.Fprintln(os.Stderr, "bench: profile:", err)
			}
		})
	}
	return downloads.Wait
}
