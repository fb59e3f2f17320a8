// Package notify sends desktop and webhook notifications for operations that need a user's attention, webhooks for
// outcomes, and audit records to a SIEM. It is read-only: a notification cannot approve an operation.
package notify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"writ/events"
	"writ/services/config"
)

// Options holds the dependencies of a Service.
type Options struct {
	// IsSender reports whether this node is the one that sends the notifications.
	IsSender func() bool
	// Outcomes and Cursors are required only for a webhook that receives outcomes.
	Outcomes OutcomeSource
	Cursors  CursorStore
	// ListInbox returns the operations of all tenants that need a user's attention.
	ListInbox func(ctx context.Context) ([]*events.Op, error)
	// ListPasskeyChanges, if not nil, returns the state of a passkey after each recent change.
	ListPasskeyChanges func(ctx context.Context) ([]events.Passkey, error)
	// ReadArguments returns an operation's arguments as JSON, and its caller's justification.
	ReadArguments func(ctx context.Context, op *events.Op) (args []byte, justification string, err error)
	// BuildPageURL returns the URL of an operation's page in the console.
	BuildPageURL func(opID string) string
	Logger       *slog.Logger
	// PollInterval is the interval between reads of the inbox, and the initial retry delay. The default is one second.
	PollInterval time.Duration
}

// Service delivers each notification at least once to each channel, retrying while the operation is in the inbox. The inbox and the
// log are its only queues, so a restart loses no notification.
type Service struct {
	opts Options
	// passkeyChanges is the last result of Options.ListPasskeyChanges. Only Run uses it.
	passkeyChanges []events.Passkey

	mu       sync.Mutex
	channels []*channel
}

// New returns a Service without channels. Call Reload to add them.
func New(opts Options) *Service {
	if opts.PollInterval == 0 {
		opts.PollInterval = time.Second
	}
	return &Service{opts: opts}
}

// CheckConfig validates cfg. It makes no network requests.
func CheckConfig(cfg config.Notify) error {
	_, err := New(Options{}).buildChannels(cfg)
	return err
}

func (s *Service) buildChannels(cfg config.Notify) (channels []*channel, err error) {
	if cfg.Desktop == "on" || cfg.Desktop == "" && hasDesktop() {
		channels = append(channels, newChannel("desktop", "desktop", desktopSender{}))
	}
	for i, webhookConfig := range cfg.Webhooks {
		name := fmt.Sprintf("notify.webhooks[%d]", i)
		hook, hookErr := newWebhookSender(name, webhookConfig, &s.opts)
		if hookErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, hookErr))
			continue
		}
		c := newChannel(name, fmt.Sprint(webhookConfig), hook)
		if webhookConfig.Outcomes != "" {
			c.outcomes = &outcomeSender{webhook: hook, opts: &s.opts}
		}
		channels = append(channels, c)
	}
	return channels, err
}

// Reload applies cfg. A channel whose configuration is unchanged retains its delivery state and sends no duplicates. On error the
// previous configuration remains in effect.
func (s *Service) Reload(ctx context.Context, cfg config.Notify) error {
	channels, err := s.buildChannels(cfg)
	if err != nil {
		return err
	}
	for _, c := range channels {
		if c.outcomes == nil {
			continue
		}
		// This precedes the return, so that a new webhook gets the outcome of the very next call.
		if err := c.outcomes.ensureCursors(ctx); err != nil {
			s.opts.Logger.Warn("saving a new webhook's cursor failed and will be retried", "channel", c.name, "error", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, c := range channels {
		for _, previous := range s.channels {
			if previous.configKey == c.configKey {
				channels[i] = previous
			}
		}
	}
	s.channels = channels
	return nil
}

func (s *Service) listChannels() []*channel {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.channels
}

// Run polls the inbox until ctx is done. Channels send concurrently, so a slow channel does not delay the others.
func (s *Service) Run(ctx context.Context) {
	var senders sync.WaitGroup
	defer senders.Wait()
	ticker := time.NewTicker(s.opts.PollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		channels := s.listChannels()
		if len(channels) == 0 || !s.opts.IsSender() {
			continue
		}
		for _, c := range channels {
			if c.outcomes != nil {
				c.outcomes.startPartitions(ctx, &senders, func() bool {
					return s.opts.IsSender() && !c.outcomes.webhook.isGone.Load() && slices.Contains(s.listChannels(), c)
				})
			}
		}
		ops, err := s.opts.ListInbox(ctx)
		if err != nil {
			s.opts.Logger.Debug("reading the inbox failed", "error", err)
			continue
		}
		notifications := append(s.listPasskeyNotifications(ctx), buildNotifications(ops)...)
		for _, c := range channels {
			if c.mu.TryLock() {
				senders.Go(func() {
					defer c.mu.Unlock()
					c.sendDue(ctx, notifications, &s.opts)
				})
			}
		}
	}
}
