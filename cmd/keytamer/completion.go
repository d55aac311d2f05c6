package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keytamer-dev/keytamer/internal/config"
)

// flagValues are offered for flags that take other values too.
var flagValues = map[string][]string{
	"state": {"open", "returned", "splitting", "waived", "fixed"},
	"type":  config.Types,
	"time":  {"score", "name", "value"},
}

var completionExamples = map[string]string{
	"bash":       "  keytamer completion bash > /etc/bash_completion.d/keytamer",
	"zsh":        "  keytamer completion zsh > ~/.zsh/completions/_keytamer",
	"fish":       "  keytamer completion fish > ~/.config/fish/completions/keytamer.fish",
	"powershell": "  keytamer completion powershell > keytamer.ps1",
}

// addCompletion tells shells what each argument and flag of the finished tree takes. It goes by the
// words that help shows for them, such as URL and `file`. Completion never asks a server.
func addCompletion(root *cobra.Command, app *app) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	walk(root, func(cmd *cobra.Command) {
		if !cmd.HasSubCommands() {
			cmd.ValidArgsFunction = app.completeArgument
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if complete := app.flagCompletion(flag); complete != nil {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // it fails only for a flag that does not exist
			}
		})
	})

	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			withoutConfig(cmd).Example = "  keytamer help split run"
		case "completion":
			withSubcommands(cmd).Example = completionExamples["bash"]
			for _, shell := range cmd.Commands() {
				withoutConfig(shell).Example = completionExamples[shell.Name()]
			}
		}
	}
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

func (a *app) flagCompletion(flag *pflag.Flag) cobra.CompletionFunc {
	takes, _ := pflag.UnquoteUsage(flag)
	words, isChoice := flag.Value.(choice)
	switch {
	case isChoice:
		return cobra.FixedCompletions(words.allowed, cobra.ShellCompDirectiveNoFileComp)
	case flagValues[flag.Name] != nil:
		return cobra.FixedCompletions(flagValues[flag.Name], cobra.ShellCompDirectiveNoFileComp)
	case flag.Name == "config":
		return cobra.FixedCompletions([]string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt)
	case takes == "file" || takes == "store":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case takes == "target" || takes == "URL":
		return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.targetsFrom(typed), cobra.ShellCompDirectiveNoFileComp
		}
	}
	return nil
}

func (a *app) completeArgument(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	words, word := strings.Fields(cmd.Use)[1:], ""
	if len(args) < len(words) {
		word = words[len(args)]
	} else if strings.HasSuffix(cmd.Use, "...") {
		word = words[len(words)-1]
	}
	switch strings.Trim(word, "[].") {
	case "URL":
		return a.targetsFrom(typed), cobra.ShellCompDirectiveNoFileComp
	case "SOURCE", "URL|DUMP": // a shell offers files if no target fits
		if typed == "" {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return a.targetsFrom(typed), cobra.ShellCompDirectiveDefault
	case "FILE":
		return []string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt
	case "PERCENT":
		return []string{"5", "20", "50", "100"}, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) targetsFrom(typed string) []string {
	_ = a.loadConfig() // a faulty one has no targets to offer
	return slices.DeleteFunc(a.targets(), func(name string) bool { return !strings.HasPrefix(name, typed) })
}
