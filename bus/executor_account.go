package bus

import (
	"cmp"
	"fmt"
	"strings"
)

// executorsAccount holds the connections that use an executor credential. Permissions within servicesAccount would not confine
// them: a client chooses a request's reply subject, so it could make JetStream deliver a stored message of its own to the log.
const executorsAccount = "WRIT_EXECUTORS"

// ExecutorUserLabel is the keyring label of the NATS credential of executorsAccount.
const ExecutorUserLabel = userLabelPrefix + executorsAccount

// HashKeySubject receives an executor's request for a tenant's hash key.
const HashKeySubject = "writ.hashkey"

// executorService is a subject of another account to which executors can send requests.
type executorService struct {
	subject string
	// localSubject is the subject in executorsAccount, if it differs.
	localSubject string
	// isStreamed is true if a request can have several responses.
	isStreamed bool
}

// The server responds to $JS.API itself in every account, so executorsAccount maps that prefix to localJetStreamPrefix.
const localJetStreamPrefix = "writ.js."

// executorServices and executorStreams are everything in servicesAccount that an executor credential can reach. Creating a consumer
// must stay excluded, because a consumer can deliver to any subject.
var (
	executorServices = []executorService{
		{subject: "$JS.API.STREAM.INFO.*", localSubject: localJetStreamPrefix + "STREAM.INFO.*"},
		{subject: "$JS.API.STREAM.MSG.GET.*", localSubject: localJetStreamPrefix + "STREAM.MSG.GET.*"},
		{subject: "$JS.API.DIRECT.GET.>", localSubject: localJetStreamPrefix + "DIRECT.GET.>", isStreamed: true},
		{subject: "writ.policy.*.executor", localSubject: "writ.policy.*.commands", isStreamed: true},
		{subject: "writ.key.*.*.*.*"}, {subject: "writ.payload.*.*"}, {subject: "writ.relay.>"}, {subject: HashKeySubject},
	}
	executorStreams = []string{"writ.live.*", "writ.policy.*.term", "writ.policy.*.setup"}
	executorVarz    = executorService{subject: varzSubject, isStreamed: true}
)

func (s executorService) formatExport() string {
	var options string
	if s.isStreamed {
		options = `, response_type: stream, response_threshold: "10s"`
	}
	return fmt.Sprintf("{service: %q, accounts: [%s]%s}", s.subject, executorsAccount, options)
}

func (s executorService) formatImport(account string) string {
	return fmt.Sprintf("{service: {account: %s, subject: %q}, to: %q}", account, s.subject, cmp.Or(s.localSubject, s.subject))
}

// formatExecutorRoutes returns the elements of the exports of servicesAccount, and of the imports of executorsAccount.
func formatExecutorRoutes() (exports, imports string) {
	exportLines, importLines := []string{""}, []string{"", executorVarz.formatImport(systemAccount)}
	for _, service := range executorServices {
		exportLines, importLines = append(exportLines, service.formatExport()), append(importLines, service.formatImport(servicesAccount))
	}
	for _, subject := range executorStreams {
		exportLines = append(exportLines, fmt.Sprintf("{stream: %q, accounts: [%s]}", subject, executorsAccount))
		importLines = append(importLines, fmt.Sprintf("{stream: {account: %s, subject: %q}}", servicesAccount, subject))
	}
	return strings.Join(exportLines, "\n    "), strings.Join(importLines, "\n    ")
}

// UsesExecutorCredential reports whether this node reaches only what executorsAccount imports.
func (s *Streams) UsesExecutorCredential() bool { return s.bus.opts.Keyring.IsExecutorCredential() }
