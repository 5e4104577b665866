package report

import (
	"math"
	"slices"
	"strconv"
)

// Sample is a list of measurements of one quantity.
type Sample []float64

// Median returns NaN for an empty sample. Any value that is computed from that median is then NaN too.
func (s Sample) Median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// Percentile returns the nearest-rank percentile: the lowest value that is at least as large
// as the given percentage of the sample.
func (s Sample) Percentile(percent int) float64 {
	return slices.Sorted(slices.Values(s))[(len(s)*percent+99)/100-1]
}

// formatNumber formats x with about three significant digits, and never with an exponent.
func formatNumber(x float64) string {
	decimals := 0
	switch {
	case math.IsNaN(x):
		return ""
	case x == 0:
	case x < 9.995:
		decimals = 2
	case x < 99.95:
		decimals = 1
	}
	return strconv.FormatFloat(x, 'f', decimals, 64)
}
