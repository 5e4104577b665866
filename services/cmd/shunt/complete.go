package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	keeper "github.com/shunt-cdc/shunt/services/offset-keeper"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// completionTimeout is how long shell completion waits for Kafka. It is short, because a person is waiting.
const completionTimeout = time.Second

// addCompletion registers shell completion for the flags of cmd and of all its subcommands. The name of a flag
// decides which values are offered.
func (g *globalFlags) addCompletion(cmd *cobra.Command) {
	for name, complete := range map[string]cobra.CompletionFunc{
		"output": cobra.FixedCompletions(output.Formats, cobra.ShellCompDirectiveNoFileComp),
		"format": cobra.FixedCompletions(format.Names(), cobra.ShellCompDirectiveNoFileComp),
		"to":     cobra.FixedCompletions(keeper.SeekTargets, cobra.ShellCompDirectiveNoFileComp),
		"config": cobra.FixedCompletions([]string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt),
		"sinks": func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completeList(sinks.Names(), typed)
		},
		"topic": g.completeFromConfig(sourceTopics),
		"route": g.completeFromConfig(routeNames),
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, complete) // This fails if cmd has no such flag, or if the flag has a completion already.
	}
	for _, subcommand := range cmd.Commands() {
		g.addCompletion(subcommand)
	}
}

// completeList completes the last word of a comma-separated list.
func completeList(words []string, typed string) ([]string, cobra.ShellCompDirective) {
	var completions []string
	for _, word := range words {
		if whole := typed[:strings.LastIndex(typed, ",")+1] + word; strings.HasPrefix(whole, typed) {
			completions = append(completions, whole)
		}
	}
	return completions, cobra.ShellCompDirectiveNoFileComp
}

// completeFromConfig returns a completion that offers the words that list finds in the pipeline file.
func (g *globalFlags) completeFromConfig(list func(context.Context, *config.Config) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		cfg, err := g.loadConfig()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completeList(list(cmd.Context(), cfg), typed)
	}
}

func routeNames(_ context.Context, cfg *config.Config) (names []string) {
	for _, route := range cfg.Routes {
		names = append(names, route.Name)
	}
	return names
}

// sourceTopics returns the names of the source topics. It asks Kafka only if a source has a topic pattern.
func sourceTopics(ctx context.Context, cfg *config.Config) (names []string) {
	for _, source := range cfg.Sources {
		if source.Topic != "" {
			names = append(names, source.Topic)
		}
	}
	if !kafkaconn.HasPattern(cfg) {
		return names
	}
	client, err := kafkaconn.Open(cfg)
	if err != nil {
		return names
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	found, _ := kafkaconn.SourceTopics(ctx, client, cfg) // If Kafka is down, the topics that the file names are still offered.
	return slices.Compact(slices.Sorted(slices.Values(append(names, found.Names()...))))
}
