package bus

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	authTimeout = 10 * time.Second
	// authWorkerCount is the number of concurrent verifications, so that a slow issuer does not block other connections.
	authWorkerCount       = 16
	maxQueuedAuthRequests = 4096
	// maxConnectionAge forces a reconnection, so that a long-lived token is verified again.
	maxConnectionAge = 24 * time.Hour
)

// errTokenRejected is the only error sent to the server, because a verifier's error might contain the token.
var errTokenRejected = errors.New("token verification failed")

// serveAuth starts responding to the server's auth callout, which covers every connection except writ's own.
func (b *Bus) serveAuth() error {
	conn, err := b.connectAccount(authAccount, "auth")
	if err != nil {
		return err
	}
	requests := make(chan *nats.Msg, maxQueuedAuthRequests)
	if _, err := conn.ChanQueueSubscribe(server.AuthCalloutSubject, "writ", requests); err != nil {
		return err
	}
	issuer := deriveCalloutIssuer(b.opts.Keyring)
	for range authWorkerCount {
		b.background.Go(func() {
			for {
				select {
				case msg := <-requests:
					if err := b.respondToCallout(msg, issuer); err != nil && b.ctx.Err() == nil {
						b.opts.Logger.Warn("could not respond to an auth callout", "error", err)
					}
				case <-b.ctx.Done():
					return
				}
			}
		})
	}
	return conn.FlushTimeout(DefaultTimeout)
}

func (b *Bus) respondToCallout(msg *nats.Msg, issuer keyPair) error {
	request, err := jwt.DecodeAuthorizationRequestClaims(string(msg.Data))
	if err != nil {
		return err
	}
	response := jwt.NewAuthorizationResponseClaims(request.UserNkey)
	response.Audience = request.Server.ID
	claims, err := b.authorizeCaller(cmp.Or(request.ConnectOptions.Token, request.ConnectOptions.Password), request.UserNkey)
	if err != nil {
		response.Error = errTokenRejected.Error()
	} else if response.Jwt, err = claims.Encode(issuer); err != nil {
		return err
	}
	encoded, err := response.Encode(issuer)
	if err != nil {
		return err
	}
	return msg.Respond([]byte(encoded))
}

// authorizeCaller verifies token, and returns the permissions and expiry time of a connection that presents it.
func (b *Bus) authorizeCaller(token, userKey string) (*jwt.UserClaims, error) {
	if token == "" || b.opts.Verify == nil {
		return nil, errTokenRejected
	}
	ctx, cancel := context.WithTimeout(b.ctx, authTimeout)
	defer cancel()
	principal, err := b.opts.Verify(ctx, token)
	if err != nil || principal == nil || isExpired(principal, time.Now()) {
		return nil, errTokenRejected
	}
	expiresAt := time.Now().Add(maxConnectionAge)
	if isExpired(principal, expiresAt) {
		expiresAt = principal.Expires.Time()
	}
	callerID := CallerID(token)
	if err := b.principals.putPrincipal(ctx, callerID, principal, expiresAt); err != nil {
		b.opts.Logger.Warn("could not store a caller's principal", "error", err)
		return nil, err
	}
	claims := jwt.NewUserClaims(userKey)
	claims.Name = callerID
	claims.Audience = callersAccount
	claims.Expires = expiresAt.Unix()
	claims.Pub.Allow.Add(requestSubjectPrefix + callerID + ".>")
	claims.Sub.Allow.Add(inboxSubjectPrefix + callerID + ".>")
	return claims, nil
}
