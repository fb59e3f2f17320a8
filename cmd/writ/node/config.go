package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/executor"
	"writ/services/identity"
	"writ/services/notify"
)

// CheckConfig returns the errors in file that can be found without contacting a tool server.
func CheckConfig(file *config.File, dataDir string) error {
	file, err := hosts.AddImportedUpstreams(file, dataDir)
	if err != nil {
		return err
	}
	problems := catalog.Compile(&events.CatalogSource{Format: events.Format2, Policy: file.MarshalPolicy()}).Problems
	var errs []error
	for _, err := range []error{identity.CheckConfig(file), checkHostSignIn(file.Identity), notify.CheckConfig(file.Notify), notify.CheckSIEMConfig(file.Audit.SIEM)} {
		if serviceProblems, ok := errors.AsType[config.Problems](err); ok {
			problems = append(problems, serviceProblems...)
		} else {
			errs = append(errs, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(file.Upstreams)) {
		if err := localserver.CheckDataDirExposure(file.Upstreams[name], dataDir); err != nil && !file.Upstreams[name].Dormant {
			problems = append(problems, config.Problem{Path: "upstreams." + name + ".command", Message: err.Error()})
		}
		if err := localserver.CheckDataDirExposure(config.Upstream{Command: file.Upstreams[name].Roots}, dataDir); err != nil {
			problems = append(problems, config.Problem{Path: "upstreams." + name + ".roots", Message: err.Error()})
		}
	}
	if len(problems) > 0 {
		errs = append(errs, file.Locate(problems))
	}
	return errors.Join(errs...)
}

// Reload reads the configuration again and applies it, recording author as its author. If the file is invalid or is refused, the
// previous configuration stays active.
func (n *Node) Reload(ctx context.Context, author string, trigger Trigger) error {
	n.configMu.Lock()
	defer n.configMu.Unlock()
	file, err := n.loadAndCheckConfig()
	if err = errors.Join(err, n.loadCertificate()); err != nil || n.Ingress == nil {
		return err
	}
	return n.applyConfig(ctx, file, author, trigger)
}

func (n *Node) applyInitialConfig(ctx context.Context, file *config.File) error {
	n.configMu.Lock()
	defer n.configMu.Unlock()
	if n.isClustered() && n.Bus.DataDir().Format() < events.Format2 {
		n.runService("configuration", n.recordSettingsAfterUpgrade)
	}
	return n.applyConfig(ctx, file, n.Author, triggerStart)
}

// applyConfig adds the imported upstreams to base, records the result in the log, and passes it to the services. The caller must
// hold configMu.
func (n *Node) applyConfig(ctx context.Context, base *config.File, author string, trigger Trigger) error {
	file, err := n.importedUpstreams.AddUpstreams(base)
	if err != nil {
		return err
	}
	stage := new(executor.Stage)
	if n.executor != nil {
		if stage, err = n.executor.StageUpstreams(ctx, file); err != nil {
			return err
		}
	}
	isStartup, listings := trigger == triggerStart, selectListingsForRecord(stage.ToolListings)
	if err = n.checkUpstreamFailures(base, stage, isStartup); err == nil && n.keys.IsExecutorCredential() {
		err = n.recordListings(ctx, file, listings)
	} else if err == nil && isStartup && n.isClustered() {
		err = n.recordConfigOnJoin(ctx, file, listings)
	} else if err == nil {
		err = n.recordConfig(ctx, file, author, trigger, listings)
	}
	if err != nil {
		stage.Abort()
		return err
	}
	n.appliedConfig = file
	n.baseConfig.Store(base)
	var errs []error
	if n.executor != nil {
		errs = append(errs, stage.Commit(ctx))
	}
	for _, reload := range n.reloaders {
		errs = append(errs, reload(file))
	}
	_, err = n.PolicyClient.ReloadCatalog(ctx)
	return errors.Join(append(errs, err)...)
}

// checkUpstreamFailures logs the upstreams that failed to list their tools. That is an error only at startup, and only if every
// upstream in file is a stdio server that failed to start, because the node would then have nothing to serve.
func (n *Node) checkUpstreamFailures(file *config.File, stage *executor.Stage, isStartup bool) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(stage.ErrorsByUpstream)) {
		if err := stage.ErrorsByUpstream[name]; isStartup && file.Upstreams[name].URL == "" && !errors.Is(err, executor.ErrStartupTimeout) {
			errs = append(errs, fmt.Errorf("upstream %s: %w", name, err))
		}
	}
	if len(errs) > 0 && len(errs) == len(file.Upstreams) {
		return errors.Join(errs...)
	}
	for name, err := range stage.ErrorsByUpstream {
		n.Logger.Warn("an upstream's tools are not available yet; retrying in the background", "upstream", name, "error", err)
	}
	return nil
}
