package main

import "github.com/spf13/cobra"

func newRootCommand(app *app) *cobra.Command {
	root := &cobra.Command{
		Use:           "keytamer",
		Short:         "Find the big keys of Redis or Valkey, and split them under live traffic",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmd.ValidateRequiredFlags(); err != nil {
				return err
			}
			if err := cmd.ValidateFlagGroups(); err != nil {
				return err
			}
			app.parsed = true
			return app.loadConfig()
		},
	}
	app.addFlags(root.PersistentFlags())
	root.AddCommand(
		newScanCommand(app),
		newProxyCommand(app),
		newInspectCommand(app),
		newHotCommand(app),
		newSplitCommand(app),
		newDeleteCommand(app),
		newArchiveCommand(app),
		newWindowCommand(app),
		newDoctorCommand(app),
		newServeCommand(app),
		newLedgerCommand(app),
		newDemoCommand(app),
	)
	return root
}
