package main

import (
	"bufio"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"writ/events"
	"writ/events/canon"
	"writ/services/console/render"
)

// Text styles, as ANSI SGR parameters.
const (
	stylePlain  = ""
	styleBold   = "1"
	styleFaint  = "2"
	styleRed    = "31"
	styleGreen  = "32"
	styleYellow = "33"
)

// labelWidth is the width of a card's label column.
const labelWidth = 12

// printer writes text for a user or, with --json, JSON for a program. It escapes control and invisible characters in all text, so
// that untrusted data cannot move the cursor or hide. Write errors are returned by Flush.
type printer struct {
	*bufio.Writer
	asJSON, useColor bool
	now              events.Time
}

func newPrinter(w io.Writer, asJSON bool) *printer {
	file, isFile := w.(*os.File)
	useColor := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return &printer{Writer: bufio.NewWriter(w), asJSON: asJSON, useColor: useColor, now: events.Now()}
}

// printText writes text in style, without a newline.
func (p *printer) printText(style, text string) {
	if text = canon.EscapeInvisible(text); p.useColor && style != stylePlain {
		text = "\x1b[" + style + "m" + text + "\x1b[0m"
	}
	_, _ = p.WriteString(text)
}

// printLine writes formatted text in style, followed by a newline.
func (p *printer) printLine(style, format string, args ...any) {
	p.printText(style, fmt.Sprintf(format, args...))
	_ = p.WriteByte('\n')
}

// printResult prints value as one line of JSON with --json, and otherwise calls printAsText.
func printResult[T any](p *printer, value T, printAsText func()) error {
	if !p.asJSON {
		printAsText()
		return nil
	}
	text, err := json.Marshal(value, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err == nil {
		p.printLine(stylePlain, "%s", text)
	}
	return err
}

// printHint prints a faint line, except with --json.
func (p *printer) printHint(format string, args ...any) {
	if !p.asJSON {
		p.printLine(styleFaint, format, args...)
	}
}

func (p *printer) printLabel(label string) {
	p.printText(styleFaint, fmt.Sprintf("  %-*s", labelWidth, label))
}

// printRow prints one labelled line of a card, or nothing if text is empty.
func (p *printer) printRow(label, style, text string) {
	if text != "" {
		p.printLabel(label)
		p.printLine(style, "%s", text)
	}
}

// printDocument prints a JSON document as card rows, and reports whether limits truncated it.
func (p *printer) printDocument(label string, raw []byte, limits render.DisplayLimits) bool {
	document := render.FlattenJSON(raw, limits)
	if len(raw) > 0 && len(document.Fields) == 0 {
		p.printRow(label, styleFaint, "none")
	}
	for _, field := range document.Fields {
		p.printLabel(label)
		if label = ""; field.Path != "" {
			p.printText(stylePlain, field.Path+": ")
		}
		p.printLine(styleBold, "%s", field.Value)
		for _, line := range field.Lines {
			p.printLabel("")
			p.printText(styleFaint, "  │ ")
			p.printLine(stylePlain, "%s", line)
		}
		if field.OmittedBytes > 0 {
			p.printRow("", styleYellow, "  … "+render.FormatCount(field.OmittedBytes, "more byte")+" not shown")
		}
	}
	if document.OmittedFieldCount > 0 {
		p.printRow("", styleYellow, "… "+render.FormatCount(document.OmittedFieldCount, "more field")+" not shown")
	}
	return document.IsTruncated()
}

func (p *printer) printChanges(label string, changes []render.Change) {
	for _, change := range changes {
		p.printRow(label, stylePlain, change.Path)
		label = ""
		for _, diffLine := range change.Lines {
			p.printRow("", map[string]string{"-": styleRed, "+": styleGreen, "…": styleYellow}[diffLine.Sign], "  "+diffLine.Sign+" "+diffLine.Text)
		}
	}
}

// printTable prints rows in aligned columns. The first row is the heading.
func (p *printer) printTable(rows [][]string) {
	widths := make([]int, len(rows[0]))
	measureWidth := func(cell string) int { return utf8.RuneCountInString(canon.EscapeInvisible(cell)) }
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], measureWidth(cell))
		}
	}
	style := styleFaint
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			line.WriteString(cell + strings.Repeat(" ", widths[i]-measureWidth(cell)+2))
		}
		p.printLine(style, "%s", strings.TrimRight(line.String(), " "))
		style = stylePlain
	}
}

// formatTime returns t both relative to now and as a timestamp.
func (p *printer) formatTime(t events.Time) string {
	return render.FormatRelativeTime(t, p.now) + ", " + t.String()
}
