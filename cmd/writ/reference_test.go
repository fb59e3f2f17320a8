package main

import (
	"encoding/json/v2"
	"flag"
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"writ/events"
	"writ/events/keyring"
	"writ/services/config"
	"writ/services/console"
	"writ/services/console/render"
	"writ/services/identity"
)

var updateReference = flag.Bool("update", false, "rewrite the generated parts of docs/reference.md")

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference.md"
	current, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	page := string(current)
	for name, rows := range map[string][]string{"commands": buildCommandRows(), "endpoints": buildEndpointRows(t), "limits": buildLimitRows(t)} {
		table := regexp.MustCompile(`(<!-- generated: ` + name + ` -->\n\|.*\n\|.*\n)(\|.*\n)*`).FindStringSubmatch(page)
		if table == nil {
			t.Fatalf("docs/reference.md has no generated table of %s", name)
		}
		page = strings.Replace(page, table[0], table[1]+strings.Join(rows, ""), 1)
	}
	if *updateReference {
		err = os.WriteFile(path, []byte(page), 0o600)
	} else if page != string(current) {
		t.Error("docs/reference.md is out of date: run go test ./cmd/writ -run Reference -update")
	}
	if err != nil {
		t.Fatal(err)
	}
	for name, spec := range parseConstants(t, "events") {
		typeName := fmt.Sprint(spec.Type)
		if typeName != "Reason" && typeName != "State" {
			continue
		}
		value := strings.Trim(types.ExprString(spec.Values[0]), `"`)
		if !strings.Contains(page, "`"+value+"`") {
			t.Errorf("docs/reference.md does not explain events.%s", name)
		}
		if typeName == "Reason" && !slices.Contains(events.Reasons, events.Reason(value)) {
			t.Errorf("events.Reasons does not contain %s", name)
		}
	}
}

func formatTableRow(cells ...string) string {
	for i := range cells {
		cells[i] = strings.ReplaceAll(cells[i], "|", `\|`)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

// newTestRootCommand returns a root command with every subcommand, for inspection only.
func newTestRootCommand() *cobra.Command {
	root := &cobra.Command{Use: "writ"}
	for _, newCommand := range commandFactories {
		root.AddCommand(newCommand(new(app)))
	}
	return root
}

func buildCommandRows() (rows []string) {
	root := newTestRootCommand()
	var addRows func(*cobra.Command)
	addRows = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			var flags []string
			cmd.Flags().VisitAll(func(f *pflag.Flag) {
				if !f.Hidden && !strings.Contains(cmd.Use, "--"+f.Name) {
					flags = append(flags, "`--"+f.Name+"`")
				}
			})
			if !cmd.Hidden && (!cmd.HasSubCommands() || len(flags) > 0) {
				use := parent.CommandPath() + " " + strings.ReplaceAll(cmd.Use, " [flags]", "")
				rows = append(rows, formatTableRow("`"+use+"`", cmd.Short, strings.Join(flags, " ")))
			}
			addRows(cmd)
		}
	}
	addRows(root)
	return rows
}

func buildEndpointRows(t *testing.T) (rows []string) {
	keys := keyring.New()
	verifier, err := identity.NewVerifier(identity.NewIssuer(keys), "http://127.0.0.1:7420", config.Identity{})
	if err != nil {
		t.Fatal(err)
	}
	handler, err := console.New(console.Options{Identity: verifier, Keys: keys})
	if err != nil {
		t.Fatal(err)
	}
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, verifier.URL()+"/v1/openapi.json", nil))
	var description struct {
		Paths map[string]map[string]struct {
			Summary string `json:"summary"`
		} `json:"paths"`
	}
	if err := json.UnmarshalRead(recorder.Body, &description); err != nil {
		t.Fatal(err)
	}
	for _, path := range slices.Sorted(maps.Keys(description.Paths)) {
		for _, method := range slices.Sorted(maps.Keys(description.Paths[path])) {
			rows = append(rows, formatTableRow("`"+strings.ToUpper(method)+" "+path+"`", description.Paths[path][method].Summary))
		}
	}
	return rows
}

// fixedLimits names the constant that enforces each limit, as DIRECTORY.NAME. Most are unexported,
// so their values are parsed from the source. The unit "B" means bytes.
var fixedLimits = []struct{ description, constant, unit string }{
	{"Arguments, or any JSON document", "events/canon.MaxBytes", "B"},
	{"Nesting depth of a document", "events/canon.MaxDepth", "levels"},
	{"Values in a document that a schema or rule reads", "services/decide/expr.MaxValues", ""},
	{"A number that a schema or rule reads", "services/decide/expr.MaxDigits", "characters"},
	{"The absolute value of such a number's exponent", "services/decide/expr.MaxDigits", ""},
	{"A key, tool name, run, turn or correlation ID", "services/decide/plan.MaxToolNameBytes", "B"},
	{"`_meta` and trace context", "services/ingress.MaxMetaBytes", "B"},
	{"Effects of one tool in one run, and items of `seen`", "services/decide.MaxRunEffects", ""},
	{"An item of `seen`", "services/ingress.maxSeenIDBytes", "B"},
	{"Items of `unseen`", "services/decide.MaxUnseenEffects", ""},
	{"A message on the bus", "bus.MaxPayload", "B"},
	{"An MCP request", "events/mcpwire.MaxRequestBytes", "B"},
	{"Calls that await their first response, on one node", "services/ingress.maxPendingCalls", ""},
	{"Other open requests on the bus, on one node", "services/busapi.maxOpenRequests", ""},
	{"Other open requests on the bus, of one subject", "services/busapi.maxOpenRequestsPerSubject", ""},
	{"Open MCP streams, on one node", "services/gateway.maxStreams", ""},
	{"Open MCP streams of one subject", "services/gateway.maxStreamsPerSubject", ""},
	{"Open event streams, on one node", "services/ingress/eventfeed.maxStreams", ""},
	{"Open event streams of one subject", "services/ingress/eventfeed.maxStreamsPerSubject", ""},
	{"Subscriptions of one stream", "services/gateway.maxSubscriptions", ""},
	{"A call's wait for its object or for an executor", "services/decide.queueTimeout", ""},
	{"Attempts of a call that is safe to retry", "services/decide.maxAttempts", ""},
	{"Delay between the attempts of a call that waits for its server", "services/decide.maxDeferralDelay", ""},
	{"Rounds of input in one call", "services/executor/upstream.maxInputRounds", ""},
	{"Workers of one upstream, at one executor", "services/executor/workerpool.maxSessions", ""},
	{"Jobs or results in one batch of a worker", "events/api.MaxWorkerBatchCount", ""},
	{"A worker's tool definitions, or one batch of its results", "events/api.MaxWorkerBatchBytes", "B"},
	{"Time between a worker's heartbeats", "events/api.WorkerHeartbeatTimeout", ""},
	{"An OpenAPI description", "services/executor/openapi.maxDescriptionBytes", "B"},
	{"The tool definitions of one OpenAPI upstream", "services/executor/openapi.maxListingBytes", "B"},
	{"Duration of a lease", "services/decide.MaxLeaseDuration", ""},
	{"Steps of a plan", "services/decide/plan.MaxSteps", ""},
	{"Concurrent steps of a plan", "services/decide/plan.MaxParallel", ""},
	{"A plan's deadline", "services/decide/plan.MaxDeadline", ""},
	{"All expressions of a plan", "services/decide/plan.maxExpressionBytes", "B"},
	{"A token", "services/identity.maxTokenBytes", "B"},
	{"Depth of delegation", "services/decide.MaxDelegationDepth", ""},
	{"Tools or objects of one grant or standing approval", "services/ingress.MaxListLength", ""},
	{"Standing approvals of one user", "services/decide.maxStandingApprovalsPerUser", ""},
	{"Standing approvals of one partition", "services/decide.maxStandingApprovalsPerPartition", ""},
	{"A justification, an approver's message or a note", "services/ingress.MaxCommentBytes", "B"},
	{"Lifetime of a console session", "services/console.SessionTTL", ""},
	{"Lifetime of a sign-in link", "services/console.SignInLinkTTL", ""},
	{"`wait` of an HTTP request", "services/console.maxWaitTimeout", ""},
	{"A page of operations or grants", "services/decide.MaxPageSize", ""},
	{"A page of audit records", "events/auditapi.MaxLimit", ""},
	{"A configuration, plan or policy test file", "services/config.MaxFileBytes", "B"},
	{"Keys of one indented YAML map", "services/config.MaxKeys", ""},
	{"Quotas of one configuration", "services/config.MaxQuotas", ""},
	{"An expression", "services/decide/expr.MaxSourceBytes", "B"},
	{"Evaluation of one expression", "services/decide/expr.MaxSteps", "steps"},
	{"One schema validation", "services/decide/catalog.MaxSchemaSteps", "steps"},
	{"Tools of one upstream", "services/executor/upstream.maxTools", ""},
	{"Processes of one upstream, on one executor", "services/executor/upstream.maxProcesses", ""},
	{"Sessions with one upstream, on one executor", "services/executor/upstream.maxSessions", ""},
	{"Partitions", "services/policyclient.MaxPartitions", ""},
}

// parseConstants returns the constant declarations of the package in dir, by name.
func parseConstants(t *testing.T, dir string) map[string]*ast.ValueSpec {
	specs := map[string]*ast.ValueSpec{}
	paths, _ := filepath.Glob(filepath.Join("..", "..", dir, "*.go")) // Glob fails only for a malformed pattern.
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			if group, ok := decl.(*ast.GenDecl); ok && group.Tok == token.CONST {
				for _, spec := range group.Specs {
					if value := spec.(*ast.ValueSpec); len(value.Values) == 1 {
						specs[value.Names[0].Name] = value
					}
				}
			}
		}
	}
	return specs
}

func buildLimitRows(t *testing.T) (rows []string) {
	seconds := strings.NewReplacer("time.Hour", "3600", "time.Minute", "60", "time.Second", "1")
	for _, limit := range fixedLimits {
		dir, name, _ := strings.Cut(limit.constant, ".")
		specsByName := parseConstants(t, dir)
		spec := specsByName[name]
		if spec == nil {
			t.Errorf("fixedLimits: %q refers to %s, which was renamed, moved or removed; the constants in %s are %v",
				limit.description, limit.constant, dir, slices.Sorted(maps.Keys(specsByName)))
			continue
		}
		source := types.ExprString(spec.Values[0])
		value, err := types.Eval(token.NewFileSet(), nil, token.NoPos, seconds.Replace(source))
		if err != nil {
			t.Fatalf("fixedLimits: %s = %s is not a literal expression; name the constant that it refers to (%v)", limit.constant, source, err)
		}
		number, _ := constant.Int64Val(value.Value)
		text := strings.TrimSpace(render.FormatNumber(number) + " " + limit.unit)
		switch {
		case strings.Contains(source, "time."):
			text = regexp.MustCompile(`([hm])(0m)?0s$`).ReplaceAllString((time.Duration(number) * time.Second).String(), "$1")
		case limit.unit == "B" && number%(1<<20) == 0:
			text = fmt.Sprint(number>>20, " MiB")
		case limit.unit == "B" && number%(1<<10) == 0:
			text = fmt.Sprint(number>>10, " KiB")
		}
		rows = append(rows, formatTableRow(limit.description, text))
	}
	if t.Failed() {
		t.FailNow() // With -update, an incomplete table would be written.
	}
	return rows
}
