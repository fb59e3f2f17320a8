package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"writ/events"
	"writ/services/config"
)

const (
	defaultCheckpointInterval = 10 * time.Second
	deliveryTimeout           = 10 * time.Second
	// shutdownDeliveryTimeout limits the final delivery, which delays shutdown.
	shutdownDeliveryTimeout = 2 * time.Second
)

// checkpointSink delivers checkpoints to one kind of destination.
type checkpointSink struct {
	name string
	// getAddress returns the configured destination, or "" if there is none.
	getAddress func(*config.Checkpoints) string
	send       func(ctx context.Context, settings *config.Checkpoints, signed string) error
}

var checkpointSinks = []checkpointSink{
	{"file", func(c *config.Checkpoints) string { return c.File }, appendCheckpoint},
	{"webhook", func(c *config.Checkpoints) string { return c.Webhook }, postCheckpoint},
}

// deliveryLoop sends each new checkpoint to sink, and a final one when ctx is done. A failed delivery is not queued, because the
// next checkpoint covers the same records.
func (s *Service) deliveryLoop(ctx context.Context, sink checkpointSink) {
	lastSentByPartition := map[int]string{}
	deliverOnce := func(parent context.Context, timeout time.Duration) {
		settings := &s.settings.Load().Checkpoints
		if sink.getAddress(settings) == "" {
			return
		}
		ctx, cancel := context.WithTimeout(parent, timeout)
		defer cancel()
		if err := s.sendNewCheckpoints(ctx, sink, settings, lastSentByPartition); err != nil && parent.Err() == nil {
			s.opts.Logger.Warn("checkpoint delivery failed", "to", sink.name, "error", err)
		}
	}
	for delay := time.Duration(0); events.Sleep(ctx, delay); delay = s.settings.Load().Checkpoints.Interval.OrDefault(defaultCheckpointInterval) {
		deliverOnce(ctx, deliveryTimeout)
	}
	deliverOnce(context.WithoutCancel(ctx), shutdownDeliveryTimeout)
}

func (s *Service) sendNewCheckpoints(ctx context.Context, sink checkpointSink, settings *config.Checkpoints, lastSentByPartition map[int]string) error {
	h, err := s.takeSnapshot(ctx)
	if err != nil {
		return err
	}
	checkpoints, err := s.signCheckpoints(h)
	if err != nil {
		return err
	}
	for partition, signed := range checkpoints {
		if delivery := sink.getAddress(settings) + signed; lastSentByPartition[partition] != delivery {
			if err := sink.send(ctx, settings, signed); err != nil {
				return err
			}
			lastSentByPartition[partition] = delivery
		}
	}
	return nil
}

// appendCheckpoint appends signed to the file in a single write, so that several instances can share the file.
func appendCheckpoint(_ context.Context, settings *config.Checkpoints, signed string) error {
	f, err := os.OpenFile(settings.File, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	if endsMidLine(settings.File) {
		signed = "\n" + signed
	}
	_, err = f.WriteString(signed)
	return errors.Join(err, f.Sync(), f.Close())
}

// endsMidLine reports whether the file at path lacks its final newline, as after a torn write. It is false for a write-only file.
func endsMidLine(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	var lastByte [1]byte
	_, err = f.ReadAt(lastByte[:], info.Size()-1)
	return err == nil && lastByte[0] != '\n'
}

func postCheckpoint(ctx context.Context, settings *config.Checkpoints, signed string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, settings.Webhook, bytes.NewBufferString(signed))
	if err != nil {
		return errors.New("audit.checkpoints.webhook is not a valid URL") // err is omitted: it quotes the URL, which may contain a secret
	}
	req.Header.Set("Content-Type", "text/plain; charset=utf-8")
	for name, value := range settings.Headers {
		req.Header.Set(name, value)
	}
	resp, err := sendWithoutRedirects(req)
	if err != nil {
		return err
	}
	if resp.StatusCode/100 != 2 {
		err = fmt.Errorf("the webhook returned status %s, expected 2xx", resp.Status)
	}
	return errors.Join(err, resp.Body.Close())
}
