package rpc

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// The metadata keys in which a caller names its pipeline. A group's name may be any text, and gRPC
// allows such a value only under a key that ends in -bin.
const (
	pipelineHeader   = "shunt-pipeline"
	groupHeader      = "shunt-group-bin"
	otherGroupHeader = "shunt-other-group"
)

const reasonWrongPipeline = "WRONG_PIPELINE"

// pipelineHeaders returns the metadata that names the caller's pipeline and group in each call.
func pipelineHeaders(cfg *config.Config) callHeaders {
	return callHeaders{pipelineHeader: cfg.Name(), groupHeader: cfg.Kafka.Group}
}

// ForOtherGroup marks calls that are about a consumer group other than the pipeline's own. A
// stand-alone keeper, whose pipeline file has no sources, accepts such calls from any pipeline.
func ForOtherGroup(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, otherGroupHeader, "true")
}

// pipelineName identifies a pipeline by its name and its consumer group.
type pipelineName struct{ pipeline, group string }

// describe names the pipeline in an error that contrasts it with other. The group is left out if it
// equals the pipeline's name, and the two pipelines have different names.
func (n pipelineName) describe(other pipelineName) string {
	if n.group == n.pipeline && n.pipeline != other.pipeline {
		return fmt.Sprintf("pipeline %.200q", n.pipeline)
	}
	return fmt.Sprintf("pipeline %.200q with kafka.group %.200q", n.pipeline, n.group)
}

// pipelineCheck refuses the calls that are meant for another pipeline's service.
type pipelineCheck struct {
	own        pipelineName
	service    string
	standAlone bool
}

func newPipelineCheck(cfg *config.Config, service string) pipelineCheck {
	return pipelineCheck{pipelineName{cfg.Name(), cfg.Kafka.Group}, service, service == config.OffsetKeeper && len(cfg.Sources) == 0}
}

// check accepts a call that names this pipeline, or that names no pipeline. The error reveals this
// pipeline's name only to an authenticated caller.
func (c pipelineCheck) check(headers metadata.MD, authenticated bool) error {
	caller := c.own
	if names := headers[pipelineHeader]; len(names) > 0 && names[0] != c.own.pipeline {
		caller = pipelineName{names[0], names[0]}
	}
	if groups := headers[groupHeader]; len(groups) > 0 {
		caller.group = groups[0]
	}
	if caller == c.own || c.standAlone && len(headers[otherGroupHeader]) > 0 {
		return nil
	}
	owner := "another pipeline"
	if authenticated {
		owner = c.own.describe(caller)
	}
	return Errorf(codes.FailedPrecondition, reasonWrongPipeline,
		"the %[1]s that answers belongs to %[2]s, not to %[3]s; give each its own services.%[1]s.listen and services.%[1]s.address",
		c.service, owner, caller.describe(c.own))
}
