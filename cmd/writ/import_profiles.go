package main

import (
	"fmt"
	"maps"
	"slices"

	"writ/cmd/writ/hosts"
	"writ/services/config"
	"writ/services/config/configfile"
)

// offerProfiles offers the matching profile for each imported server that has none.
func (m *importer) offerProfiles() error {
	if m.undo || m.dryRun || len(m.changedPaths) == 0 && !m.useProfiles {
		return nil
	}
	profilesByServer := detectProfiles(hosts.ListImportedServers(m.dataDir))
	if len(profilesByServer) == 0 {
		return nil
	}
	err := m.setAcceptedProfiles(profilesByServer)
	if err != nil && m.useProfiles {
		return fmt.Errorf("set the profiles: %w", err)
	} else if err != nil {
		m.printLine(styleYellow, "No profile was set: %v", err)
	}
	return nil
}

// detectProfiles returns the profile for each name of servers. It omits a name whose entries are different servers, because a
// profile applies to all entries of its name.
func detectProfiles(servers []hosts.ImportedServer) map[string]config.Profile {
	profilesByServer := map[string]config.Profile{}
	for _, server := range servers {
		profile := config.DetectProfile(config.Upstream{Command: server.Command, URL: server.URL})
		if other, isSeen := profilesByServer[server.Name]; isSeen && other.Name != profile.Name {
			profile = config.Profile{}
		}
		profilesByServer[server.Name] = profile
	}
	maps.DeleteFunc(profilesByServer, func(_ string, profile config.Profile) bool { return profile.Name == "" })
	return profilesByServer
}

// setAcceptedProfiles adds the profiles that the user accepts to the configuration file, with one edit.
func (m *importer) setAcceptedProfiles(profilesByServer map[string]config.Profile) error {
	path, err := m.findLocalConfigPath()
	if err != nil {
		return err
	}
	file, err := configfile.Load(path)
	if err != nil {
		return err
	}
	var acceptedNames []string
	hasDeclinedProfile := false
	for _, name := range slices.Sorted(maps.Keys(profilesByServer)) {
		if file.Imported[name].Profile != "" {
			continue
		}
		m.printLine(stylePlain, "%s has the profile %s: %s.", name, profilesByServer[name].Name, profilesByServer[name].Summary)
		if m.useProfiles || m.askConsent("Use it?") {
			acceptedNames = append(acceptedNames, name)
		} else {
			hasDeclinedProfile = true
		}
	}
	if hasDeclinedProfile {
		m.printHint("To use the profiles, import again with --profiles.")
	}
	if len(acceptedNames) == 0 {
		return nil
	}
	return m.editConfigFile(m.ctx, path, func(text []byte) (_ []byte, err error) {
		for _, name := range acceptedNames {
			if text, err = configfile.SetImportedProfile(path, text, name, profilesByServer[name].Name); err != nil {
				return nil, fmt.Errorf("imported.%s: %w", name, err)
			}
		}
		return text, nil
	})
}
