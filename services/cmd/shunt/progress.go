package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	barWidth = 30
	// barInterval is how often the progress bar is printed when the output is not a terminal.
	barInterval = 5 * time.Second
)

// progressBar shows how many records are done. On a terminal it redraws one line. Elsewhere, such as in a log,
// it prints a new line every barInterval.
type progressBar struct {
	w           io.Writer
	lastPrinted time.Time
}

func (b *progressBar) update(done, total int64) {
	share := 1.0
	if done < total {
		share = float64(done) / float64(total)
	}
	line := fmt.Sprintf("[%-*s] %3d%%  %d of %d records", barWidth, strings.Repeat("#", int(share*barWidth)), int(share*100), done, total)
	if isTerminal(b.w) {
		fmt.Fprint(b.w, "\r\x1b[K"+line)
	} else if done >= total || time.Since(b.lastPrinted) >= barInterval {
		fmt.Fprintln(b.w, line)
		b.lastPrinted = time.Now()
	}
}

// end leaves the cursor on a new line.
func (b *progressBar) end() {
	if isTerminal(b.w) {
		fmt.Fprintln(b.w)
	}
}
