package rpc

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// The metadata in which a caller names its pipeline. A group's name may be any text, which gRPC allows only under -bin.
const (
	pipelineHeader   = "shunt-pipeline"
	groupHeader      = "shunt-group-bin"
	otherGroupHeader = "shunt-other-group"
)

const reasonWrongPipeline = "WRONG_PIPELINE"

// pipelineHeaders returns what a caller sends with each call.
func pipelineHeaders(cfg *config.Config) callHeaders {
	return callHeaders{pipelineHeader: cfg.Name(), groupHeader: cfg.Kafka.Group}
}

// ForOtherGroup marks calls that are about a consumer group other than the pipeline's own.
// A stand-alone keeper, whose file has no sources, takes those from any pipeline.
func ForOtherGroup(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, otherGroupHeader, "true")
}

// pipelineName is what tells two deployments apart.
type pipelineName struct{ pipeline, group string }

// describe adds the group where the pipeline's name doesn't tell it.
func (n pipelineName) describe(other pipelineName) string {
	if n.group == n.pipeline && n.pipeline != other.pipeline {
		return fmt.Sprintf("pipeline %.200q", n.pipeline)
	}
	return fmt.Sprintf("pipeline %.200q with kafka.group %.200q", n.pipeline, n.group)
}

// pipelineCheck keeps a service from acting for another pipeline's callers.
type pipelineCheck struct {
	own        pipelineName
	service    string
	standAlone bool
}

func newPipelineCheck(cfg *config.Config, service string) pipelineCheck {
	return pipelineCheck{pipelineName{cfg.Name(), cfg.Kafka.Group}, service, service == config.OffsetKeeper && len(cfg.Sources) == 0}
}

// admit lets in a caller that names this pipeline, or none. Only a trusted caller learns this pipeline's name.
func (c pipelineCheck) admit(headers metadata.MD, trusted bool) error {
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
	if trusted {
		owner = c.own.describe(caller)
	}
	return Errorf(codes.FailedPrecondition, reasonWrongPipeline,
		"the %[1]s that answers belongs to %[2]s, not to %[3]s; give each its own services.%[1]s.listen and services.%[1]s.address",
		c.service, owner, caller.describe(c.own))
}
