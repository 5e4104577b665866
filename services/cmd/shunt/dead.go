package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

func deadCommand(g *globalFlags) *cobra.Command {
	dead := &cobra.Command{
		Use:   "dead",
		Short: "List, show and replay dead letters",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	dead.AddCommand(deadListCommand(g), deadShowCommand(g), deadReplayCommand(g))
	return dead
}

// withRouter runs calls with a client of the router. It sets no deadline, because the calls about dead letters
// read whole topics.
func (g *globalFlags) withRouter(cmd *cobra.Command, calls func(context.Context, routerv1.RouterClient) error) error {
	return g.callWithoutDeadline(cmd.Context(), config.Router, func(ctx context.Context, conn *grpc.ClientConn) error {
		return calls(ctx, routerv1.NewRouterClient(conn))
	})
}

func addLetterFilterFlags(cmd *cobra.Command, route, reason *string) {
	cmd.Flags().StringVar(route, "route", "", "only the letters of the route with this `NAME`")
	cmd.Flags().StringVar(reason, "reason", "", "only the letters with this `REASON`, such as MISSING_KEY")
}

func deadListCommand(g *globalFlags) *cobra.Command {
	request := &routerv1.ListDeadLettersRequest{}
	var limit uint16
	cmd := &cobra.Command{Use: "list", Short: "List the letters that are not replayed yet, newest first", Args: cobra.NoArgs}
	addLetterFilterFlags(cmd, &request.Route, &request.Reason)
	cmd.Flags().BoolVar(&request.IncludeReplayed, "replayed", false, "list the replayed ones too")
	cmd.Flags().Uint16VarP(&limit, "limit", "n", 50, "stop after `N` letters; 0 for all")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return g.withRouter(cmd, func(ctx context.Context, client routerv1.RouterClient) error {
			var letters []*routerv1.DeadLetter
			for more := true; more; more = request.PageToken != "" && (limit == 0 || len(letters) < int(limit)) {
				request.PageSize = int32(max(0, int(limit)-len(letters)))
				page, err := client.ListDeadLetters(ctx, request)
				if err != nil {
					return err
				}
				letters, request.PageToken = append(letters, page.Letters...), page.NextPageToken
			}
			if request.PageToken != "" {
				defer cmd.PrintErrln("there are older letters; to see all, add --limit 0")
			}
			return g.print(cmd, &routerv1.ListDeadLettersResponse{Letters: letters}, func(p *output.Page) { writeLetters(p, letters) })
		})
	}
	return cmd
}

func writeLetters(p *output.Page, letters []*routerv1.DeadLetter) {
	var rows []output.Row
	for _, l := range letters {
		reason := l.Reason
		if l.Replayed {
			reason += " (replayed)"
		}
		rows = append(rows, output.Row{l.Id, l.Time.AsTime().Local().Format(time.DateTime), letterSource(l), l.Route, reason, l.Detail})
	}
	if p.Table(output.Row{"ID", "TIME", "SOURCE", "ROUTE", "REASON", "DETAIL"}, rows); len(rows) == 0 {
		p.Linef("No dead letters.")
	}
}

// letterSource returns the letter's source record as TOPIC/PARTITION/OFFSET, the form that `shunt explain
// --at` takes.
func letterSource(l *routerv1.DeadLetter) string {
	if l.SourceTopic == "" {
		return ""
	}
	return fmt.Sprintf("%s/%d/%d", l.SourceTopic, l.Position.GetPartition(), l.Position.GetOffset())
}

func deadShowCommand(g *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use: "show ID", Short: "Show one letter with its record", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.withRouter(cmd, func(ctx context.Context, client routerv1.RouterClient) error {
				response, err := client.GetDeadLetter(ctx, &routerv1.GetDeadLetterRequest{Id: args[0]})
				if err != nil {
					return err
				}
				return g.print(cmd, response.Letter, func(p *output.Page) { writeLetter(p, response.Letter) })
			})
		},
	}
}

func writeLetter(p *output.Page, l *routerv1.DeadLetter) {
	line := func(name, value string) {
		if value != "" {
			p.Linef("%-9s %s", name, value)
		}
	}
	line("id", l.Id)
	line("time", l.Time.AsTime().Local().Format(time.RFC3339))
	line("source", letterSource(l))
	line("route", l.Route)
	if len(l.OnlySinks) > 0 {
		line("sinks", "only "+strings.Join(l.OnlySinks, " and ")+"; the others had passed the record, and a replay leaves them alone")
	}
	line("reason", l.Reason)
	line("detail", l.Detail)
	if at := l.ReplayTime.AsTime().Local().Format(time.RFC3339); l.Replayed {
		line("replayed", at)
	} else if l.ReplayTime != nil {
		line("tried", at)
	}
	line("key", l.GetKey())
	line("value", l.GetValue())
	if l.Omitted {
		line("value", "(left out; a replay reads it from the source)")
	}
}

func deadReplayCommand(g *globalFlags) *cobra.Command {
	request := &routerv1.ReplayDeadLettersRequest{}
	cmd := &cobra.Command{
		Use:   "replay [ID...]",
		Short: "Send what letters left undelivered through today's routes",
		Long: "Send what letters left undelivered through today's routes, for the route that failed\n" +
			"and the routes that its failure held back.\n\n" +
			"Running it twice adds nothing. A key or document that the source has changed since is left as it is.\n" +
			"It exits with 1 if a letter fails again, or its route no longer takes the record.",
	}
	addLetterFilterFlags(cmd, &request.Route, &request.Reason)
	cmd.Flags().BoolVar(&request.All, "all", false, "replay every letter")
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		if request.Ids = ids; len(ids) == 0 && request.Route == "" && request.Reason == "" && !request.All {
			return usageErrorf("say which letters to replay: their ids, --route, --reason or --all")
		}
		return g.withRouter(cmd, func(ctx context.Context, client routerv1.RouterClient) error {
			all := &routerv1.ReplayDeadLettersResponse{}
			for more := true; more; more = request.PageToken != "" {
				page, err := client.ReplayDeadLetters(ctx, request)
				if err != nil {
					return err
				}
				if all.Results, request.PageToken = append(all.Results, page.Results...), page.NextPageToken; request.PageToken != "" {
					cmd.PrintErrf("tried %s so far\n", plural(len(all.Results), "letter"))
				}
			}
			return g.reportReplay(cmd, all)
		})
	}
	return cmd
}

// reportReplay prints the results of a replay, and returns an error if any letter failed again.
func (g *globalFlags) reportReplay(cmd *cobra.Command, all *routerv1.ReplayDeadLettersResponse) error {
	var failed []output.Row
	var written, superseded uint32
	for _, r := range all.Results {
		if written, superseded = written+r.Written, superseded+r.Superseded; !r.Replayed {
			failed = append(failed, output.Row{r.Id, r.Reason, r.Detail})
		}
	}
	err := g.print(cmd, all, func(p *output.Page) {
		if len(all.Results) == 0 {
			p.Linef("Nothing to replay.")
			return
		}
		p.Linef("Replayed %s: wrote %s, and left out %d that a later change supersedes.", plural(len(all.Results)-len(failed), "letter"), plural(written, "output"), superseded)
		p.Table(output.Row{"ID", "REASON", "DETAIL"}, failed)
	})
	if err == nil && len(failed) > 0 {
		return fmt.Errorf("%s failed again", plural(len(failed), "letter"))
	}
	return err
}
