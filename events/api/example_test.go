package api_test

import (
	"encoding/json/v2"
	"fmt"
	"log"

	"writ/events/api"
)

func ExampleIntent() {
	intent := api.Intent{Tool: "refund", Args: []byte(`{"order":"17"}`), Key: "refund-17"}
	body, err := json.Marshal(intent)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(body))
	// Output: {"tool":"refund","args":{"order":"17"},"key":"refund-17"}
}

// The second step computes an argument from the result of the first. If it fails, writ compensates the first.
func ExamplePlan() {
	plan := api.Plan{Compensate: true, Steps: []api.Step{
		{Name: "reserve", Tool: "reserve_stock"},
		{Name: "ship", Tool: "ship_order", Computed: map[string]string{"reservation": "steps.reserve.id"}},
	}}
	body, err := json.Marshal(api.Intent{Plan: &plan, Key: "order-17"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(body))
	// Output: {"plan":{"steps":[{"name":"reserve","tool":"reserve_stock"},{"name":"ship","tool":"ship_order","computed":{"reservation":"steps.reserve.id"}}],"compensate":true},"key":"order-17"}
}

func ExampleOperation() {
	var op api.Operation
	if err := json.Unmarshal([]byte(`{"id":"op1","tool":"refund","state":"not_started","reason":"policy_denied"}`), &op); err != nil {
		log.Fatal(err)
	}
	fmt.Println(op.State.IsRunning(), op.State.HasTakenEffect(), op.Reason)
	// Output: false false policy_denied
}

// A NATS client without package client builds its request subjects from its token.
func ExampleCallerID() {
	fmt.Println(api.RequestSubjectPrefix + api.CallerID("abc") + "." + api.VerbCall)
	// Output: writ.v1.ba7816bf8f01cfea414140de5dae2223.call
}
