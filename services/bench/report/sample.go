package report

import (
	"math"
	"slices"
	"strconv"
)

// Sample is some measurements of one thing.
type Sample []float64

// Median is NaN for an empty sample, which then spreads to whatever is computed from it.
func (s Sample) Median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// Percentile returns the least value that so many percent of the sample don't exceed.
func (s Sample) Percentile(percent int) float64 {
	return slices.Sorted(slices.Values(s))[(len(s)*percent+99)/100-1]
}

// formatNumber gives about three digits, and never an exponent.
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
