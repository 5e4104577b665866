package deadletter

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// ID identifies a letter by its partition and offset in the dead letter topic.
type ID struct {
	Partition int32
	Offset    int64
}

// String returns PARTITION/OFFSET, or only the offset for partition 0.
func (id ID) String() string {
	return strings.TrimPrefix(fmt.Sprintf("%d/%d", id.Partition, id.Offset), "0/")
}

// Compare orders ids by partition, then offset.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Partition, other.Partition), cmp.Compare(id.Offset, other.Offset))
}

// ParseID parses the text that ID.String returns.
func ParseID(text string) (ID, error) {
	first, second, both := strings.Cut(text, "/")
	if !both {
		first, second = "0", first
	}
	partition, partitionErr := strconv.ParseUint(first, 10, 31)
	offset, offsetErr := strconv.ParseUint(second, 10, 62)
	if partitionErr != nil || offsetErr != nil {
		return ID{}, rpc.Invalidf("%.50q is not the id of a dead letter, such as 17", text)
	}
	return ID{int32(partition), int64(offset)}, nil
}
