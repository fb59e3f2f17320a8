package client

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus/retry"
	"writ/events"
	"writ/events/api"
)

const (
	// responseTimeoutSeconds is the time after which a request without a response is considered lost.
	// A long poll gets api.LongPollTimeout in addition.
	responseTimeoutSeconds = 5
	// maxClockSeconds is a clock value that is later than every deadline.
	maxClockSeconds = math.MaxInt64
	// followBufferSize is the number of unread responses at which a VerbFollow request is restarted.
	followBufferSize = 1024
)

var errNoResponse = errors.New("no response received")

// resendPolicy sets the delays before resending a request that was lost or had no responder.
var resendPolicy = retry.Policy{InitialDelay: 50 * time.Millisecond, MaxDelay: time.Second}

// lenientJSON accepts any result that a tool server wrote, so that the client passes it on unchanged.
var lenientJSON = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// pendingRequest is a request that waits for responses. Its channel is closed if a response may have been lost.
type pendingRequest struct {
	responses       chan []byte
	deadlineSeconds int64
}

func (c *Client) handleResponse(msg *nats.Msg) {
	requestID, _ := strconv.ParseUint(msg.Subject[len(c.inboxPrefix):], 36, 64) // A parse error yields 0, which no request uses.
	c.mu.Lock()
	defer c.mu.Unlock()
	request, isPending := c.pendingByID[requestID]
	if !isPending {
		return
	}
	if len(msg.Header) > 0 { // Only the no-responders status message of NATS has a header.
		c.noRespondersSince.CompareAndSwap(0, c.clockSeconds.Load()+1)
	} else {
		c.noRespondersSince.Store(0)
		select {
		case request.responses <- msg.Data:
			return
		default:
		}
	}
	close(request.responses)
	delete(c.pendingByID, requestID)
}

// expireRequests fails the pending requests whose deadline is at or before nowSeconds.
func (c *Client) expireRequests(nowSeconds int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for requestID, request := range c.pendingByID {
		if request.deadlineSeconds <= nowSeconds {
			close(request.responses)
			delete(c.pendingByID, requestID)
		}
	}
}

// sendOnce sends one request, and passes each response to handleData until that returns false or an error.
func (c *Client) sendOnce(ctx context.Context, verb string, body []byte, handleData func([]byte) (wantsMore bool, err error)) error {
	bufferSize, deadlineSeconds := 1, c.clockSeconds.Load()+responseTimeoutSeconds
	if verb == api.VerbFollow {
		bufferSize = followBufferSize
	}
	if verb == api.VerbFollow || verb == api.VerbWait || verb == api.VerbEvents {
		deadlineSeconds += int64(api.LongPollTimeout / time.Second)
	}
	responses := make(chan []byte, bufferSize)
	c.mu.Lock()
	c.lastRequestID++
	requestID := c.lastRequestID
	c.pendingByID[requestID] = pendingRequest{responses, deadlineSeconds}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		delete(c.pendingByID, requestID)
		c.mu.Unlock()
	}()

	var digits [13]byte
	err := c.conn.Load().PublishRequest(c.subjectPrefix+verb, c.inboxPrefix+string(strconv.AppendUint(digits[:0], requestID, 36)), body)
	if errors.Is(err, nats.ErrMaxPayload) {
		return &events.Refusal{Code: events.InvalidRequest, Detail: fmt.Sprintf("the request has %d bytes, which is too large for the bus", len(body))}
	} else if err != nil || c.ctx.Err() != nil {
		return errNoResponse
	}
	for {
		select {
		case <-ctx.Done():
			return errNoResponse
		case data, ok := <-responses:
			if !ok {
				return errNoResponse
			}
			if wantsMore, err := dispatchResponse(data, handleData); !wantsMore || err != nil {
				return err
			}
		}
	}
}

// dispatchResponse returns the refusal in data as an error, or otherwise passes data to handleData.
func dispatchResponse(data []byte, handleData func([]byte) (bool, error)) (bool, error) {
	var response api.RefusalResponse
	if bytes.HasPrefix(data, []byte(`{"refusal":`)) && json.Unmarshal(data, &response, lenientJSON) == nil && response.Refusal != nil {
		return false, response.Refusal
	}
	return handleData(data)
}

// sendWithRetry repeats sendOnce until the request gets a response or a permanent refusal, or ctx is done.
func (c *Client) sendWithRetry(ctx context.Context, verb string, body []byte, handleData func([]byte) (wantsMore bool, err error)) error {
	for backoff := resendPolicy.NewBackoff(); ctx.Err() == nil; {
		err := c.sendOnce(ctx, verb, body, handleData)
		if err == nil {
			return nil
		}
		delay := backoff.NextDelay()
		if refusal, ok := errors.AsType[*events.Refusal](err); ok && refusal.RetryAfter > 0 {
			delay = time.Duration(refusal.RetryAfter) * time.Millisecond
		} else if !errors.Is(err, errNoResponse) {
			return err
		}
		if c.ctx.Err() != nil {
			return context.Cause(c.ctx)
		}
		// Jitter only lengthens the delay, so that a retry never precedes RetryAfter.
		if !events.Sleep(ctx, delay+rand.N(delay/2+1)) {
			// err is not wrapped: an earlier attempt may have been recorded, so a refusal is not conclusive.
			return fmt.Errorf("writ: %s: %s: %w", verb, err.Error(), context.Cause(ctx))
		}
	}
	return fmt.Errorf("writ: %s: %w", verb, context.Cause(ctx))
}

func encodeRequest[T any](request *T) ([]byte, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, &events.Refusal{Code: events.InvalidRequest, Detail: "the request is not valid JSON: " + err.Error()}
	}
	return body, nil
}

// roundTrip sends request with verb, and decodes its single response.
func roundTrip[Response, Request any](ctx context.Context, c *Client, verb string, request *Request) (*Response, error) {
	body, err := encodeRequest(request)
	if err != nil {
		return nil, err
	}
	response := new(Response)
	if err := c.sendWithRetry(ctx, verb, body, func(data []byte) (bool, error) { return false, json.Unmarshal(data, response, lenientJSON) }); err != nil {
		return nil, err
	}
	return response, nil
}
