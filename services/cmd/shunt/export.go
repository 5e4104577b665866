package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

const maxExportBytes = 16 << 20

// export is the JSON file that `shunt offsets export` writes and `shunt offsets import` reads.
type export struct {
	Version    int               `json:"version"`
	Group      string            `json:"group"`
	Partitions []exportPartition `json:"partitions"`
}

// exportPartition is one partition of an export. Its numbers are pointers, so that a missing number is an
// error and is not read as 0.
type exportPartition struct {
	Topic     string `json:"topic"`
	Partition *int32 `json:"partition"`
	Offset    *int64 `json:"offset"`
	// Except has the offsets of the sinks that are not at Offset, by sink name.
	Except map[string]*int64 `json:"except,omitempty"`
}

func exportCommand(g *globalFlags) *cobra.Command {
	var filter partitionFilter
	cmd := &cobra.Command{
		Use: "export", Short: "Write the offsets as JSON, for import", Example: "  shunt offsets export > offsets.json",
		Args: cobra.NoArgs, PreRunE: filter.validate,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			resp, err := filter.getOffsets(cmd, k)
			if err != nil {
				return err
			}
			file, err := newExport(k.groupOrDefault(filter.group), resp.Partitions)
			if err != nil {
				return err
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(file)
		}),
	}
	filter.addFlags(cmd)
	return cmd
}

func newExport(group string, partitions []*keeperv1.PartitionOffsets) (export, error) {
	file := export{Version: mark.FormatVersion, Group: group}
	if len(partitions) == 0 {
		return file, fmt.Errorf("no offsets are stored for group %s", group)
	}
	for _, p := range partitions {
		entry := exportPartition{Topic: p.Topic, Partition: &p.Partition, Offset: p.Offset, Except: map[string]*int64{}}
		if p.Offset == nil {
			return file, fmt.Errorf("%s: the offsets hash holds no offset; see: shunt status", mark.PartitionOf(p))
		}
		// A seek before the first start stores a position under the name "*". That position applies to every sink
		// that has no position of its own.
		if all := p.Sinks["*"]; all != nil && !p.Edited {
			entry.Offset = &all.Offset
		}
		for name, sink := range p.Sinks {
			if !p.Edited && sink.Offset != *entry.Offset {
				entry.Except[name] = &sink.Offset
			}
		}
		file.Partitions = append(file.Partitions, entry)
	}
	return file, nil
}

func importCommand(g *globalFlags) *cobra.Command {
	var filter partitionFilter
	var o seekOptions
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Seek to the offsets in a file from export, or - for standard input",
		Args:  cobra.ExactArgs(1), PreRunE: filter.validate,
		RunE: g.withKeeper(func(cmd *cobra.Command, args []string, k *keeperClient) error {
			file, err := readExport(cmd.InOrStdin(), args[0])
			if err != nil {
				return usageErrorf("%s: %w", args[0], err)
			}
			if filter.group == "" && file.Group != k.groupOrDefault("") {
				return usageErrorf("%s has the offsets of group %q; to give them to the pipeline's, add --group %s", args[0], file.Group, k.groupOrDefault(""))
			}
			partitions, err := file.seekPartitions()
			if err != nil {
				return usageErrorf("%s: %w", args[0], err)
			}
			return o.run(cmd, g, k, &keeperv1.SeekRequest{Group: k.groupOrDefault(filter.group), Partitions: partitions})
		}),
	}
	cmd.Flags().StringVar(&filter.group, "group", "", "the consumer `GROUP` that gets the offsets (default: the pipeline's)")
	o.addFlags(cmd)
	return cmd
}

// readExport reads and checks the named file. For the name "-" it reads input.
func readExport(input io.Reader, name string) (file export, err error) {
	if name != "-" {
		opened, err := os.Open(name)
		if err != nil {
			return file, err
		}
		defer opened.Close()
		input = opened
	}
	text, err := io.ReadAll(io.LimitReader(input, maxExportBytes+1))
	if err != nil {
		return file, err
	} else if len(text) > maxExportBytes {
		return file, fmt.Errorf("the file is larger than %d MiB", maxExportBytes>>20)
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&file); {
	case err != nil:
		return file, fmt.Errorf("expected the JSON that shunt offsets export writes: %w", err)
	case decoder.More():
		return file, errors.New("expected one JSON object, but more follows it")
	case file.Version != mark.FormatVersion:
		return file, mark.UnknownFormat("the file")
	case len(file.Partitions) == 0:
		return file, errors.New("it has no partitions")
	}
	return file, nil
}

// seekPartitions converts the file's partitions into those of a seek request.
func (e export) seekPartitions() ([]*keeperv1.SeekPartition, error) {
	var all []*keeperv1.SeekPartition
	for i, p := range e.Partitions {
		if p.Partition == nil || p.Offset == nil {
			return nil, fmt.Errorf("partitions[%d]: partition and offset are required", i)
		}
		target := &keeperv1.SeekPartition{Topic: p.Topic, Partition: *p.Partition, Offset: p.Offset, Except: map[string]int64{}}
		for sink, offset := range p.Except {
			if offset == nil {
				return nil, fmt.Errorf("partitions[%d]: except has no offset for %q", i, sink)
			}
			target.Except[sink] = *offset
		}
		all = append(all, target)
	}
	return all, nil
}
