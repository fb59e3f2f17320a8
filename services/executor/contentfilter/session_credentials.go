package contentfilter

import "slices"

// AddEnvironment makes f also redact the credentials in env, the environment of another process of the upstream.
func (f *Filter) AddEnvironment(env map[string]string) {
	f.addedMu.Lock()
	defer f.addedMu.Unlock()
	added := slices.Clone(f.listAddedCredentials())
	for name, value := range env {
		for _, c := range extractSecrets(name, value) {
			if !c.isAmbiguous && !slices.Contains(f.credentials, c.text) && !slices.Contains(added, c.text) {
				added = append(added, c.text)
			}
		}
	}
	f.addedCredentials.Store(&added)
}

func (f *Filter) listAddedCredentials() []string {
	if added := f.addedCredentials.Load(); added != nil {
		return *added
	}
	return nil
}
