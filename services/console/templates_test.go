package console

import (
	"testing"

	"github.com/jba/templatecheck"

	"writ/events"
	"writ/services/console/render"
)

// TestTemplatesMatchViewTypes type-checks every branch of each page template and of the templates that it calls.
// Without it, a renamed field or method would fail only when its branch is rendered.
func TestTemplatesMatchViewTypes(t *testing.T) {
	for name, view := range map[string]any{
		"passkeys": &passkeysView{},
		"layout":   layoutView{}, "shell": emptyBody{}, "refusal": &events.Refusal{}, "sign-in": []string{},
		"inbox": &inboxView{}, "operation": &operationView{}, "covered": &coveredView{}, "grants": &grantsView{},
		"editor": &render.Editor{}, "progress": &progressView{},
		"tools": &toolsView{}, "audit": &auditView{}, "overview": &overviewView{},
		"hosts": &hostsView{}, "consent": &consentView{}, "consent-refusal": events.Refusal{},
	} {
		t.Run(name, func(t *testing.T) {
			if err := templatecheck.CheckHTML(loadTemplates().Lookup(name), view); err != nil {
				t.Error(err)
			}
		})
	}
}
