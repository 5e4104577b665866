package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/shunt-cdc/shunt/services/internal/cli/output"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// confirm shows a plan on stderr, and fails unless a person agrees to it.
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
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // The end of input is a no.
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

const (
	barWidth = 30
	// barInterval is how often a bar is repeated where it can't be redrawn.
	barInterval = 5 * time.Second
)

// progressBar redraws itself on a terminal. In a log it is a line now and then.
type progressBar struct {
	w     io.Writer
	shown time.Time
}

func (b *progressBar) show(done, total int64) {
	share := 1.0
	if done < total {
		share = float64(done) / float64(total)
	}
	line := fmt.Sprintf("[%-*s] %3d%%  %d of %d records", barWidth, strings.Repeat("#", int(share*barWidth)), int(share*100), done, total)
	if isTerminal(b.w) {
		fmt.Fprint(b.w, "\r\x1b[K"+line)
	} else if done >= total || time.Since(b.shown) >= barInterval {
		fmt.Fprintln(b.w, line)
		b.shown = time.Now()
	}
}

// end leaves the cursor on a new line.
func (b *progressBar) end() {
	if isTerminal(b.w) {
		fmt.Fprintln(b.w)
	}
}
