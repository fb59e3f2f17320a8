package policyclient

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus"
	"writ/bus/eventlog"
	"writ/bus/transport"
	"writ/events"
)

// Connector connects a Client to the partitions.
type Connector interface {
	// OpenPartition connects to the partition with that index. ctx limits the call, and lifetime the connection.
	// onInboxChange is called when the partition's inbox changes.
	OpenPartition(ctx, lifetime context.Context, index int, onInboxChange func()) (Sender, RecordReader, error)
	// SubscribeCatalog calls onChange whenever the catalog may have changed, until ctx is done.
	SubscribeCatalog(ctx context.Context, onChange func()) error
	// SetFormat sets the storage format of the newest catalog.
	SetFormat(format int)
}

// Sender sends commands to the leader of one partition.
type Sender interface {
	// Send calls done once, with the response or, after deadline, with an error. It does not block.
	Send(cmd *events.Command, deadline time.Time, done func(*events.Response, error))
	SendAndWait(ctx context.Context, cmd *events.Command) (*events.Response, error)
}

// RecordReader reads the log of one partition.
type RecordReader interface {
	Get(ctx context.Context, ref events.Ref) (*events.Record, error)
}

// BusConnector is the Connector of a running node. All fields are required.
type BusConnector struct {
	Bus       *bus.Bus
	Transport transport.Transport
	Logs      transport.LogOpener
}

// OpenPartition implements Connector.
func (c BusConnector) OpenPartition(ctx, lifetime context.Context, index int, onInboxChange func()) (Sender, RecordReader, error) {
	log, err := c.Logs.Open(ctx, index)
	if err != nil {
		return nil, nil, err
	}
	sender, err := transport.NewSender(lifetime, c.Transport, index)
	if err != nil {
		return nil, nil, err
	}
	return sender, eventlog.NewRecordReader(log), c.Bus.Subscribe(lifetime, transport.BuildSubjects(index).InboxChangeSubject, func(*nats.Msg) { onInboxChange() })
}

// SubscribeCatalog implements Connector.
func (c BusConnector) SubscribeCatalog(ctx context.Context, onChange func()) error {
	subjects, handle := transport.BuildSubjects(0), func(*nats.Msg) { onChange() }
	return errors.Join(c.Bus.Subscribe(ctx, subjects.CatalogChangeSubject, handle), c.Bus.Subscribe(ctx, subjects.NewTermSubject, handle))
}

// SetFormat implements Connector.
func (c BusConnector) SetFormat(format int) { c.Bus.DataDir().SetFormat(format) }
