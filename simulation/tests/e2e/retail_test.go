package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/retail"
)

// retailFixture is the retail shop behind a writ server that uses docs/examples/retail.yaml.
type retailFixture struct {
	*harness.Writ
	t               *testing.T
	ctx             context.Context
	shop            *retail.Shop
	tasksByCustomer map[string][]retail.Task
}

// startRetailFixture starts the fixture. edits are pairs of old and new text to replace in the example configuration.
func startRetailFixture(t *testing.T, faults func(tool string, writes bool) fault.Fault, edits ...string) *retailFixture {
	t.Helper()
	dir := testutil.RequireDataPath(t, "retail")
	shop, errShop := retail.Load(dir)
	tasks, errTasks := retail.LoadTasks(dir)
	example, errExample := os.ReadFile(testutil.ResolvePath("docs", "examples", "retail.yaml"))
	if errShop != nil || errTasks != nil || errExample != nil || len(tasks) != 114 {
		t.Fatal(len(tasks), errShop, errTasks, errExample)
	}
	shop.SelectFault = faults
	server := fault.NewServer(shop.NewServer())
	server.Start()
	t.Cleanup(server.Close)
	w := harness.New(t, strings.NewReplacer(edits...).Replace(string(example)))
	w.Env = []string{"SHOP_URL=" + server.URL}
	w.Start()
	r := &retailFixture{Writ: w, t: t, ctx: t.Context(), shop: shop, tasksByCustomer: map[string][]retail.Task{}}
	for _, task := range tasks {
		r.tasksByCustomer[task.UserID] = append(r.tasksByCustomer[task.UserID], task)
	}
	return r
}

// retailAgent is the sub-agent to which a customer's planner delegates one task.
type retailAgent struct {
	token string
	bus   *client.Client
}

// retailCaller makes a call on one protocol, and returns when it has ended or awaits approval.
type retailCaller func(r *retailFixture, agent retailAgent, call retail.Call, key string) (*api.Operation, error)

var retailCallers = map[string]retailCaller{
	"bus": func(r *retailFixture, agent retailAgent, call retail.Call, key string) (*api.Operation, error) {
		return agent.bus.Call(r.ctx, api.Intent{Tool: call.Tool, Args: call.Args, Key: key})
	},
	"MCP": func(r *retailFixture, agent retailAgent, call retail.Call, key string) (*api.Operation, error) {
		a, err := r.TryCallTool(agent.token, call.Tool, string(call.Args), fmt.Sprintf(`"writ/key":%q`, key))
		for err == nil && a.State.IsRunning() && a.State != events.AwaitingApproval {
			a, err = r.TryCallTool(agent.token, "writ_wait", fmt.Sprintf(`{"operation":%q}`, a.ID))
		}
		return &api.Operation{ID: a.ID, State: a.State, Reason: a.Reason, Detail: a.Text, Result: a.Result}, err
	},
}

const (
	retailSettings  = "upstreams:"
	retailQuickHold = "approvals: {hold: 1ms}\nupstreams:"
)

// runAllTasks runs the customers concurrently, and each customer's tasks in sequence. It resets the customer's records after each
// task.
func (r *retailFixture) runAllTasks(perform func(agent retailAgent, userToken string, call retail.Call, key string) error) {
	r.t.Helper()
	var customers errgroup.Group
	customers.SetLimit(16)
	for user, tasks := range r.tasksByCustomer {
		token, userToken := r.MintAgentToken(user, "planner", "--scope", "shop:write"), r.MintUserToken(user)
		planner := r.ConnectBus(token)
		customers.Go(func() error {
			for _, task := range tasks {
				if err := r.runTask(planner, task, func(agent retailAgent, call retail.Call, key string) error {
					return perform(agent, userToken, call, key)
				}); err != nil {
					r.t.Errorf("task %s: %v", task.ID, err)
				}
				if got, want := r.shop.ResetUser(user).String(), task.ChangedRecords.String(); got != want {
					r.t.Errorf("task %s changed\n%s\nwant\n%s", task.ID, got, want)
				}
			}
			return nil
		})
	}
	_ = customers.Wait() // Each goroutine reports its own failures.
	r.assertShopUnchanged()
}

func (r *retailFixture) runTask(planner *client.Client, task retail.Task, perform func(retailAgent, retail.Call, string) error) error {
	tools := map[string]bool{"calculate": true} // A grant needs at least one tool, and two tasks have no calls.
	for _, call := range task.Calls {
		tools[call.Tool] = true
	}
	token, err := planner.Delegate(r.ctx, events.Delegation{Actor: "executor", Tools: slices.Collect(maps.Keys(tools)), Purpose: "task " + task.ID, TTL: "1h"})
	if err != nil {
		return err
	}
	executor, err := client.Connect(r.ctx, r.URL, token.AccessToken)
	if err != nil {
		return err
	}
	defer executor.Close()
	for i, call := range task.Calls {
		if err := perform(retailAgent{token.AccessToken, executor}, call, fmt.Sprint(task.ID, "/", i)); err != nil {
			return fmt.Errorf("%s %s: %w", call.Tool, call.Args, err)
		}
	}
	return nil
}

func (r *retailFixture) assertShopUnchanged() {
	r.t.Helper()
	if changed := r.shop.ResetUser(""); len(changed.Orders)+len(changed.Users) > 0 {
		r.t.Errorf("the shop has changed: %s", changed)
	}
}

// callAndApprove makes a call. If it awaits approval, it approves it with userToken, and repeats the call to get the outcome.
func (r *retailFixture) callAndApprove(protocol retailCaller, agent retailAgent, userToken string, call retail.Call, key string) (*api.Operation, error) {
	op, err := protocol(r, agent, call, key)
	switch {
	case err != nil:
		return nil, err
	case op.State != events.AwaitingApproval && op.State != events.NotStarted && r.shop.IsWrite(call.Tool):
		return nil, fmt.Errorf("write tool %s ran without approval: got state %s, expected awaiting_approval or not_started: %+v", call.Tool, op.State, op)
	case op.State != events.AwaitingApproval:
		return op, nil
	}
	if response, err := r.TrySendHTTP(userToken, http.MethodPost, "/v1/operations/"+op.ID+"/approve", ""); err != nil || response.Status != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("approve operation %s: got response %s, expected status 200", op.ID, response), err)
	}
	return protocol(r, agent, call, key)
}

func TestRetailTasksReachTheirEndStates(t *testing.T) {
	t.Parallel()
	r := startRetailFixture(t, nil, retailSettings, retailQuickHold)
	for name, protocol := range retailCallers {
		before := r.shop.WriteCount()
		r.runAllTasks(func(agent retailAgent, userToken string, call retail.Call, key string) error {
			op, err := r.callAndApprove(protocol, agent, userToken, call, name+key)
			if err == nil && (op.State == events.Committed) != (call.ExpectedOutcome == "ok") {
				return fmt.Errorf("call over %s: got operation %+v, expected outcome %s", name, op, call.ExpectedOutcome)
			}
			return err
		})
		// Of the 176 writes, one is for an order in the wrong state, and writ refuses it before the shop can.
		if n := r.shop.WriteCount() - before; n != 175 {
			t.Errorf("over %s the shop got %d writes", name, n)
		}
	}
}

func TestRetailTasksSurviveFaults(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	random, calls, faultCount := rand.New(rand.NewPCG(1, 5)), 0, 0
	r := startRetailFixture(t, func(_ string, writes bool) fault.Fault {
		mu.Lock()
		defer mu.Unlock()
		if calls++; random.IntN(5) > 0 {
			return ""
		}
		faultCount++
		faults := []fault.Fault{fault.DisconnectBefore, fault.DisconnectAfter, fault.InternalBefore, fault.InternalAfter}
		if writes { // This fault is only for writes, because a failed lookup is treated as a nonexistent order.
			faults = append(faults, fault.FailBefore)
		}
		return faults[random.IntN(len(faults))]
	}, "&grace 2m", "&grace 200ms")
	r.runAllTasks(func(agent retailAgent, userToken string, call retail.Call, key string) error {
		// The agent retries only if the operation did not take effect.
		for try := range 40 {
			op, err := r.callAndApprove(retailCallers["bus"], agent, userToken, call, fmt.Sprint(key, "/", try))
			if err == nil && op.State == events.OutcomeUnknown {
				ctx, cancel := context.WithTimeout(r.ctx, testutil.WaitTimeout)
				op, err = agent.bus.WaitSettled(ctx, op.ID)
				cancel()
			}
			if err != nil || op.State.HasTakenEffect() || call.ExpectedOutcome == "error" {
				return err
			}
		}
		return fmt.Errorf("the call of %s with key prefix %q did not commit in 40 attempts", call.Tool, key)
	})
	if t.Logf("%d of %d calls had a fault", faultCount, calls); faultCount*6 < calls {
		t.Error("too few faults")
	}
	// The write count detects a duplicate write that left the records unchanged.
	if n := r.shop.WriteCount(); n < 174 || n > 175 {
		t.Errorf("the shop got %d writes", n)
	}
}

func TestRetailRefusesOtherCustomersAndTenants(t *testing.T) {
	t.Parallel()
	r := startRetailFixture(t, nil, retailSettings, "limits: {refusals_per_second: 5000}\n"+retailSettings)
	connectAgent := func(subject string, flags ...string) retailAgent {
		token := r.MintAgentToken(subject, "executor", append(flags, "--scope", "shop:write")...)
		return retailAgent{token, r.ConnectBus(token)}
	}
	const customerWithoutTasks = "noah_brown_6181"
	otherCustomer := connectAgent(customerWithoutTasks)
	missing := newStateAssertion(t, "not_started object_not_authorized")(otherCustomer.bus.Call(r.ctx, newIntent("get_order_details", `{"order_id":"#W0"}`, "")))
	var attempts errgroup.Group
	attempts.SetLimit(16)
	ownedCallCount := 0
	for user, tasks := range r.tasksByCustomer {
		otherTenant := connectAgent(user, "--tenant", "acme")
		for _, task := range tasks {
			for i, call := range task.Calls {
				want := events.ObjectNotAuthorized
				if strings.HasPrefix(call.Tool, "find_user") {
					want = events.ResultWithheld
				} else if !strings.Contains(string(call.Args), `"order_id"`) && !strings.Contains(string(call.Args), `"user_id"`) {
					continue
				}
				ownedCallCount++
				for name, protocol := range retailCallers {
					for agent, want := range map[retailAgent]events.Reason{otherCustomer: want, otherTenant: events.UnknownTool} {
						attempts.Go(func() error {
							op, err := protocol(r, agent, call, fmt.Sprint(name, task.ID, "/", i))
							if err != nil || op.Reason != want && (name != "MCP" || want != events.UnknownTool || op.Result != nil) || op.State == events.Committed {
								return errors.Join(fmt.Errorf("%s %s over %s: got %+v, expected an uncommitted operation with reason %s (or no result, for an unknown tool over MCP)", call.Tool, call.Args, name, op, want), err)
							}
							reported := op.Detail + string(op.Result) + string(op.Object)
							if op.Version != nil || strings.Contains(reported, user) || strings.Contains(reported, "address1") || want == events.ObjectNotAuthorized && !strings.Contains(reported, missing.Detail) {
								return fmt.Errorf("%s %s over %s: got %+v, expected no version, no user ID %q, no address1 and, for object_not_authorized, the detail %q", call.Tool, call.Args, name, op, user, missing.Detail)
							}
							return nil
						})
					}
				}
			}
		}
	}
	if err := attempts.Wait(); err != nil || ownedCallCount != 476 || r.shop.WriteCount() != 0 {
		t.Fatalf("%d calls, %d writes: %v", ownedCallCount, r.shop.WriteCount(), err)
	}
	r.assertShopUnchanged()
}

func TestRetailAgentsRaceToCancelOneOrder(t *testing.T) {
	t.Parallel()
	r := startRetailFixture(t, nil, retailSettings, allowAllRules+"\n"+retailSettings)
	var user string
	var cancel retail.Call
	for _, user = range slices.Sorted(maps.Keys(r.tasksByCustomer)) {
		calls := r.tasksByCustomer[user][0].Calls
		if i := slices.IndexFunc(calls, func(c retail.Call) bool { return c.Tool == "cancel_pending_order" }); i >= 0 {
			cancel = calls[i]
			break
		}
	}
	planner, start := r.ConnectBus(r.MintAgentToken(user, "planner", "--scope", "shop:write")), make(chan struct{})
	responses := make([]*api.Operation, 32)
	var race errgroup.Group
	for i := range responses {
		token, err := planner.Delegate(r.ctx, events.Delegation{Actor: fmt.Sprint("agent", i)})
		if err != nil {
			t.Fatal(err)
		}
		agent := retailAgent{token.AccessToken, r.ConnectBus(token.AccessToken)}
		race.Go(func() (err error) {
			<-start
			responses[i], err = retailCallers[[]string{"bus", "MCP"}[i%2]](r, agent, cancel, fmt.Sprint(i))
			return err
		})
	}
	close(start)
	if err := race.Wait(); err != nil {
		t.Fatal(err)
	}
	reported := map[string]int{}
	for _, op := range responses {
		reported[formatState(op.State, op.Reason)]++
		assertContains(t, string(op.Result)+string(op.Object), "cancelled")
	}
	if reported["committed"] != 1 || reported["not_started invalid_state"] != 31 || r.shop.WriteCount() != 1 {
		t.Fatalf("the agents were told %v, and the shop got %d writes", reported, r.shop.WriteCount())
	}
}
