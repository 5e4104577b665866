package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/lines"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router"
)

type explainOptions struct {
	message, input, at string
	topic, key         string
	sets               []string
	format             *output.Format
}

func explainCommand(g *globalFlags) *cobra.Command {
	var o explainOptions
	cmd := &cobra.Command{
		Use:   "explain (--message JSON | --input FILE | --at TOPIC/PARTITION/OFFSET)",
		Short: "Show what each route does with a message, and why",
		Long: "Show what each route does with a message, and why. Nothing is written.\n" +
			"--message and --input use the routes in the pipeline file, and need no running service.\n" +
			"--at asks the running router.",
		Example: "  shunt explain --input messages.jsonl --set FACT:TABLES=order_info,order_detail\n  shunt explain --at ODS_BASE_DB/0/1042",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("at") {
				return o.explainPosition(cmd, g)
			}
			return o.explainMessages(cmd, g)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.message, "message", "m", "", "one message, as `JSON`")
	flags.StringVarP(&o.input, "input", "i", "", "a `FILE` with one message a line, or - for standard input")
	flags.StringVar(&o.at, "at", "", "the record at `TOPIC/PARTITION/OFFSET`")
	flags.StringVar(&o.topic, "topic", "", "the source `TOPIC` of the messages, if the pipeline reads several")
	flags.StringVar(&o.key, "key", "", "the Kafka `KEY` of the messages, which names the primary key for Maxwell and Debezium")
	flags.StringArrayVar(&o.sets, "set", nil, "take `SET=TABLE,...` in place of that set in Redis")
	cmd.MarkFlagsOneRequired("message", "input", "at")
	cmd.MarkFlagsMutuallyExclusive("message", "input", "at")
	for _, local := range []string{"topic", "key", "set"} {
		cmd.MarkFlagsMutuallyExclusive("at", local)
	}
	o.format = &g.output
	return cmd
}

var sourcePosition = regexp.MustCompile(`^(.+)/(\d{1,9})/(\d{1,18})$`)

// explainPosition asks a running router to explain the source record that --at names.
func (o *explainOptions) explainPosition(cmd *cobra.Command, g *globalFlags) error {
	parts := sourcePosition.FindStringSubmatch(o.at)
	if parts == nil {
		return usageErrorf("--at: expected TOPIC/PARTITION/OFFSET, such as ODS_BASE_DB/0/1042")
	}
	partition, _ := strconv.ParseInt(parts[2], 10, 32) // The pattern limits the digits of both numbers, so parsing cannot fail.
	offset, _ := strconv.ParseInt(parts[3], 10, 64)
	request := &routerv1.ExplainRequest{Topic: parts[1], Record: &routerv1.ExplainRequest_Position{
		Position: &routerv1.SourcePosition{Partition: int32(partition), Offset: offset},
	}}
	return g.call(cmd.Context(), config.Router, func(ctx context.Context, conn *grpc.ClientConn) error {
		explanation, err := routerv1.NewRouterClient(conn).Explain(ctx, request)
		if err != nil {
			return err
		}
		return o.printExplanation(cmd.OutOrStdout(), 0, explanation)
	})
}

// explainMessages explains the messages of --message or --input. It compiles the routes in this process, so it
// needs no running router.
func (o *explainOptions) explainMessages(cmd *cobra.Command, g *globalFlags) error {
	cfg, err := g.loadConfig()
	if err != nil {
		return err
	}
	sets, err := o.parseSets(cfg)
	if err != nil {
		return err
	}
	explainer, err := router.NewExplainer(cfg, sets, func(assumption string, cause error) {
		cmd.PrintErrf("assuming that %s (%s)\n", assumption, rpc.Message(cause))
	})
	if err != nil {
		return err
	}
	defer explainer.Close()
	topic, err := router.SourceTopic(cfg, o.topic)
	if err != nil {
		return usageErrorf("--topic: %s", rpc.Message(err))
	}
	return o.eachMessage(cmd, func(line lines.Line) error {
		explanation, err := explainer.Explain(cmd.Context(), topic, []byte(o.key), line.Text)
		if err = cmp.Or(cmd.Context().Err(), err); err != nil {
			return err
		}
		return o.printExplanation(cmd.OutOrStdout(), line.Number, explanation)
	})
}

// parseSets returns the tables that --set gives for each table set.
func (o *explainOptions) parseSets(cfg *config.Config) (map[string][]string, error) {
	sets := map[string][]string{}
	for _, flag := range o.sets {
		name, tables, ok := strings.Cut(flag, "=")
		if !ok || !slices.ContainsFunc(cfg.Routes, func(r *routerv1.Route) bool { return r.TablesFrom == name }) {
			return nil, usageErrorf("--set %s: expected SET=TABLE,... for a set that a route has as tables_from", flag)
		}
		sets[name] = append(sets[name], strings.Split(tables, ",")...)
	}
	return sets, nil
}

// eachMessage calls do with the message of --message, or with each line of --input. It stops at the first
// error.
func (o *explainOptions) eachMessage(cmd *cobra.Command, do func(lines.Line) error) error {
	input := cmd.InOrStdin()
	switch o.input {
	case "":
		return do(lines.Line{Text: []byte(o.message)})
	case "-":
	default:
		file, err := os.Open(o.input)
		if err != nil {
			return usageErrorf("--input: %w", err)
		}
		defer file.Close()
		input = file
	}
	for line, err := range lines.Read(input) {
		if err == nil {
			err = do(line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// printExplanation prints the explanation of one message. line is the message's line number, or 0 if the
// message did not come from a file.
func (o *explainOptions) printExplanation(w io.Writer, line int, e *routerv1.ExplainResponse) error {
	if o.format.JSON {
		return output.JSON(w, struct {
			Line        int            `json:"line,omitempty"`
			Explanation output.Message `json:"explanation"`
		}{line, output.Message{Message: e}})
	}
	var text bytes.Buffer // Without a buffer, the tabwriter would make one write to w for each cell.
	table, prefix := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0), ""
	if line > 0 {
		prefix = fmt.Sprintf("line %d: ", line)
	}
	switch {
	case e.Invalid != "":
		fmt.Fprintf(table, "%sdead letter: not a valid %s message: %s\n", prefix, e.Format, e.Invalid)
	case e.Control != "":
		fmt.Fprintf(table, "%sa %s message, which has no row to route\n", prefix, e.Control)
	}
	for _, row := range e.Rows {
		name := strings.Join(slices.DeleteFunc([]string{row.Database, row.Schema, row.Table}, func(s string) bool { return s == "" }), ".")
		fmt.Fprintf(table, "%s%s %s\n", prefix, printable(cmp.Or(name, "event")), row.Op)
		for _, route := range row.Routes {
			writeRouteExplanation(table, route)
		}
	}
	_ = table.Flush() // Writing to a buffer cannot fail.
	_, err := text.WriteTo(w)
	return err
}

var verdictWords = map[routerv1.Verdict]string{
	routerv1.Verdict_VERDICT_TAKEN: "taken", routerv1.Verdict_VERDICT_SKIPPED: "skipped", routerv1.Verdict_VERDICT_DEAD_LETTER: "dead letter",
}

func writeRouteExplanation(table io.Writer, r *routerv1.RouteExplanation) {
	var details []string
	if r.Reason != "" {
		details = append(details, r.Reason+": "+printable(r.Detail))
	}
	for _, o := range r.Outputs {
		details = append(details, describeOutput(o))
	}
	fmt.Fprintf(table, "  %s\t%s\t%s\n", r.Route, verdictWords[r.Verdict], cmp.Or(strings.Join(details, "\n\t\t"), "each found no element"))
}
