package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // zones must work in a container without the zone files

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keytamer-dev/keytamer/internal/config"
)

var zeroForm = regexp.MustCompile(`^0(ms|[smhd])?$`)

// number is a flag for a count, a size or a length of time. It is written as in the
// configuration, and may be 0 unless its bounds say otherwise.
type number[N ~int | ~int64 | ~float64] struct {
	value *N
	kind  string
	parse func(string) (N, error)
	show  func(N) string

	least, most N // a most of 0 is no bound
	wayOut      string
}

func (n *number[N]) Type() string { return n.kind }

func (n *number[N]) String() string {
	if *n.value == 0 {
		return "0" // which help leaves out
	}
	return n.show(*n.value)
}

func (n *number[N]) Set(text string) error {
	value, err := n.parse(text)
	if zeroForm.MatchString(text) { // the configuration has no use for it
		value, err = 0, nil
	}
	switch {
	case err != nil:
		return err
	case math.IsNaN(float64(value)):
		return errors.New("it must be a number")
	case n.most != 0 && (value < n.least || value > n.most):
		return errors.New(strings.TrimSuffix(fmt.Sprintf("it must be from %s to %s; %s", n.show(n.least), n.show(n.most), n.wayOut), "; "))
	case value < n.least:
		return fmt.Errorf("it must be at least %s", n.show(n.least))
	}
	*n.value = value
	return nil
}

func (n *number[N]) atLeast(least N) { n.least = least }

// within bounds the flag. WayOut, which may be empty, is for whoever wants more.
func (n *number[N]) within(least, most N, wayOut string) {
	n.least, n.most, n.wayOut = least, most, wayOut
}

// unitFlag adds a number that is read as Unit is. Its default is what value holds.
func unitFlag[Unit ~int64, P interface {
	*Unit
	UnmarshalText([]byte) error
}, N ~int | ~int64 | ~float64](cmd *cobra.Command, value *N, kind, name, usage string, show func(Unit) string) *number[N] {
	n := &number[N]{value: value, kind: kind,
		show: func(value N) string { return show(Unit(value)) },
		parse: func(text string) (N, error) {
			var unit Unit
			err := P(&unit).UnmarshalText([]byte(text))
			return N(unit), err
		}}
	cmd.Flags().Var(n, name, usage)
	return n
}

func countFlag[N ~int | ~int64 | ~float64](cmd *cobra.Command, value *N, name, usage string) *number[N] {
	return unitFlag(cmd, value, "N", name, usage, func(n config.Count) string { return strconv.FormatInt(int64(n), 10) })
}

func sizeFlag(cmd *cobra.Command, value *config.Size, name, usage string) *number[config.Size] {
	return unitFlag(cmd, value, "size", name, usage, config.Size.String)
}

func durationFlag(cmd *cobra.Command, value *time.Duration, name, usage string) *number[time.Duration] {
	return unitFlag(cmd, value, "duration", name, usage, config.Duration.String)
}

// fractionFlag adds a number that need not be whole, and may end in suffix.
func fractionFlag(cmd *cobra.Command, value *float64, suffix, name, usage string) *number[float64] {
	n := &number[float64]{value: value, kind: "number",
		show: func(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) },
		parse: func(text string) (float64, error) {
			value, err := strconv.ParseFloat(strings.TrimSuffix(text, suffix), 64)
			if err != nil {
				return 0, errors.New("write a number like 2 or 1.5")
			}
			return value, nil
		}}
	cmd.Flags().Var(n, name, usage)
	return n
}

// placeFlag adds a flag that names a file or a store. It may not be empty, as
// a shell variable that is not set would then lead to the default place.
func placeFlag(flags *pflag.FlagSet, value *string, name, usage string) {
	flags.Func(name, usage, func(text string) error {
		*value = text
		if text == "" {
			return errors.New("it is empty")
		}
		return nil
	})
}

func zoneFlag(cmd *cobra.Command, zone **time.Location, usage string) {
	cmd.Flags().Func("zone", usage, func(text string) (err error) {
		if *zone, err = time.LoadLocation(text); err != nil || text == "" {
			return errors.New("it is not a zone's name, such as UTC or Asia/Shanghai")
		}
		return nil
	})
}

// choice is a flag that takes one of a few words.
type choice struct {
	value   *string
	allowed []string
}

func (c choice) String() string { return *c.value }
func (c choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c choice) Set(text string) error {
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("choose one of %s", strings.Join(c.allowed, ", "))
	}
	*c.value = text
	return nil
}

// choiceFlag adds a flag that takes one of allowed. Its default is what value holds.
func choiceFlag(cmd *cobra.Command, value *string, name, usage string, allowed ...string) {
	cmd.Flags().Var(choice{value, allowed}, name, usage)
}

// formatFlag adds --format, with "table" as the default and others as the alternatives.
func formatFlag(cmd *cobra.Command, value *string, others ...string) {
	*value = "table"
	choiceFlag(cmd, value, "format", "output format", append([]string{"table"}, others...)...)
}
