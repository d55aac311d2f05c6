package main

import (
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// exampleWord is one word of a shell's command line, with or without single quotes.
var exampleWord = regexp.MustCompile(`'[^']*'|[^ ']+`)

// exampleArgs returns the arguments that a line of an example gives to keytamer, and whether it runs that.
func exampleArgs(line string) (args []string, ok bool) {
	_, line, ok = strings.Cut(line, "keytamer ")
	for _, word := range exampleWord.FindAllString(line, -1) {
		if slices.Contains([]string{"#", ">", "|"}, word) {
			break
		}
		args = append(args, strings.Trim(word, "'"))
	}
	return args, ok
}

// Each example goes through all that a command checks before its work begins.
func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("fleet.yaml", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	walk(newRootCommand(newApp(io.Discard)), func(cmd *cobra.Command) {
		shown := false
		for line := range strings.Lines(cmd.Example) {
			args, ok := exampleArgs(strings.TrimSpace(line))
			root := newRootCommand(newApp(io.Discard))
			walk(root, func(cmd *cobra.Command) { cmd.Run, cmd.RunE = func(*cobra.Command, []string) {}, nil })
			root.SetArgs(args)
			root.SetOut(io.Discard)
			ran, err := root.ExecuteC()
			if !ok || err != nil {
				t.Errorf("%s: the example %q fails: %v", cmd.CommandPath(), line, err)
			}
			shown = shown || strings.HasPrefix(ran.CommandPath()+" ", cmd.CommandPath()+" ")
		}
		if !shown {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
	})
}

func TestFlagsOfOneNameAgree(t *testing.T) {
	// What a sample is measured in, what is kept and whose id is meant depend on the command.
	differing := []string{"sample", "keep", "id"}
	kinds := map[string]map[string]string{}
	walk(newRootCommand(newApp(io.Discard)), func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			kind, _ := pflag.UnquoteUsage(flag)
			if _, ok := flag.Value.(choice); ok {
				kind = "a choice"
			}
			if kinds[flag.Name] == nil {
				kinds[flag.Name] = map[string]string{}
			}
			kinds[flag.Name][kind] = cmd.CommandPath()
			if slices.Contains([]string{"int", "float64"}, flag.Value.Type()) {
				t.Errorf("%s --%s would not read 5,000 as the other flags do; use countFlag", cmd.CommandPath(), flag.Name)
			}
		})
	})
	for name, byKind := range kinds {
		if len(byKind) > 1 != slices.Contains(differing, name) {
			t.Errorf("--%s takes %q in %q", name, slices.Collect(maps.Keys(byKind)), slices.Collect(maps.Values(byKind)))
		}
	}
}
