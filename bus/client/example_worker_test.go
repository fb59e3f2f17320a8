package client_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"writ/bus/client"
	"writ/events/api"
)

type RefundInput struct {
	Order string `json:"order" jsonschema:"the order's ID"`
	Cents int    `json:"cents"`
}

type Receipt struct {
	ID string `json:"id"`
}

func refundOrder(_ context.Context, job *api.WorkerJob, input RefundInput) (Receipt, error) {
	log.Printf("refund %d cents of order %s for %s", input.Cents, input.Order, job.Caller.Subject)
	return Receipt{ID: job.Operation}, nil
}

func ExampleClient_Serve() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	c, err := client.Connect(ctx, "http://127.0.0.1:7420", os.Getenv("WRIT_TOKEN"))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	if err := c.Serve(ctx, "app", client.NewTool("refund", "Refund part of an order.", refundOrder)); err != nil {
		log.Print(err)
	}
}

func ExampleWithRootCAs() {
	c, err := client.Connect(context.Background(), "https://writ.example", os.Getenv("WRIT_TOKEN"), client.WithRootCAs("ca.pem"))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
}
