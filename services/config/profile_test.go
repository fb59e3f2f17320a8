package config_test

import (
	"reflect"
	"strings"
	"testing"

	"writ/services/config"
)

func TestProfileNamesMatchEnum(t *testing.T) {
	var names []string
	for _, profile := range config.Profiles {
		names = append(names, profile.Name)
	}
	field, _ := reflect.TypeFor[config.UpstreamPolicy]().FieldByName("Profile")
	if got, want := field.Tag.Get("enum"), strings.Join(names, ","); got != want {
		t.Errorf("got the enum %s, want %s", got, want)
	}
}

func TestDetectProfile(t *testing.T) {
	for command, want := range map[string]string{
		"npx -y @modelcontextprotocol/server-filesystem@2026.8.31 /work": "filesystem",
		"uvx mcp-server-git --repository .":                              "git",
		"docker run -i github-mcp-server:latest":                         "github",
		"docker run -i mcp/gitlab":                                       "",
		"npx @playwright/mcp@latest":                                     "playwright",
		"npx server-memory-bank":                                         "",
	} {
		if got := config.DetectProfile(config.Upstream{Command: strings.Fields(command)}).Name; got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}
