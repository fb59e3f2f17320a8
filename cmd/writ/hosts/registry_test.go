package hosts

import (
	"testing"

	"writ/services/config"
	"writ/simulation/testutil"
)

func newTestLaunch(project string, env map[string]string) *Launch {
	return &Launch{Name: "files", Command: []string{"server"}, Cwd: project, Project: project, Env: env}
}

func TestAcquireAssignsSecondLaunch(t *testing.T) {
	for _, test := range []struct {
		name         string
		second       *Launch
		releaseFirst bool
		want         Assignment
	}{
		{"identical launch", newTestLaunch("/a", nil), false, Assignment{"files", "files", false}},
		{"other terminal", newTestLaunch("/a", map[string]string{"TERM": "xterm"}), false, Assignment{"files", "files", false}},
		{"other account, concurrent", newTestLaunch("/a", map[string]string{"AWS_PROFILE": "prod"}), false, Assignment{"files.2", "files", true}},
		{"other account, sequential", newTestLaunch("/a", map[string]string{"AWS_PROFILE": "prod"}), true, Assignment{"files", "files", false}},
		{"other project", newTestLaunch("/b", nil), true, Assignment{"files.2", "files.2", true}},
	} {
		t.Run(test.name, func(t *testing.T) {
			registry, file := testutil.Must(OpenUpstreamRegistry(t.TempDir())), new(config.File)
			first := testutil.Must(registry.Acquire(newTestLaunch("/a", nil), file))
			if test.releaseFirst {
				testutil.Must(registry.Release(first.Upstream, false))
			}
			if got := testutil.Must(registry.Acquire(test.second, file)); got != test.want {
				t.Errorf("Acquire = %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestOnlyAccountCredentialsChangeLaunchHash(t *testing.T) {
	for name, wantChange := range map[string]bool{"CLAUDE_CODE_MESSAGING_TOKEN": false, "STARSHIP_SESSION_KEY": false, "CLAUDE_CODE_OAUTH_TOKEN": true, "GITHUB_TOKEN": true} {
		first, second := newTestLaunch("/a", map[string]string{name: "1"}), newTestLaunch("/a", map[string]string{name: "2"})
		if got := first.hashLaunch(isIgnoredVariable) != second.hashLaunch(isIgnoredVariable); got != wantChange {
			t.Errorf("%s changes the hash: %t, want %t", name, got, wantChange)
		}
	}
}

func TestAddImportedUpstreamsOmitsEnvironment(t *testing.T) {
	dataDir, file := t.TempDir(), new(config.File)
	testutil.Must(testutil.Must(OpenUpstreamRegistry(dataDir)).Acquire(newTestLaunch("/a", map[string]string{"API_KEY": "secret"}), file))
	if got := testutil.Must(AddImportedUpstreams(file, dataDir)).Upstreams["files"]; !got.Dormant || len(got.Command) == 0 || len(got.Env) != 0 {
		t.Errorf("upstream = %+v, want a dormant upstream with a command and no environment", got)
	}
}
