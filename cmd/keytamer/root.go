package main

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func init() { cobra.EnableCommandSorting = false } // help lists the commands in the order of the work

func newRootCommand(app *app) *cobra.Command {
	root := &cobra.Command{
		Use: "keytamer",
		Long: `keytamer finds the big and hot keys of Redis or Valkey, splits the big ones under live
traffic without losing a write, shields the hot ones, and keeps new ones from growing.

Applications keep their commands. The rules of keytamer.yaml (split, cache, guard and more)
apply to them through a go-redis hook, or through "keytamer proxy" in any language.

A URL is redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://..., unix:///PATH, HOST:PORT,
redis+sentinel://HOSTS/MASTER, or the name of a target in the configuration. One node
stands for its whole cluster. No key is changed without --execute.

Exit codes: 0 done, 1 failed, 2 wrong usage or configuration, 3 partial or interrupted, 4 findings.`,
		Example: `  keytamer doctor redis://localhost:6379                    # what hurts now
  keytamer scan redis://localhost:6379                      # the big keys
  keytamer hot redis://localhost:6379                       # the hot keys
  keytamer split plan redis://localhost:6379 profile:tags   # the remedy for one, and why
  keytamer demo                                             # all of it, on a throwaway server`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			// Cobra checks these only after PreRunE, where their failure could not be told from the command's.
			if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
				return err
			}
			app.parsed, app.out = true, cmd.OutOrStdout()
			if cmd.Annotations[skipsConfig] != "" || cmd.Name() == cobra.ShellCompRequestCmd {
				return nil
			}
			return app.loadConfig()
		},
	}
	app.addFlags(root.PersistentFlags())
	root.SetFlagErrorFunc(explainFlag)
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Find", newDoctorCommand(app), newScanCommand(app), newHotCommand(app), newInspectCommand(app))
	section("Fix", newTrimCommand(app), newSplitCommand(app), newArchiveCommand(app), newWindowCommand(app), newExpireCommand(app), newDeleteCommand(app))
	section("Serve applications", newProxyCommand(app), newConfigCommand(app))
	section("Watch", newServeCommand(app), newLedgerCommand(app))
	root.AddCommand(withoutConfig(newDemoCommand(app)))
	addCompletion(root, app)
	return root
}

const skipsConfig = "skips the configuration"

// withoutConfig marks a command that a faulty configuration must not stop, or that reads it itself.
func withoutConfig(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{skipsConfig: "yes"}
	return cmd
}

// withSubcommands makes cmd a command that only leads to others.
func withSubcommands(cmd *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(subcommands...)
	withoutConfig(cmd).SuggestionsMinimumDistance = 2
	cmd.DisableFlagsInUseLine = true
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
		}
		var names []string
		for _, sub := range cmd.Commands() {
			if sub.IsAvailableCommand() {
				names = append(names, sub.Name())
			}
		}
		// The argument is left out, as it may be a URL with a password.
		return fmt.Errorf("%q must be followed by one of %s", cmd.CommandPath(), strings.Join(names, ", "))
	}
	return cmd
}

// acceptArgs accepts the numbers of arguments that fit. Also, which may be empty, goes after the usage line.
func acceptArgs(also string, fit func(n int) bool) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if !fit(len(args)) {
			return wrongArgs(cmd, also)
		}
		return nil
	}
}

func exactArgs(want int) cobra.PositionalArgs {
	return acceptArgs("", func(n int) bool { return n == want })
}

// wrongArgs tells what a command takes. Unlike cobra's errors it repeats no argument, which may hold a password.
func wrongArgs(cmd *cobra.Command, also string) error {
	return errors.New(strings.TrimSuffix("usage: "+cmd.Parent().CommandPath()+" "+cmd.Use+"; "+also, "; "))
}

// explainFlag answers redis-cli's short flags.
func explainFlag(_ *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("there is no flag -%s. Give a server as redis://HOST:PORT/DB, its password by REDISCLI_AUTH or --password-file, "+
			`and a dash at the start of a key as \x2d`, unknown.GetSpecifiedName())
	}
	return err
}

// release is set by the linker in packages and images.
var release string

// version returns what --version prints. Without a release it is the version that the go command
// recorded: the tag or commit that it installed or found checked out, or else "(devel)".
func version() string {
	recorded := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = cmp.Or(info.Main.Version, recorded)
	}
	return fmt.Sprintf("%s (%s, %s/%s)", cmp.Or(release, recorded), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
