package main

import (
	"bufio"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/shunt-cdc/shunt/services/internal/cli/output"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// confirm shows a plan on stderr and asks for confirmation. It returns an error unless the user types yes.
func confirm(cmd *cobra.Command, plan func(*output.Page)) error {
	if err := output.Write(cmd.ErrOrStderr(), plan); err != nil {
		return err
	}
	if !isTerminal(cmd.InOrStdin()) {
		return usageErrorf("nothing was changed: there is no terminal to ask on, so add --yes")
	}
	cmd.PrintErr("Go ahead? [y/N] ")
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // The end of input counts as "no".
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-typed:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
		cmd.PrintErrln()
	}
	return errors.New("nothing was changed")
}
