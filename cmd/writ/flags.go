package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"writ/events"
)

// durationValue is a pflag.Value for a time.Duration that also accepts days, such as 7d.
type durationValue time.Duration

func addDurationFlag(flags *pflag.FlagSet, name string, defaultValue time.Duration, usage string) *time.Duration {
	flags.Var((*durationValue)(&defaultValue), name, usage)
	return &defaultValue
}

func (d *durationValue) Type() string { return "duration" }

func (d *durationValue) String() string {
	if *d == 0 {
		return "0" // pflag omits this default from the help.
	}
	return time.Duration(*d).String()
}

func (d *durationValue) Set(text string) error {
	parsed, err := events.ParseDuration(text)
	*d = durationValue(parsed)
	return err
}

// timeValue is a pflag.Value that accepts a timestamp, a date, a duration before now, or the local start of today or yesterday.
type timeValue struct{ target *events.Time }

func (v timeValue) String() string {
	if *v.target == 0 {
		return ""
	}
	return v.target.String()
}

func (v timeValue) Type() string { return "time" }

func (v timeValue) Set(text string) error {
	if dayCount, isDay := map[string]int{"today": 0, "yesterday": 1}[text]; isDay {
		year, month, day := time.Now().Date()
		*v.target = events.FromTime(time.Date(year, month, day-dayCount, 0, 0, 0, 0, time.Local))
		return nil
	}
	if ago, err := events.ParseDuration(text); err == nil {
		*v.target = events.Now().Add(-ago)
		return nil
	}
	for _, layout := range []string{time.RFC3339Nano, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			*v.target = max(events.FromTime(t), 1) // Zero would mean no limit.
			return nil
		}
	}
	return fmt.Errorf("expected a timestamp such as %s, a date, today, yesterday, or a duration before now such as 90m", events.Now())
}

// rejectEmptyValues returns a usage error for an empty argument or flag, so that an unset shell variable is never taken to mean
// "no limit" or "all".
func rejectEmptyValues(cmd *cobra.Command, args []string) (err error) {
	if slices.Contains(args, "") {
		return newUsageError("an argument is an empty string: check that your shell variables are set")
	}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if text := f.Value.String(); (text == "" || text == "[]") && cmd.InheritedFlags().Lookup(f.Name) == nil {
			err = newUsageError("--%s is empty: give it a value, or omit the flag", f.Name)
		}
	})
	return err
}

// trimListFlag trims each item of a comma-separated flag, so that a space may follow each comma.
func trimListFlag(f *pflag.Flag) {
	if list, ok := f.Value.(pflag.SliceValue); ok && f.Value.Type() == "stringSlice" {
		items := list.GetSlice()
		for i := range items {
			items[i] = strings.TrimSpace(items[i])
		}
		_ = list.Replace(items) // Replace cannot fail for strings.
	}
}
