package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/shunt-cdc/shunt/services/cmd/shunt/preflight"
	"github.com/shunt-cdc/shunt/services/ingest"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/router"
)

func checkCommand(g *globalFlags) *cobra.Command {
	var o preflight.Options
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the file, the servers and the old job's offsets, before a cut-over",
		Long:  "Check the file, the servers and the old job's offsets, before a cut-over.\n\nIt changes nothing and needs no running service. It exits with 1 on a finding.",
		Args:  cobra.NoArgs,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) (err error) {
			if err := k.cfg.RequireSources(); err != nil {
				return err
			}
			if err := router.Check(k.cfg); err != nil {
				return err
			}
			o.Config, o.Keeper = k.cfg, k
			if o.Instance, err = ingest.InstanceName(k.cfg); err != nil {
				return err
			}
			results, err := preflight.Run(cmd.Context(), o)
			if err != nil {
				return err
			}
			return g.printChecks(cmd, results)
		}),
	}
	cmd.Flags().DurationVar(&o.Watch, "watch", 10*time.Second, "how long to watch the offsets hash for another writer: more than the old job's batch interval")
	return cmd
}

// printChecks prints the results as a table, and returns an error if any check failed.
func (g *globalFlags) printChecks(cmd *cobra.Command, results []preflight.Result) error {
	var rows []output.Row
	findings := 0
	for _, r := range results {
		if rows = append(rows, output.Row{r.Verdict, r.Check, r.Detail}); r.Verdict == preflight.Fail {
			findings++
		}
	}
	err := g.print(cmd, map[string]any{"checks": results, "findings": findings}, func(page *output.Page) {
		page.Table(output.Row{"RESULT", "CHECK", "DETAIL"}, rows)
	})
	if err == nil && findings > 0 {
		err = fmt.Errorf("%s to mend", plural(findings, "finding"))
	}
	return err
}
