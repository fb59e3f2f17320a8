package main

import (
	"bytes"
	"context"
	"strconv"
	"sync"
)

// The tool that every system calls.
const (
	toolName   = "refund"
	toolSchema = `{"type":"object","additionalProperties":false,"required":["n","reference","amount","currency","account"],"properties":{
		"n":{"type":"integer"},"reference":{"type":"string"},"amount":{"type":"number","exclusiveMinimum":0},
		"currency":{"enum":["EUR","USD"]},"account":{"type":"string"},"note":{"type":"string","maxLength":500}}}`
	toolResultText = "refunded"
)

// effectCounts counts the distinct effects that ran, and their repeated executions.
type effectCounts struct{ DistinctCount, DuplicateCount int64 }

// effectCounter implements the effect, which only records that it ran.
type effectCounter struct {
	mu         sync.Mutex
	seenBitmap []uint64
	counts     effectCounts
}

func (c *effectCounter) recordEffect(args []byte) {
	_, rest, _ := bytes.Cut(args, []byte(`"n":`))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	n, _ := strconv.ParseUint(string(digits), 10, 32) // An invalid number parses as 0, which makes the counts fail verification.
	c.mu.Lock()
	defer c.mu.Unlock()
	for uint64(len(c.seenBitmap)) <= n/64 {
		c.seenBitmap = append(c.seenBitmap, 0)
	}
	if bit := uint64(1) << (n % 64); c.seenBitmap[n/64]&bit == 0 {
		c.seenBitmap[n/64] |= bit
		c.counts.DistinctCount++
	} else {
		c.counts.DuplicateCount++
	}
}

func (c *effectCounter) readCounts(context.Context) (effectCounts, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts, nil
}
