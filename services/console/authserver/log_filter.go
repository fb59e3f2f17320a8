package authserver

import (
	"context"
	"log/slog"
	"strings"
)

// LibraryLogFilter is a handler for the default logger that drops the records of package op. That package logs each refused request,
// which would let an anonymous client fill the log.
type LibraryLogFilter struct{ slog.Handler }

// Handle implements slog.Handler.
func (f LibraryLogFilter) Handle(ctx context.Context, record slog.Record) error {
	if source := record.Source(); source != nil && strings.HasPrefix(source.Function, "github.com/zitadel/oidc/") {
		return nil
	}
	return f.Handler.Handle(ctx, record)
}
