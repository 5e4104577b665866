package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	keeper "github.com/shunt-cdc/shunt/services/offset-keeper"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// completionPatience is how long a person at the tab key waits for Kafka.
const completionPatience = time.Second

// addCompletion completes flags by their names, in a command and all below it.
func (g *globals) addCompletion(cmd *cobra.Command) {
	for name, complete := range map[string]cobra.CompletionFunc{
		"output": cobra.FixedCompletions(output.Formats, cobra.ShellCompDirectiveNoFileComp),
		"format": cobra.FixedCompletions(config.Formats, cobra.ShellCompDirectiveNoFileComp),
		"to":     cobra.FixedCompletions(keeper.Targets, cobra.ShellCompDirectiveNoFileComp),
		"config": cobra.FixedCompletions([]string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt),
		"sinks": func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completeList(sinks.Names(), typed)
		},
		"topic": g.fromFile(sourceTopics),
		"route": g.fromFile(routeNames),
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, complete) // It fails if there is no such flag, or that has its own.
	}
	for _, below := range cmd.Commands() {
		g.addCompletion(below)
	}
}

// completeList completes the last of several words with commas between.
func completeList(words []string, typed string) ([]string, cobra.ShellCompDirective) {
	var completions []string
	for _, word := range words {
		if whole := typed[:strings.LastIndex(typed, ",")+1] + word; strings.HasPrefix(whole, typed) {
			completions = append(completions, whole)
		}
	}
	return completions, cobra.ShellCompDirectiveNoFileComp
}

func (g *globals) fromFile(list func(context.Context, *config.Config) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		cfg, err := g.load()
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

// sourceTopics asks Kafka only about patterns.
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
	ctx, cancel := context.WithTimeout(ctx, completionPatience)
	defer cancel()
	found, _ := kafkaconn.SourceTopics(ctx, client, cfg) // Without Kafka, the named ones still help.
	return slices.Compact(slices.Sorted(slices.Values(append(names, found.Names()...))))
}
