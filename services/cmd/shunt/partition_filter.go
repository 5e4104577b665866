package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
)

// partitionFilter holds the flags that choose some of a group's partitions.
type partitionFilter struct {
	group     string
	topics    []string
	partition int32
}

func (f *partitionFilter) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.group, "group", "", "the consumer `GROUP` (default: the pipeline's)")
	cmd.Flags().StringSliceVar(&f.topics, "topic", nil, "only these source `TOPICS`")
	cmd.Flags().Int32Var(&f.partition, "partition", 0, "only the partition with this `NUMBER`")
}

// validate refuses a flag that is given with an empty value, as happens when a shell variable is unset. Such a
// flag must not mean "all".
func (f *partitionFilter) validate(cmd *cobra.Command, _ []string) error {
	for _, name := range []string{"group", "topic", "sinks"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && strings.Trim(flag.Value.String(), "[]") == "" {
			return usageErrorf("--%s is empty", name)
		}
	}
	if f.partition < 0 {
		return usageErrorf("--partition: expected 0 or more")
	}
	return nil
}

// partitionNumber returns the value of --partition. It returns nil, which means all partitions, if the flag is
// not given.
func (f *partitionFilter) partitionNumber(cmd *cobra.Command) *int32 {
	if cmd.Flags().Changed("partition") {
		return &f.partition
	}
	return nil
}

// getOffsets returns the stored offsets of the partitions that the filter selects.
func (f *partitionFilter) getOffsets(cmd *cobra.Command, k *keeperClient) (*keeperv1.GetResponse, error) {
	resp, err := k.Get(cmd.Context(), &keeperv1.GetRequest{Group: k.groupOrDefault(f.group), Topics: f.topics})
	if err == nil && f.partitionNumber(cmd) != nil {
		resp.Partitions = slices.DeleteFunc(resp.Partitions, func(p *keeperv1.PartitionOffsets) bool { return p.Partition != f.partition })
	}
	return resp, err
}
