package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/show/table"
	"github.com/keytamer-dev/keytamer/internal/watch/patrol"
)

func newConfigCommand(app *app) *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "config",
		Short:   "Check a configuration file, and see what its rules do",
		Example: "  keytamer config check",
	}, withoutConfig(&cobra.Command{
		Use:   "check [FILE]",
		Short: "Check a configuration file, and list its rules",
		Long: `Check a configuration file as the hook, the proxy and the service would, and list its rules in
the order in which they are tried. It reads the files that the settings name, and connects to nothing.

The exit code is 2 if the file is faulty. Run it before a deployment, or a SIGHUP to the proxy.`,
		Example: `  keytamer config check
  keytamer config check fleet.yaml`,
		Args: acceptArgs("name one file, here or with --config", func(n int) bool { return n == 0 || n == 1 && app.configFile == "" }),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 1 {
				app.configPath = args[0]
			}
			return app.checkConfig()
		},
	}))
}

func (a *app) checkConfig() error {
	if err := a.loadConfig(); err != nil {
		return err
	} else if a.configPath == "" {
		return usageErrorf("there is no %s here; name the file", defaultConfigFile)
	}
	targets, err := a.patrolTargets(a.targets())
	if err != nil {
		return err
	}
	if _, err := patrol.New(patrol.Options{Config: a.config, Targets: targets}); err != nil {
		return usageErrorf("%s: %w", a.configPath, err)
	}
	if a.config.Serve.TokenFile != "" {
		if _, err := config.ReadSecret(a.config.Serve.TokenFile); err != nil {
			return usageErrorf("%s: serve.token_file: %w", a.configPath, err)
		}
	}
	if len(a.config.Rules) > 0 {
		rules := table.New(table.Figures("RULE"), "MATCH", "TYPE", "OWNER", "DOES")
		for i, rule := range a.config.Rules {
			rules.Row(i, keyname.EscapeGlob(rule.Match), cmp.Or(rule.Type, "any"), cmp.Or(keyname.Escape(rule.Owner), unknown), describeRule(rule))
		}
		a.say("%s\n", rules)
	}
	for _, warning := range a.config.Warnings() {
		a.progress.Printf("warning: %s.", warning)
	}
	a.say("%s is valid: %s, %s and %s.", a.configPath,
		counted(len(a.config.Rules), "rule"), counted(len(targets), "target"), counted(len(a.config.Channels), "channel"))
	return nil
}

// describeRule says what a rule does, with the defaults that matter filled in.
func describeRule(rule config.Rule) string {
	var does []string
	add := func(format string, args ...any) { does = append(does, fmt.Sprintf(format, args...)) }
	if split := rule.Split; split != nil {
		add("split (%s)", cmp.Or(split.Mode, config.Observe))
		if split.Auto != nil {
			add("serve splits it over %s elements", rule.SplitElements())
		}
	}
	if rule.Chunk != nil {
		chunk := rule.Chunk.WithDefaults()
		add("chunk over %s (%s)", chunk.Over, chunk.Mode)
	}
	if rule.Archive != nil {
		add("read the archive through")
	}
	if retain := rule.Retain; retain != nil {
		every := cmp.Or(retain.Every, config.DefaultRetainEvery)
		if retain.Trims() {
			add("serve REMOVES stale elements every %s", every)
		}
		if retain.TTL > 0 {
			add("serve gives keys a TTL of %s every %s", retain.TTL, every)
		}
	}
	if rule.Cache != nil {
		add("cache for %s", rule.Cache.TTL)
	}
	if rule.Copies != nil {
		add("read copies for %s", rule.Copies.WithDefaults().TTL)
	}
	if rule.Guard != nil {
		guard := rule.Guard.WithDefaults()
		if guard.TTL != 0 && guard.TTL != config.Forever {
			add("EXPIRE keys after %s", config.Duration(guard.TTL))
		}
		if guard.MaxValue != 0 {
			add("values over %s: %s", guard.MaxValue, guard.Mode)
		}
		if guard.MaxElements != 0 {
			add("growth past %s elements: %s", guard.MaxElements, guard.Mode)
		}
		if guard.WholeReads == config.Page && !guard.Shortens(false) {
			guard.WholeReads = config.Warn
		}
		if rule.Type != "string" {
			add("whole reads over %s elements: %s", guard.WarnElements, guard.WholeReads)
		}
		if guard.Shortens(true) {
			add("removals over %s elements: %s", guard.WarnElements, guard.LongRemovals)
		}
	}
	if rule.Big != (config.Lines{}) {
		add("its own big lines")
	}
	return cmp.Or(strings.Join(does, "; "), "nothing more")
}
