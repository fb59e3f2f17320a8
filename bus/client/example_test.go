package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
)

// The examples require a running writ, so they are compiled but not run.

func ExampleClient_Do() {
	ctx := context.Background()
	c, err := client.Connect(ctx, "http://127.0.0.1:7420", os.Getenv("WRIT_TOKEN"))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	// Derive the key from the caller's own unit of work, so that running this code again cannot refund twice.
	op, err := c.Do(ctx, api.Intent{Tool: "refund", Args: []byte(`{"order":"17"}`), Key: "ticket-7/refund"})
	refusal, isRefused := errors.AsType[*events.Refusal](err)
	switch {
	case isRefused:
		fmt.Println("no operation was created:", refusal.Code)
	case err != nil:
		fmt.Println("an operation may exist; send the same intent again:", err)
	case op.State == events.Committed:
		fmt.Println("result:", op.Result)
	default:
		fmt.Println(op.State, op.Reason, op.Next)
	}
}

func ExampleClient_Follow() {
	ctx := context.Background()
	c, err := client.Connect(ctx, "http://127.0.0.1:7420", os.Getenv("WRIT_TOKEN"))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	submitted, err := c.Submit(ctx, api.Intent{Tool: "refund", Args: []byte(`{"order":"17"}`), Key: "ticket-7/refund"})
	if err != nil {
		log.Print(err)
		return
	}
	for op, err := range c.Follow(ctx, submitted.ID) {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(op.State)
	}
}

func ExampleClient_Delegate() {
	ctx := context.Background()
	c, err := client.Connect(ctx, "http://127.0.0.1:7420", os.Getenv("WRIT_TOKEN"))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	// A sub-agent that connects with token.AccessToken can make five calls of get_order, for ten minutes.
	token, err := c.Delegate(ctx, events.Delegation{Actor: "researcher", Tools: []string{"get_order"}, MaxCalls: new(int64(5)), TTL: "10m"})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("grant", token.Grant, "expires at", token.Expires)
}
