package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// progressBar is drawn on standard error if that is a terminal. It appears only after 300 ms, so a fast command never shows it.
type progressBar struct {
	label      string
	isTerminal bool
	nextDrawAt time.Time
	isVisible  bool
}

const barWidth = 30

func newProgressBar(label string) *progressBar {
	return &progressBar{label: label, isTerminal: term.IsTerminal(int(os.Stderr.Fd())), nextDrawAt: time.Now().Add(300 * time.Millisecond)}
}

func (p *progressBar) drawProgress(done, total uint64) {
	if !p.isTerminal || done > total || total == 0 || time.Now().Before(p.nextDrawAt) {
		return
	}
	p.nextDrawAt, p.isVisible = time.Now().Add(100*time.Millisecond), true
	fraction := float64(done) / float64(total)
	fmt.Fprintf(os.Stderr, "\r%s [%-*s] %3.0f%%", p.label, barWidth, strings.Repeat("=", int(fraction*barWidth)), 100*fraction)
}

func (p *progressBar) clearLine() {
	if p.isVisible {
		fmt.Fprintf(os.Stderr, "\r%*s\r", len(p.label)+barWidth+8, "")
		p.isVisible = false
	}
}
