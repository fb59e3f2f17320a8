package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"writ/bus/datadir"
	"writ/cmd/writ/node"
	"writ/events"
)

// recordActTimeout limits how long a command waits for a running node to record a queued act.
const recordActTimeout = 3 * time.Second

// newOperatorPrincipal returns the principal of a command that uses the data directory directly.
func newOperatorPrincipal() *events.Principal {
	return &events.Principal{
		Tenant: events.DefaultTenant, Subject: getOperatorSubject(), IsUser: true, Roles: []string{events.RoleOperator},
		Channel: events.ChannelCLI, ChannelHost: detectAgentHost(),
	}
}

// newOperatorAct returns an act that the operator performs with this command.
func newOperatorAct(kind events.AdminActKind) events.AdminAct {
	return events.NewAdminAct(kind, newOperatorPrincipal())
}

// recordAdminAct queues act durably in the data directory. A running node records it immediately, and otherwise the next one does.
func (a *app) recordAdminAct(ctx context.Context, act events.AdminAct) error {
	if err := datadir.QueueAdminAct(a.dataDir, act); err != nil {
		return fmt.Errorf("record the act %s in %s: %w", act.Kind, a.dataDir, err)
	}
	ctx, cancel := context.WithTimeout(ctx, recordActTimeout)
	defer cancel()
	_ = a.sendAdminCommand(ctx, node.RecordActsCommand, nil, io.Discard) // on failure, the act stays queued
	return nil
}
