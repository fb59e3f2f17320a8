// Command planner cancels a customer's first order through two sub-agents: one that may only list orders, and one that may only
// cancel that order. If it runs twice, or is killed and restarted, the order is still cancelled only once.
//
//	WRIT_TOKEN=$(writ token --subject alice --actor planner) go run ./simulation/examples/planner
package main

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log"
	"os"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
)

var writURL = cmp.Or(os.Getenv("WRIT_URL"), "http://127.0.0.1:7420")

func main() {
	if err := cancelFirstOrder(context.Background(), "ticket-1", "alice"); err != nil {
		log.Fatal(err)
	}
}

func cancelFirstOrder(ctx context.Context, ticketID, customerID string) error {
	planner, err := client.Connect(ctx, writURL, os.Getenv("WRIT_TOKEN"))
	if err != nil {
		return err
	}
	defer planner.Close()

	reader, err := connectSubAgent(ctx, planner, events.Delegation{Actor: "reader", Tools: []string{"list_orders"}, TTL: "10m"})
	if err != nil {
		return err
	}
	defer reader.Close()
	orderID, err := findFirstOrder(ctx, reader, customerID)
	if err != nil {
		return err
	}

	clerk, err := connectSubAgent(ctx, planner, events.Delegation{Actor: "clerk", Tools: []string{"cancel_order"}, Objects: []string{"order:" + orderID}, TTL: "1h"})
	if err != nil {
		return err
	}
	defer clerk.Close()
	// The clerk's grant covers only orderID, so writ refuses the call for order 2.
	return errors.Join(cancelOrder(ctx, clerk, ticketID, "2"), cancelOrder(ctx, clerk, ticketID, orderID))
}

// connectSubAgent connects a sub-agent whose token permits only what both terms and the parent's token permit.
func connectSubAgent(ctx context.Context, parent *client.Client, terms events.Delegation) (*client.Client, error) {
	token, err := parent.Delegate(ctx, terms)
	if err != nil {
		return nil, err
	}
	return client.Connect(ctx, writURL, token.AccessToken)
}

func findFirstOrder(ctx context.Context, reader *client.Client, customerID string) (string, error) {
	args, err := json.Marshal(map[string]string{"user_id": customerID})
	if err != nil {
		return "", err
	}
	op, err := reader.Do(ctx, api.Intent{Tool: "list_orders", Args: args})
	if err != nil {
		return "", err
	}
	var result struct {
		Content struct {
			Orders []struct {
				ID string `json:"order_id"`
			} `json:"orders"`
		} `json:"structuredContent"`
	}
	if op.State != events.Committed {
		return "", fmt.Errorf("list the orders: operation %s has state %s, expected committed: %s", op.ID, op.State, op.Detail)
	}
	if err := json.Unmarshal(op.Result, &result); err != nil {
		return "", fmt.Errorf("decode the order list of operation %s: %w", op.ID, err)
	}
	if len(result.Content.Orders) == 0 {
		return "", fmt.Errorf("the order list of customer %q is empty, expected at least one order", customerID)
	}
	return result.Content.Orders[0].ID, nil
}

func cancelOrder(ctx context.Context, clerk *client.Client, ticketID, orderID string) error {
	args, err := json.Marshal(map[string]string{"order_id": orderID})
	if err != nil {
		return err
	}
	// The key is derived from the task, so a second run uses the same key.
	intent := api.Intent{Tool: "cancel_order", Args: args, Key: ticketID + "/cancel/" + orderID, Correlation: ticketID}
	op, err := clerk.Call(ctx, intent)
	if err == nil && op.State == events.AwaitingApproval {
		fmt.Println("awaiting approval:", op.ID)
		op, err = clerk.Wait(ctx, op.ID)
	}
	if err == nil {
		fmt.Println("order", orderID+":", op.State, op.Reason)
	}
	return err
}
