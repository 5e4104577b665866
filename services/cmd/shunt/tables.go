package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

// tablesCall is one subcommand of `shunt tables`. It calls the router, and returns the response twice: as a
// message for JSON output, and as text.
type tablesCall func(ctx context.Context, client routerv1.RouterClient, args []string) (proto.Message, string, error)

func tablesCommand(g *globalFlags) *cobra.Command {
	tables := &cobra.Command{
		Use:   "tables",
		Short: "List and change the Redis sets that routes take their tables from",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	add := func(use, summary string, args cobra.PositionalArgs, call tablesCall) {
		tables.AddCommand(&cobra.Command{Use: use, Short: summary, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
			return g.call(cmd.Context(), config.Router, func(ctx context.Context, conn *grpc.ClientConn) error {
				response, text, err := call(ctx, routerv1.NewRouterClient(conn), args)
				if err != nil {
					return err
				}
				if g.output.JSON {
					return output.JSON(cmd.OutOrStdout(), response)
				}
				_, err = io.WriteString(cmd.OutOrStdout(), text)
				return err
			})
		}})
	}
	add("list [SET]", "List the tables of each set", cobra.MaximumNArgs(1), listTables)
	add("add SET [TABLE...]", "Add tables to a set, and create the set if need be", cobra.MinimumNArgs(1), addTables)
	add("remove SET TABLE...", "Remove tables from a set", cobra.MinimumNArgs(2), removeTables)
	return tables
}

func listTables(ctx context.Context, client routerv1.RouterClient, args []string) (proto.Message, string, error) {
	request, all := &routerv1.ListTablesRequest{Set: strings.Join(args, "")}, &routerv1.ListTablesResponse{}
	for more := true; more; more = request.PageToken != "" {
		page, err := client.ListTables(ctx, request)
		if err != nil {
			return nil, "", err
		}
		all.Sets, request.PageToken = append(all.Sets, page.Sets...), page.NextPageToken
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SET\tROUTES\tTABLE")
	for _, set := range all.Sets {
		names := set.Tables
		if set.Missing {
			names = []string{"(the set is missing, which holds the flow)"}
		} else if len(names) == 0 {
			names = []string{"(none)"}
		}
		for _, name := range names {
			fmt.Fprintf(table, "%s\t%s\t%s\n", set.Name, strings.Join(set.Routes, ","), printable(name))
		}
	}
	err := table.Flush()
	return all, text.String(), err
}

func addTables(ctx context.Context, client routerv1.RouterClient, args []string) (proto.Message, string, error) {
	response, err := client.AddTables(ctx, &routerv1.AddTablesRequest{Set: args[0], Tables: args[1:]})
	return response, fmt.Sprintf("added %s to %s, which now has %d\n", plural(response.GetAdded(), "table"), args[0], len(response.GetSet().GetTables())), err
}

func removeTables(ctx context.Context, client routerv1.RouterClient, args []string) (proto.Message, string, error) {
	response, err := client.RemoveTables(ctx, &routerv1.RemoveTablesRequest{Set: args[0], Tables: args[1:]})
	return response, fmt.Sprintf("removed %s from %s, which now has %d\n", plural(response.GetRemoved(), "table"), args[0], len(response.GetSet().GetTables())), err
}
