package hosts

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"writ/services/config"
)

// maxRegistrations limits the number of imported upstreams in the policy. The least recently used registration is retired first.
const maxRegistrations = 256

// UpstreamRegistry assigns a stable upstream name to each Launch. A host entry in one project has one name, plus one for each
// different launch of it that is open concurrently. The registry is stored in the data directory, and is safe for concurrent use.
type UpstreamRegistry struct {
	dataDir string

	mu                  sync.Mutex
	registrationsByName map[string]*registration
}

// registration is one upstream name and the most recent launch that was assigned to it.
type registration struct {
	// Group is the name of the first registration of the same entry and project. Only that registration has Projects and Salt.
	Group    string   `json:"group,omitempty"`
	Projects []string `json:"projects,omitempty"`
	// Salt prevents a reader of the log from testing guessed credentials against Target.
	Salt string `json:"salt,omitempty"`
	// Target and LastLaunch describe the most recent launch. LastLaunch omits the fields that may contain secrets.
	Target     string    `json:"target,omitempty"`
	LastLaunch Launch    `json:"server"`
	LastUsed   time.Time `json:"used"`
	// Retired excludes the registration from the policy. Its name stays reserved, because the log holds state under that name.
	Retired bool `json:"retired,omitzero"`
	// Format1Hash is the format 1 hash of the launch that created the registration. Format1Launch is the current hash of the same
	// launch.
	Format1Hash   string `json:"identity,omitempty"`
	Format1Launch string `json:"format1_launch,omitempty"`

	// activeLaunch is nil while no host session uses the registration.
	activeLaunch *Launch
	sessionCount int
}

func (r *UpstreamRegistry) getFilePath() string {
	return filepath.Join(r.dataDir, "hosts", "servers.json")
}

// OpenUpstreamRegistry loads the registry of dataDir. All registrations start without host sessions.
func OpenUpstreamRegistry(dataDir string) (*UpstreamRegistry, error) {
	r := &UpstreamRegistry{dataDir: dataDir, registrationsByName: map[string]*registration{}}
	text, err := os.ReadFile(r.getFilePath())
	if err == nil {
		err = json.Unmarshal(text, &r.registrationsByName)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w", r.getFilePath(), err)
	}
	r.groupFormat1Registrations()
	return r, nil
}

func (r *UpstreamRegistry) save() error {
	text, err := json.Marshal(r.registrationsByName, json.Deterministic(true))
	if err != nil {
		return err
	}
	return writeDataFile(r.getFilePath(), text)
}

// Assignment is the result of Acquire.
type Assignment struct {
	// Upstream is the assigned upstream name. Group is the name of its group, which is the actor of the host session's calls.
	Upstream, Group string
	IsNew           bool
}

// Acquire assigns l an upstream name that file does not define. After a nil error, the caller must call Release.
func (r *UpstreamRegistry) Acquire(l *Launch, file *config.File) (Assignment, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.Project = cmp.Or(l.Project, resolveProject(l.Cwd)) // An older `writ connect` does not send Project.
	var name, target string
	group := r.findGroup(l)
	if group != "" {
		target = r.assignTarget(l, group)
		name = r.findUsableRegistration(l, group, target, file)
	}
	isNew := name == ""
	if isNew || r.registrationsByName[name].Retired {
		if err := r.ensureCapacity(); err != nil {
			return Assignment{}, err
		}
	}
	if isNew {
		name = r.findUnusedName(l.Name, file)
		group = cmp.Or(group, name)
		r.registrationsByName[name] = &registration{Group: group}
		target = r.assignTarget(l, group)
	}
	if first := r.registrationsByName[group]; !slices.Contains(first.Projects, l.Project) {
		first.Projects = append(first.Projects, l.Project)
	}
	acquired := r.registrationsByName[name]
	acquired.Target, acquired.LastLaunch = target, Launch{Name: l.Name, Command: l.Command, Cwd: l.Cwd, URL: l.URL, Timeout: l.Timeout, CAFile: l.CAFile}
	acquired.LastUsed, acquired.Retired = time.Now(), false
	if err := r.save(); err != nil {
		return Assignment{}, err
	}
	if acquired.sessionCount++; acquired.activeLaunch == nil {
		acquired.activeLaunch = l
	}
	return Assignment{name, group, isNew}, nil
}

// findUsableRegistration returns the name of a registration in group that can serve l, or "". It prefers one with the same target,
// so that its unfinished operations can continue.
func (r *UpstreamRegistry) findUsableRegistration(l *Launch, group, target string, file *config.File) string {
	for _, match := range []func(*registration) bool{
		func(reg *registration) bool {
			return reg.activeLaunch != nil && reg.Target == target && reg.activeLaunch.canShareUpstream(l)
		},
		func(reg *registration) bool { return reg.activeLaunch == nil && reg.Target == target },
		func(reg *registration) bool { return reg.activeLaunch == nil },
	} {
		if name := r.findRegistration(func(name string, reg *registration) bool {
			return reg.Group == group && !isConfigured(file, name) && match(reg)
		}); name != "" {
			return name
		}
	}
	return ""
}

func isConfigured(file *config.File, name string) bool {
	_, ok := file.Upstreams[name]
	return ok
}

// findUnusedName returns base, or base.N if base is taken. A sanitized server name never contains a dot, so base.N cannot collide
// with one.
func (r *UpstreamRegistry) findUnusedName(base string, file *config.File) string {
	name := base
	for suffix := 2; r.registrationsByName[name] != nil || isConfigured(file, name); suffix++ {
		name = fmt.Sprintf("%s.%d", base, suffix)
	}
	return name
}

// ensureCapacity retires the least recently used idle registration if the registry is full.
func (r *UpstreamRegistry) ensureCapacity() error {
	oldest, activeCount := "", 0
	for name, reg := range r.registrationsByName {
		if reg.Retired {
			continue
		}
		if activeCount++; reg.activeLaunch == nil && (oldest == "" || reg.LastUsed.Before(r.registrationsByName[oldest].LastUsed)) {
			oldest = name
		}
	}
	if activeCount < maxRegistrations {
		return nil
	}
	if oldest == "" {
		return fmt.Errorf("the limit of %d concurrently open imported servers is reached: close some agent host sessions", maxRegistrations)
	}
	r.registrationsByName[oldest].Retired = true
	return nil
}

// Release ends one use of the registration called name, and reports whether it is now unused. If discard is true, an unused
// registration is deleted, unless other registrations belong to its group.
func (r *UpstreamRegistry) Release(name string, discard bool) (isUnused bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	released := r.registrationsByName[name]
	if released.sessionCount--; released.sessionCount > 0 {
		return false, nil
	}
	if released.activeLaunch = nil; discard && r.findRegistration(func(other string, reg *registration) bool { return reg.Group == name && other != name }) == "" {
		delete(r.registrationsByName, name)
		err = r.save()
	}
	return true, err
}

// AddUpstreams returns a copy of file with an upstream for each registration, configured by file's `imported` section. A name in
// that section that matches no imported server is an error, because its rules would apply to nothing.
func (r *UpstreamRegistry) AddUpstreams(file *config.File) (*config.File, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	upstreamsByName, isRegistered := map[string]config.Upstream{}, map[string]bool{}
	addUpstream := func(name string, l *Launch, dormant bool) {
		upstream, settings := l.ToUpstream(), file.Imported[l.Name]
		upstream.UpstreamPolicy, upstream.Auth, upstream.Results = settings.UpstreamPolicy, settings.Auth, settings.Results
		upstream.Timeout = cmp.Or(upstream.Timeout, l.Timeout)
		if len(upstream.Command) > 0 {
			upstream.Sandbox = settings.Sandbox
		}
		upstream.Isolated, upstream.Dormant = true, dormant
		group := name
		if reg := r.registrationsByName[name]; reg != nil {
			group, upstream.Target = reg.Group, reg.Target
		}
		if upstream.RenamedFrom = r.listFormerNames(group, settings.RenamedFrom); group != name {
			upstream.Identity = group
		}
		upstreamsByName[name], isRegistered[l.Name] = upstream, true
	}
	for name, reg := range r.registrationsByName {
		if reg.activeLaunch != nil && isConfigured(file, name) {
			return nil, file.Locate(config.Problems{{Path: "upstreams." + name, Message: "an open host session uses an imported server with this name; rename the upstream, or close that session"}})
		} else if reg.activeLaunch != nil {
			addUpstream(name, reg.activeLaunch, false)
		} else if !reg.Retired {
			addUpstream(name, &reg.LastLaunch, true)
		}
	}
	var problems config.Problems
	for _, name := range slices.Sorted(maps.Keys(file.Imported)) {
		if isRegistered[name] {
			continue
		}
		knownNames := slices.Collect(maps.Keys(isRegistered))
		for _, e := range ListImportedServers(r.dataDir) {
			if knownNames = append(knownNames, e.Name); e.Name == name {
				// Add a dormant upstream, so that rules may name the server's tools before a host session has listed them.
				addUpstream(r.findUnusedName(name, file), &Launch{Name: name, Command: e.Command, URL: e.URL}, true)
			}
		}
		if !isRegistered[name] && !file.Imported[name].HasOnlyProfile() { // An undo leaves the profile that its import set.
			problems = append(problems, config.Problem{Path: "imported." + name, Message: "no imported server has this name; " + config.SuggestName(name, knownNames, "run writ import first")})
		}
	}
	if len(problems) > 0 {
		return nil, file.Locate(problems)
	}
	return file.WithUpstreams(upstreamsByName), nil
}

// AddImportedUpstreams returns a copy of file with the servers registered in dataDir, as dormant upstreams.
func AddImportedUpstreams(file *config.File, dataDir string) (*config.File, error) {
	registry, err := OpenUpstreamRegistry(dataDir)
	if err != nil {
		return nil, err
	}
	return registry.AddUpstreams(file)
}
