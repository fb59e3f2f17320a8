package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	// keyIsolationDelay is how long a key must be followed by no other input to count as a single key press.
	keyIsolationDelay = 300 * time.Millisecond
	// typingTimeout is the idle period that ends a run of typed text.
	typingTimeout = time.Second
	// typedText is sent instead of a run of keys, such as a word, a paste or an escape sequence.
	typedText = 0
)

// readKeys sends each key that is pressed alone, or with Enter, and typedText for any other input.
// Ctrl-C and Ctrl-D are sent at once. It closes the channel when in ends.
func readKeys(in io.Reader) <-chan byte {
	input, keys := make(chan byte), make(chan byte)
	go func() {
		defer close(input)
		for r := bufio.NewReader(in); ; {
			key, err := r.ReadByte()
			if err != nil {
				return
			}
			input <- key
		}
	}()
	go func() {
		defer close(keys)
		var pending byte
		var timeout <-chan time.Time
		for {
			select {
			case key, isOpen := <-input:
				switch {
				case !isOpen:
					return
				case key == '\x03' || key == '\x04':
					keys <- key
				case key == '\r' || key == '\n':
				case timeout == nil:
					pending, timeout = key, time.After(keyIsolationDelay)
				default:
					pending, timeout = typedText, time.After(typingTimeout)
				}
			case <-timeout:
				keys <- pending
				timeout = nil
			}
		}
	}()
	return keys
}

// getStdinKeys starts the only reader of standard input.
var getStdinKeys = sync.OnceValue(func() <-chan byte { return readKeys(os.Stdin) })

// promptForKey prints prompt, and returns the first of acceptedKeys that is pressed alone. It returns q at the end of the input,
// after Ctrl-C or Ctrl-D, and when ctx is done. Standard input must be a terminal.
func (p *printer) promptForKey(ctx context.Context, prompt, acceptedKeys string) (byte, error) {
	p.printLine(styleYellow, "  %s", prompt)
	if err := p.Flush(); err != nil {
		return 0, err
	}
	state, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return 0, err
	}
	defer func() { _ = term.Restore(int(os.Stdin.Fd()), state) }()
	for promptedAt := time.Now(); ; {
		select {
		case <-ctx.Done():
			return 'q', nil
		case key, isOpen := <-getStdinKeys():
			if !isOpen || key == '\x03' || key == '\x04' {
				return 'q', nil
			} else if time.Since(promptedAt) >= keyIgnoreDelay && strings.IndexByte(acceptedKeys, key) >= 0 {
				return key, nil
			}
		}
	}
}
