package report

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// colours are chosen so that colour-blind readers can tell them apart.
var colours = map[string]string{Run: "#0072b2", Services: "#56b4e9", Streams: "#e69f00", Flink: "#cc79a7", Spark: "#999999"}

// chart draws records per second as SVG, with a group of bars for each workload. Each group
// has its own scale, because rates differ more between workloads than between systems.
func (all Results) chart() string {
	const width, left, longest, top, bar, gap = 720, 140, 500, 64, 14, 14
	names := slices.Concat(Shunts, Peers)
	body := &strings.Builder{}
	draw := func(format string, args ...any) { fmt.Fprintf(body, format+"\n", args...) }
	draw(`<text x="12" y="22" font-size="14" font-weight="bold">Thousand records per second (each workload on its own scale)</text>`)
	for i, name := range names {
		draw(`<rect x="%d" y="35" width="12" height="12" fill="%s"/>`, 12+142*i, colours[name])
		draw(`<text x="%d" y="45">%s</text>`, 12+142*i+17, Titles[name])
	}
	y := top
	for _, w := range workload.All {
		m, fastest := metric{all, w.Name, Rate}, 0.0
		for _, name := range names {
			if m.median(name) > fastest {
				fastest = m.median(name)
			}
		}
		draw(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-10, y+bar*len(names)/2+4, html.EscapeString(w.Title))
		for _, name := range names {
			if rate := m.median(name); !math.IsNaN(rate) {
				length := longest * rate / fastest
				draw(`<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, left, y, length, bar-2, colours[name])
				draw(`<text x="%.1f" y="%d" font-size="11">%s</text>`, left+length+5, y+10, formatNumber(rate/1000))
			}
			y += bar
		}
		y += gap
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, width, y, body)
}
