package main

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shunt-cdc/shunt/services/cmd/shunt/demo"
	"github.com/shunt-cdc/shunt/services/internal/format"
)

const defaultRate = 50

func demoCommand(g *globalFlags) *cobra.Command {
	var input demo.Input
	var traffic demo.Traffic
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try Shunt on embedded Kafka and Redis, with sample traffic or your own messages",
		Long: "Runs the four services on an embedded Kafka and Redis. It reaches no other server and keeps nothing.\n" +
			"With --input it runs a file of your own messages and ends with a summary; -c then gives the routes.",
		Example: "  shunt demo\n  shunt demo --input changes.jsonl --format canal\n" +
			"  shunt demo --input changes.jsonl -c shunt.yaml --tables DIM:TABLES=user_info,sku_info",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Only errors are logged. The services' other log lines would hide the demo's output.
			log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
			d := demo.Demo{Services: runAll, Out: os.Stdout, Log: log}
			if cmd.Flags().Changed("input") {
				return runDemoOnFile(cmd, g, d, input)
			}
			for _, name := range []string{"config", "format", "topic", "tables"} {
				if cmd.Flags().Changed(name) {
					return usageErrorf("--%s goes with --input FILE", name)
				}
			}
			if traffic.Rate < 0 || traffic.Count < 0 {
				return errNegativeTraffic
			}
			if traffic.Rate == 0 && traffic.Count == 0 {
				return usageErrorf("--rate 0 needs --count, as the embedded servers keep everything in memory")
			}
			return d.RunLive(cmd.Context(), traffic)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&input.File, "input", "", "a `FILE` of messages, one a line, or - for standard input")
	flags.StringVar(&input.Format, "format", "", "the messages' `FORMAT`: "+strings.Join(format.Names(), ", ")+" (default maxwell, or the source's)")
	flags.StringVar(&input.Topic, "topic", "", "the source `TOPIC` that the messages go to (default: the first in the pipeline file)")
	flags.StringArrayVar(&input.Sets, "tables", nil, "`SET=TABLE,...`: the members of a tables_from set (default: every table in the input)")
	addTrafficFlags(cmd, &traffic)
	for _, name := range []string{"rate", "count", "seed"} {
		cmd.MarkFlagsMutuallyExclusive("input", name)
	}
	cmd.AddCommand(trafficCommand(g))
	return cmd
}

var errNegativeTraffic = usageErrorf("--rate and --count cannot be negative")

func addTrafficFlags(cmd *cobra.Command, traffic *demo.Traffic) {
	cmd.Flags().IntVar(&traffic.Rate, "rate", defaultRate, "sample messages a second, or 0 for no limit")
	cmd.Flags().IntVar(&traffic.Count, "count", 0, "end after this many sample messages (default: go on until interrupted)")
	cmd.Flags().Uint64Var(&traffic.Seed, "seed", 1, "the same seed gives the same rows")
}

func runDemoOnFile(cmd *cobra.Command, g *globalFlags, d demo.Demo, input demo.Input) (err error) {
	if input.Format != "" && !slices.Contains(format.Names(), input.Format) {
		return usageErrorf("--format: expected one of %s", strings.Join(format.Names(), ", "))
	}
	// The pipeline file is read only if --config is given. A shunt.yaml that happens to be in the current
	// directory must not change the demo.
	if cmd.Flags().Changed("config") {
		if input.Config, err = g.loadConfig(); err != nil {
			return err
		}
	}
	if err = d.RunFile(cmd.Context(), input); errors.As(err, new(demo.FlagError)) {
		return usageError{err}
	}
	return err
}

func trafficCommand(g *globalFlags) *cobra.Command {
	var traffic demo.Traffic
	cmd := &cobra.Command{
		Use:   "traffic -c FILE",
		Short: "Write sample traffic to the Kafka and Redis that a pipeline file names",
		Long: "Writes made-up Maxwell messages to the file's first Maxwell topic, and adds their tables to\n" +
			"the Redis sets FACT:TABLES and DIM:TABLES. If a JSON source comes first, it gets an app's\n" +
			"page log instead. It runs no service. Not for servers with real data.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("config") {
				return usageErrorf("this writes made-up rows to real servers, so name their pipeline file with -c FILE")
			}
			if traffic.Rate < 0 || traffic.Count < 0 {
				return errNegativeTraffic
			}
			cfg, err := g.loadConfig()
			if err != nil {
				return err
			}
			return traffic.Write(cmd.Context(), cfg, g.logger())
		},
	}
	addTrafficFlags(cmd, &traffic)
	return cmd
}
