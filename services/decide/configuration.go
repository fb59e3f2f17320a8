package decide

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"time"

	"writ/events"
	"writ/projections"
	"writ/services/config"
	"writ/services/decide/catalog"
)

// applyConfiguration activates a configuration and the tool listings sent with it, atomically.
func (d *decisionBuilder) applyConfiguration(s *events.System) {
	source := d.State.CatalogSource()
	policy, err := config.ParsePolicy(s.Configure.Policy)
	if err != nil {
		d.refuseAction(newRefusal(events.InvalidRequest, "the configuration cannot be parsed: "+err.Error()))
		return
	}
	if r := d.checkRollback(s.Configure); r != nil {
		d.refuseAction(r)
		return
	}
	if r := d.checkProtections(policy); r != nil {
		d.refuseAction(r)
		return
	}
	if !IsActiveConfiguration(source, s.Configure) {
		d.emitEvent(events.Event{Kind: events.Configured, Settings: d.resolveSettings(s.Configure.Settings), QuotaBindings: d.bindQuotas(policy)})
	}
	d.recordToolListings(s.ToolListings, policy)
	for i := range d.Events {
		source = projections.BuildNextCatalogSource(source, d.cmd, &d.Events[i])
	}
	if problems := catalog.Compile(source).Problems; len(problems) > 0 {
		d.refuseAction(newRefusal(events.InvalidRequest, "the configuration was refused: "+problems[0].Message))
		d.Response.QueryResult = new(events.QueryResult)
		for _, p := range problems {
			d.Response.QueryResult.Problems = append(d.Response.QueryResult.Problems, events.ConfigProblem{Path: p.Path, Message: p.Message})
		}
	}
}

// IsActiveConfiguration reports whether c is the active configuration of source.
func IsActiveConfiguration(source *events.CatalogSource, c *events.Configure) bool {
	return bytes.Equal(source.Policy, c.Policy) && (c.Settings == nil || source.ConfigDigest == c.ComputeDigest())
}

// checkRollback refuses a configuration with NoRollback set that was active before the current one.
func (d *decisionBuilder) checkRollback(c *events.Configure) *events.Refusal {
	source := d.State.CatalogSource()
	if !c.NoRollback || IsActiveConfiguration(source, c) {
		return nil
	}
	configNumber := d.State.FindConfigNumber(c.ComputeDigest())
	if configNumber == 0 && !bytes.Equal(source.Policy, c.Policy) {
		configNumber = d.State.FindConfigNumber(c.Format1Digest)
	}
	if configNumber == 0 || configNumber == source.ConfigNumber {
		return nil
	}
	return newRefusal(events.InvalidState, fmt.Sprintf("this node's file is configuration %d, and the newer configuration %d remains active: "+
		"update the file, or revert to configuration %[1]d with writ reload --rollback", configNumber, source.ConfigNumber))
}

// resolveSettings returns the settings to record for fileSettings, or nil to keep the recorded ones.
func (d *decisionBuilder) resolveSettings(fileSettings *events.Settings) *events.Settings {
	if fileSettings == nil || d.tools.Format < events.Format2 {
		return nil
	}
	source := d.State.CatalogSource()
	recorded := cmp.Or(source.Settings, new(events.Settings))
	return &events.Settings{
		RetentionMillis: d.resolveRetention(fileSettings).Milliseconds(),
		Issuers:         mergeIssuers(recorded.Issuers, fileSettings.Issuers, source.ConfigNumber+1, d.now),
	}
}

// resolveRetention returns the retention to record, or zero if it is unknown. Only an explicit audit.retention shortens it.
func (d *decisionBuilder) resolveRetention(fileSettings *events.Settings) time.Duration {
	recorded := d.State.CatalogSource().Settings
	switch {
	case fileSettings.RetentionMillis != 0:
		return fileSettings.Retention()
	case !fileSettings.NoFile:
		return max(recorded.Retention(), config.DefaultRetention)
	case recorded != nil:
		return recorded.Retention()
	case isFromFile(d.tools.Policy): // Format 1 did not record the file's retention.
		return 0
	}
	return config.DefaultRetention
}

// isFromFile reports whether policy has anything besides imported servers and the upstream of `writ serve -- COMMAND`.
func isFromFile(policy *config.Policy) bool {
	for name, upstreamPolicy := range policy.UpstreamPolicies {
		if !upstreamPolicy.Isolated && (name != config.CommandUpstream || !upstreamPolicy.Local) {
			return true
		}
	}
	rest := *policy
	rest.UpstreamPolicies = nil
	return !reflect.ValueOf(rest).IsZero()
}
