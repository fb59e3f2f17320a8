package transport_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/internal/wake"
	"writ/bus/transport"
	"writ/bus/transport/local"
	natstransport "writ/bus/transport/nats"
	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/simulation/testutil"
)

// fixture is one transport.Transport implementation under test.
type fixture struct {
	transport.Transport
	storage *bustest.Storage
}

func TestTransportContract(t *testing.T) {
	for name, newTransport := range map[string]func(*bustest.Storage) transport.Transport{
		"local": func(*bustest.Storage) transport.Transport { return local.New() },
		"nats": func(s *bustest.Storage) transport.Transport {
			return natstransport.New(s.Bus, s.DataDir(), s.Vault.PrefetchArguments)
		},
	} {
		for _, tc := range []struct {
			name string
			run  func(*testing.T, fixture)
		}{
			{"ordered delivery to every subscriber", testOrderedDelivery},
			{"batch splitting", testBatchSplitting},
			{"missing subscriber", testMissingSubscriber},
			{"concurrent requests", testConcurrentRequests},
			{"resend to first leader", testResendToFirstLeader},
			{"resend after new term", testResendAfterNewTerm},
			{"sequence propagation", testSequencePropagation},
			{"deadline", testDeadline},
			{"sender shutdown", testSenderShutdown},
			{"worker lifecycle", testWorkerLifecycle},
		} {
			t.Run(name+"/"+tc.name, func(t *testing.T) {
				storage := bustest.StartStorage(t, bus.Options{})
				tc.run(t, fixture{newTransport(storage), storage})
			})
		}
	}
}

var leaderSubjects = transport.BuildSubjects(0)

// subscribeChannel returns a channel that receives the deliveries on subject until ctx is done.
func (f fixture) subscribeChannel(ctx context.Context, t *testing.T, subject string) <-chan transport.Delivery {
	t.Helper()
	deliveries := make(chan transport.Delivery, 1024)
	testutil.RequireNoError(t, f.Subscribe(ctx, subject, func(d transport.Delivery) { deliveries <- d }))
	return deliveries
}

func (f fixture) startSender(ctx context.Context, t *testing.T) *transport.Sender {
	t.Helper()
	sender, err := transport.NewSender(ctx, f, 0)
	testutil.RequireNoError(t, err)
	return sender
}

// startLeader responds to each command of partition 0 with the result of handle, and reports seq as its newest entry.
func (f fixture) startLeader(t *testing.T, seq uint64, handle func(*events.Command) *events.Response) {
	t.Helper()
	testutil.RequireNoError(t, f.Subscribe(t.Context(), leaderSubjects.CommandSubject, func(d transport.Delivery) {
		var responses []events.Message
		for _, message := range d.Messages {
			responses = append(responses, events.Message{RequestID: message.RequestID, Response: codec.Encode(handle(message.Command))})
		}
		_ = transport.SendMessages(f, d.ReplySubject, "", seq, responses) // the sender may have stopped
	}))
}

func newNumberedCommand(number int) *events.Command {
	return &events.Command{System: &events.System{PartitionCount: number}}
}

// echoNumber responds with the number of a command from newNumberedCommand.
func echoNumber(c *events.Command) *events.Response {
	return &events.Response{PartitionLayout: &events.PartitionLayout{AssignedPartition: c.System.PartitionCount}}
}

// sendAsync sends a command, and returns a channel that receives the error passed to its callback.
func sendAsync(sender *transport.Sender, deadline time.Time) <-chan error {
	result := make(chan error, 1)
	sender.Send(newNumberedCommand(1), deadline, func(_ *events.Response, err error) { result <- err })
	return result
}

func testOrderedDelivery(t *testing.T, f fixture) {
	const batchCount = 200
	subscribers := []<-chan transport.Delivery{f.subscribeChannel(t.Context(), t, "subject"), f.subscribeChannel(t.Context(), t, "subject")}
	otherSubscriber := f.subscribeChannel(t.Context(), t, "other")
	for seq := range uint64(batchCount) {
		testutil.RequireNoError(t, transport.SendMessages(f, "subject", "reply", seq, nil))
	}
	for _, deliveries := range subscribers {
		for wantSeq := range uint64(batchCount) {
			if got := bustest.Receive(t, deliveries); got.Seq != wantSeq || got.ReplySubject != "reply" {
				t.Fatalf("got batch %d with reply subject %q, want batch %d with %q", got.Seq, got.ReplySubject, wantSeq, "reply")
			}
		}
	}
	testutil.RequireNoError(t, transport.SendMessages(f, "other", "", batchCount, nil))
	if got := bustest.Receive(t, otherSubscriber).Seq; got != batchCount {
		t.Errorf("other subject: got batch %d, want %d", got, batchCount)
	}
}

func testBatchSplitting(t *testing.T, f fixture) {
	deliveries := f.subscribeChannel(t.Context(), t, "subject")
	var messages []events.Message
	for requestID := range uint64(10) {
		messages = append(messages, events.Message{RequestID: requestID, Response: bustest.GenerateRandomBytes(100 << 10)})
	}
	testutil.RequireNoError(t, transport.SendMessages(f, "subject", "", 0, messages))
	for want := range slices.Chunk(messages, 3) { // the third message of 100 KiB fills a batch
		if got := bustest.Receive(t, deliveries).Messages; !slices.EqualFunc(got, want, func(a, b events.Message) bool {
			return a.RequestID == b.RequestID && bytes.Equal(a.Response, b.Response)
		}) {
			t.Fatalf("got a batch of %d messages, want the %d from request %d on", len(got), len(want), want[0].RequestID)
		}
	}
}

func testMissingSubscriber(t *testing.T, f fixture) {
	replies := f.subscribeChannel(t.Context(), t, "reply")
	ctx, unsubscribe := context.WithCancel(t.Context())
	testutil.RequireNoError(t, f.Subscribe(ctx, "subject", func(transport.Delivery) {}))
	testutil.RequireNoError(t, transport.SendMessages(f, "subject", "reply", 0, nil))
	unsubscribe()
	testutil.WaitUntil(t, "the transport to report the missing subscriber", func() bool {
		err := transport.SendMessages(f, "subject", "reply", 0, nil)
		return err != nil || len(replies) > 0 && (<-replies).MessageBatch == nil
	})
}

func testConcurrentRequests(t *testing.T, f fixture) {
	f.startLeader(t, 0, echoNumber)
	senders := []*transport.Sender{f.startSender(t.Context(), t), f.startSender(t.Context(), t)}
	ctx := testutil.NewTimeoutContext(t)
	var group sync.WaitGroup
	for number := range 200 {
		group.Go(func() {
			if response, err := senders[number%2].SendAndWait(ctx, newNumberedCommand(number)); err != nil || response.PartitionLayout.AssignedPartition != number {
				t.Errorf("got %+v, %v; want the response to command %d", response, err, number)
			}
		})
	}
	group.Wait()
	if got := senders[0].CountPending() + senders[1].CountPending(); got != 0 {
		t.Errorf("got %d pending commands, want 0", got)
	}
}

// observingTransport signals after each Publish.
type observingTransport struct {
	transport.Transport
	published chan struct{}
}

func (o observingTransport) Publish(subject string, delivery transport.Delivery) error {
	defer wake.Signal(o.published)
	return o.Transport.Publish(subject, delivery)
}

func testResendToFirstLeader(t *testing.T, f fixture) {
	observer := observingTransport{f, make(chan struct{}, 1)}
	result := sendAsync(fixture{Transport: observer}.startSender(t.Context(), t), time.Time{})
	bustest.Receive(t, observer.published)
	f.startLeader(t, 0, echoNumber)
	testutil.RequireNoError(t, bustest.Receive(t, result))
}

func testResendAfterNewTerm(t *testing.T, f fixture) {
	deposedLeader := f.subscribeChannel(t.Context(), t, leaderSubjects.CommandSubject)
	// The deadline precedes the resend timeout, so only the announcement of the term can cause a resend.
	result := sendAsync(f.startSender(t.Context(), t), time.Now().Add(transport.LongPollTimeout+900*time.Millisecond))
	bustest.Receive(t, deposedLeader)
	f.startLeader(t, 0, echoNumber)
	testutil.RequireNoError(t, transport.SendMessages(f, leaderSubjects.NewTermSubject, "", 0, nil))
	testutil.RequireNoError(t, bustest.Receive(t, result))
}

func testSequencePropagation(t *testing.T, f fixture) {
	requests := f.subscribeChannel(t.Context(), t, leaderSubjects.CommandSubject)
	f.startLeader(t, 7, echoNumber)
	sender := f.startSender(t.Context(), t)
	sender.ObserveSeq(5)
	testutil.RequireNoError(t, bustest.Receive(t, sendAsync(sender, time.Time{})))
	sender.ObserveSeq(6)
	if requestSeq := bustest.Receive(t, requests).Seq; requestSeq != 5 || sender.LastSeq() != 7 {
		t.Errorf("got sequence %d in the request and %d after the response, want 5 and 7", requestSeq, sender.LastSeq())
	}
}

func testDeadline(t *testing.T, f fixture) {
	sender := f.startSender(t.Context(), t)
	if err := bustest.Receive(t, sendAsync(sender, time.Now())); !errors.Is(err, transport.ErrNoResponse) {
		t.Errorf("Send: got %v, want %v", err, transport.ErrNoResponse)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := sender.SendAndWait(ctx, newNumberedCommand(1)); !errors.Is(err, transport.ErrNoResponse) || sender.CountPending() != 0 {
		t.Errorf("SendAndWait: got %v and %d pending commands, want %v and 0", err, sender.CountPending(), transport.ErrNoResponse)
	}
}

func testSenderShutdown(t *testing.T, f fixture) {
	ctx, stopSender := context.WithCancel(t.Context())
	sender := f.startSender(ctx, t)
	result := sendAsync(sender, time.Time{})
	stopSender()
	if err := bustest.Receive(t, result); !errors.Is(err, bus.ErrClosed) {
		t.Errorf("pending command: got %v, want %v", err, bus.ErrClosed)
	}
	if err := bustest.Receive(t, sendAsync(sender, time.Time{})); !errors.Is(err, bus.ErrClosed) {
		t.Errorf("later command: got %v, want %v", err, bus.ErrClosed)
	}
}

func testWorkerLifecycle(t *testing.T, f fixture) {
	commands, jobs := make(chan *events.Command, 1024), make(chan *transport.Job, 2)
	f.startLeader(t, 0, func(c *events.Command) *events.Response {
		commands <- c
		return new(events.Response)
	})
	receiveCommand := func(matches func(*events.Command) bool) *events.Command {
		for {
			if c := bustest.Receive(t, commands); matches(c) {
				return c
			}
		}
	}
	worker, err := transport.StartWorker(t.Context(), f, f.storage.Logs, events.Worker{}, func(job *transport.Job) { jobs <- job })
	testutil.RequireNoError(t, err)
	workerID := bustest.Receive(t, commands).System.Worker.ID

	record := &events.Record{Events: []events.Event{
		{OpID: "other", Work: &events.Work{Job: events.JobCall, WorkerID: "other worker"}},
		{OpID: "own", Work: &events.Work{Job: events.JobCall, WorkerID: workerID}},
	}}
	_, err = f.storage.OpenLog(t).Append(t.Context(), logentry.Head{}, []logentry.Frame{{WorkerIDs: []string{"other worker", workerID}, Data: codec.Encode(record)}})
	testutil.RequireNoError(t, err)
	job := bustest.Receive(t, jobs)

	drainResult := make(chan error, 1)
	go func() { drainResult <- worker.Drain(t.Context()) }()
	receiveCommand(func(c *events.Command) bool { return c.System.Worker.Draining })
	job.Report(events.Report{})
	isNotHeartbeat := func(c *events.Command) bool { return c.System == nil || c.System.Worker == nil }
	if got := receiveCommand(isNotHeartbeat).Report; got == nil || got.OpID != "own" || got.WorkID != events.NewRef(1, 0) {
		t.Fatalf("got report %+v, want that of operation own before the worker departs", got)
	}
	if got := receiveCommand(isNotHeartbeat).System; got == nil || got.DepartedWorkerID != workerID {
		t.Fatalf("got %+v, want the departure of worker %s", got, workerID)
	}
	testutil.RequireNoError(t, bustest.Receive(t, drainResult))
}
