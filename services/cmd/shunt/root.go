package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

// version is set when a release is built.
var version string

// globalFlags holds the flags that every command takes.
type globalFlags struct {
	configFile string
	jsonLogs   bool
	output     output.Format
}

func (g *globalFlags) loadConfig() (*config.Config, error) { return config.Load(g.configFile) }

// print writes a command's result to stdout. With --output json it writes value. Otherwise it writes the page
// that the function text fills.
func (g *globalFlags) print(cmd *cobra.Command, value any, text func(*output.Page)) error {
	return g.output.Print(cmd.OutOrStdout(), value, text)
}

func (g *globalFlags) logger() *slog.Logger {
	if g.jsonLogs {
		return slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil))
}

// execute builds the tree of commands, and runs the command that the arguments name.
func execute(ctx context.Context) error {
	g := &globalFlags{}
	root := &cobra.Command{
		Use:           "shunt",
		Short:         "Split database changes from Kafka into topics, Redis keys and search indexes, exactly once",
		Version:       cmp.Or(version, moduleVersion()),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVarP(&g.configFile, "config", "c", cmp.Or(os.Getenv("SHUNT_CONFIG"), "shunt.yaml"), "the pipeline `FILE` (or $SHUNT_CONFIG)")
	root.PersistentFlags().BoolVar(&g.jsonLogs, "json-logs", false, "write logs as JSON lines")
	root.PersistentFlags().VarP(&g.output, "output", "o", "text for people, or json for scripts")
	root.AddCommand(serviceCommands(g)...)
	root.AddCommand(healthCommand(g))
	root.AddCommand(statusCommand(g), offsetsCommand(g), pauseCommand(g), resumeCommand(g), takeOverCommand(g), checkCommand(g))
	root.AddCommand(demoCommand(g), uiCommand(g))
	root.AddCommand(explainCommand(g), tapCommand(g), tablesCommand(g), deadCommand(g))
	g.addCompletion(root)

	// Cobra has no error type for wrong flags and arguments. It finds all such mistakes before or in this hook,
	// so an error is a usage error unless the hook has succeeded.
	argsValid := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		argsValid = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !argsValid {
		return usageErrorf("%w\nsee '%s --help'", err, cmd.CommandPath())
	}
	return err
}

func moduleVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}
