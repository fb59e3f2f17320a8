package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"writ/simulation/testutil/postgres"
)

// The pool sizes at which the hand-written PostgreSQL client and DBOS are fastest on two cores.
const (
	poolSize     = 64
	dbosPoolSize = 20
)

const (
	schemaSQL = `
		create table effects (key text primary key, digest bytea not null, result text,
			began timestamptz not null default now(), ended timestamptz) with (fillfactor = 85);
		create table journal (n bigint generated always as identity primary key,
			at timestamptz not null default now(), key text not null, step text not null, payload text not null)`
	// beginEffectSQL claims a key and journals the claim, or returns the existing claim, in one round trip.
	beginEffectSQL = `
		with claim as (insert into effects (key, digest) values ($1, $2) on conflict do nothing returning key),
			noted as (insert into journal (key, step, payload) select key, 'began', $3 from claim)
		select true, $2::bytea, null::text from claim
		union all select false, digest, result from effects where key = $1 and not exists (select from claim)`
	endEffectSQL = `
		with done as (update effects set result = $2, ended = now() where key = $1 and ended is null returning key)
		insert into journal (key, step, payload) select key, 'ended', $2 from done`
)

// runAtMostOnce is the hand-written baseline: one durable commit before the effect, and one after it.
func runAtMostOnce(ctx context.Context, pool *pgxpool.Pool, key string, args []byte, effect func() (string, error)) (string, error) {
	digest := sha256.Sum256(args)
	var isNewClaim bool
	var claimedDigest []byte
	var storedResult *string
	switch err := pool.QueryRow(ctx, beginEffectSQL, key, digest[:], string(args)).Scan(&isNewClaim, &claimedDigest, &storedResult); {
	case err != nil:
		return "", err
	case !isNewClaim && !bytes.Equal(claimedDigest, digest[:]):
		return "", fmt.Errorf("key %q is claimed by a call with different arguments: the stored digest is %x, expected %x", key, claimedDigest, digest[:])
	case !isNewClaim && storedResult == nil:
		return "", fmt.Errorf("key %q is claimed by a running call", key)
	case !isNewClaim:
		return *storedResult, nil
	}
	result, err := effect()
	if err == nil {
		_, err = pool.Exec(ctx, endEffectSQL, key, result)
	}
	return result, err
}

func newPool(ctx context.Context, dsn string, size int) (*pgxpool.Pool, error) {
	return pgxpool.New(ctx, fmt.Sprintf("%s pool_max_conns=%d pool_min_conns=%[2]d", dsn, size))
}

// peers starts the alternative systems. They share one PostgreSQL server, with one database each.
type peers struct {
	*bench
	server *postgres.Server
}

// createDatabase creates the database name with schema. It returns its connection string, and a system that reports its processes
// and size.
func (p *peers) createDatabase(ctx context.Context, name, schema string) (dsn string, s *system, err error) {
	if p.server == nil {
		p.server, err = postgres.Start(ctx, "fsync=on", "synchronous_commit=on", "max_connections=300", "shared_buffers=1GB", "max_wal_size=4GB")
		if err != nil {
			return "", nil, err
		}
		p.closers = append(p.closers, p.server.Stop)
	}
	admin, err := pgx.Connect(ctx, p.server.FormatSocketDSN("postgres"))
	if err != nil {
		return "", nil, err
	}
	_, err = admin.Exec(ctx, "create database "+name)
	if err = errors.Join(err, admin.Close(ctx)); err != nil {
		return "", nil, err
	}
	conn, err := pgx.Connect(ctx, p.server.FormatSocketDSN(name))
	if err != nil {
		return "", nil, err
	}
	_, err = conn.Exec(ctx, schema)
	return p.server.FormatSocketDSN(name), &system{
		listPIDs: func() []int {
			rows, _ := conn.Query(ctx, "select pid from pg_stat_activity where datname = current_database() or datname is null")
			pids, _ := pgx.CollectRows(rows, pgx.RowTo[int])
			return pids
		},
		measureDiskUsage: func(ctx context.Context) (bytes int64, err error) {
			return bytes, conn.QueryRow(ctx, "select pg_database_size(current_database())").Scan(&bytes)
		},
	}, err
}

func (p *peers) startHandWritten(ctx context.Context) (*system, error) {
	dsn, s, err := p.createDatabase(ctx, "by_hand", schemaSQL)
	if err != nil {
		return nil, err
	}
	pool, err := newPool(ctx, dsn, poolSize)
	if err != nil {
		return nil, err
	}
	p.closers = append(p.closers, func() error { pool.Close(); return nil })
	effect := new(effectCounter)
	s.countEffects = effect.readCounts
	s.call = func(ctx context.Context, key string, args []byte) error {
		_, err := runAtMostOnce(ctx, pool, key, args, func() (string, error) { effect.recordEffect(args); return toolResultText, nil })
		return err
	}
	return s, nil
}

func (p *peers) startDBOS(ctx context.Context) (*system, error) {
	dsn, s, err := p.createDatabase(ctx, "dbos", "")
	if err != nil {
		return nil, err
	}
	pool, err := newPool(ctx, dsn, dbosPoolSize)
	if err != nil {
		return nil, err
	}
	dbosCtx, err := dbos.NewContext(ctx, dbos.Config{AppName: "bench", SystemDBPool: pool, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	effect := new(effectCounter)
	workflow := func(ctx dbos.Context, args string) (string, error) {
		return dbos.RunAsStep(ctx, func(context.Context) (string, error) { effect.recordEffect([]byte(args)); return toolResultText, nil })
	}
	dbos.RegisterWorkflow(dbosCtx, workflow)
	p.closers = append(p.closers, func() error { return dbos.Shutdown(dbosCtx, 5*time.Second) })
	s.countEffects = effect.readCounts
	s.call = func(_ context.Context, key string, args []byte) error {
		handle, err := dbos.RunWorkflow(dbosCtx, workflow, string(args), dbos.WithWorkflowID(key))
		if err == nil {
			_, err = handle.GetResult()
		}
		return err
	}
	return s, dbos.Launch(dbosCtx)
}

func (p *peers) newGatewayStarter(isDurable bool) func(context.Context) (*system, error) {
	return func(ctx context.Context) (s *system, err error) {
		dsn, s := "", &system{listPIDs: func() []int { return nil }}
		if isDurable {
			if dsn, s, err = p.createDatabase(ctx, "gateway", schemaSQL); err != nil {
				return nil, err
			}
		}
		tool, err := p.startServer(ctx, "tool", "")
		if err != nil {
			return nil, err
		}
		gatewayServer, err := p.startServer(ctx, "gateway", "", tool.URL, dsn)
		if err != nil {
			return nil, err
		}
		listDatabasePIDs := s.listPIDs
		s.call, s.countEffects, s.listPIDs = newMCPCaller(gatewayServer.URL, ""), tool.fetchEffectCounts, func() []int { return append(listDatabasePIDs(), gatewayServer.pid) }
		return s, nil
	}
}
