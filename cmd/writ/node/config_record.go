package node

import (
	"context"
	"errors"
	"time"

	"writ/events"
	"writ/events/codec"
	"writ/services/config"
	"writ/services/decide"
)

// Trigger is the reason why a node records its configuration. In a cluster, it determines whether a superseded file may become
// active again.
type Trigger int

const (
	triggerStart Trigger = iota
	// TriggerSignal is SIGHUP or an automatic reload. It never rolls back.
	TriggerSignal
	// TriggerReload is `writ reload`. It rolls back only if this node's previous file was the active configuration, which means
	// that the file was deliberately reverted.
	TriggerReload
	// TriggerRollback is `writ reload --rollback`, which applies the file even if it was superseded.
	TriggerRollback
)

// buildConfigureCommand returns the command that records file in the log's current format.
func (n *Node) buildConfigureCommand(file *config.File) *events.Configure {
	format1 := &events.Configure{Policy: file.MarshalPolicyForFormat(events.Format1)}
	if n.Bus.DataDir().Format() < events.Format2 {
		return format1
	}
	return &events.Configure{Policy: file.MarshalPolicy(), Settings: file.BuildRecordedSettings(), Format1Digest: format1.ComputeDigest()}
}

// maxRecordedListingBytes limits the tool listings that share a log record with the configuration.
const maxRecordedListingBytes = 2600 << 10

// selectListingsForRecord returns those of listings that fit in the configuration's record. The executor records each of the others
// separately, once the configuration is active.
func selectListingsForRecord(listings []events.ToolListing) (selected []events.ToolListing) {
	remainingBytes := maxRecordedListingBytes
	for i := range listings {
		// The first is always included, so that a listing that no record can hold is reported as an error.
		if size := len(codec.Encode(&listings[i])); size <= remainingBytes || i == 0 {
			selected, remainingBytes = append(selected, listings[i]), remainingBytes-size
		}
	}
	return selected
}

// isActiveConfig reports whether file is the active configuration.
func (n *Node) isActiveConfig(ctx context.Context, file *config.File) (bool, error) {
	catalog, err := n.PolicyClient.ReloadCatalog(ctx)
	if err != nil {
		return false, err
	}
	return decide.IsActiveConfiguration(catalog.Source, n.buildConfigureCommand(file)), nil
}

// recordConfigOnJoin records a cluster node's file at startup. If the file has been superseded, the node starts under the active
// configuration instead.
func (n *Node) recordConfigOnJoin(ctx context.Context, file *config.File, listings []events.ToolListing) error {
	if len(file.Upstreams) == 0 {
		return nil
	}
	err := n.recordConfig(ctx, file, n.Author, triggerStart, listings)
	if refusal, ok := errors.AsType[*events.Refusal](err); ok && refusal.Code == events.InvalidState {
		n.Logger.Warn("this node's file differs from the active configuration", "cause", refusal.Detail)
		_, err = n.PolicyClient.SendSystemCommand(ctx, events.System{ToolListings: listings})
		return err
	}
	if err != nil {
		return err
	}
	isActive, err := n.isActiveConfig(ctx, file)
	if err == nil && !isActive {
		n.Logger.Warn("this node's file differs from the active configuration, which stays active until the log switches to format 2; to apply the file now, run writ reload on this node")
	}
	return err
}

// recordConfig records file as the active configuration, together with its upstreams' tool listings.
func (n *Node) recordConfig(ctx context.Context, file *config.File, author string, trigger Trigger, listings []events.ToolListing) error {
	configure := n.buildConfigureCommand(file)
	configure.Author = author
	if n.isClustered() {
		if len(file.Upstreams) == 0 {
			return errors.New("this node's configuration has no upstreams, and would remove every tool from the cluster: reload a node that has the complete file")
		}
		// A leader of format 1 ignores NoRollback.
		configure.Initial = trigger == triggerStart && configure.Settings == nil
		configure.NoRollback = trigger != TriggerRollback
		if trigger == TriggerReload && n.appliedConfig != nil {
			wasActive, err := n.isActiveConfig(ctx, n.appliedConfig)
			if err != nil {
				return err
			}
			configure.NoRollback = !wasActive
		}
	}
	response, err := n.PolicyClient.SendSystemCommand(ctx, events.System{Configure: configure, ToolListings: listings})
	if err == nil || response == nil || response.QueryResult == nil {
		return err
	}
	var problems config.Problems
	for _, problem := range response.QueryResult.Problems {
		problems = append(problems, config.Problem{Path: problem.Path, Message: problem.Message})
	}
	return file.Locate(problems)
}

// recordSettingsAfterUpgrade waits for the log to switch to format 2, and then records the node's file as at startup, because
// format 1 did not record the retention and the issuers.
func (n *Node) recordSettingsAfterUpgrade(ctx context.Context) error {
	for events.Sleep(ctx, time.Second) {
		if !n.hasStarted.Load() || n.Bus.DataDir().Format() < events.Format2 {
			continue
		}
		n.configMu.Lock()
		err := n.recordConfigOnJoin(ctx, n.appliedConfig, nil)
		n.configMu.Unlock()
		if err == nil {
			break
		}
		n.Logger.Warn("could not record the configuration after the switch to format 2", "error", err)
		if _, isRefusal := errors.AsType[*events.Refusal](err); isRefusal {
			break
		} else if _, isInvalid := errors.AsType[config.Problems](err); isInvalid {
			break
		}
	}
	return nil
}
