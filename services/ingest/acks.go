package ingest

import (
	"errors"
	"io"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

// receiveAcks handles the router's replies until the stream ends. An ack moves the acked offsets in progress,
// and commitLoop commits them later. receiveAcks returns nil if the router closed the stream with no error,
// as it does after a drain.
func (st *stream) receiveAcks() error {
	for {
		resp, err := st.routerStream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return callError(config.Router, err)
		}
		switch reply := resp.GetReply().GetKind().(type) {
		case *flowv1.Reply_Drain:
			st.stopReading(errDraining)
		case *flowv1.Reply_Ack:
			st.progress.ack(reply.Ack.Sequence, time.Now())
			st.stampCount.Store(reply.Ack.Stamps)
			st.setHealthy()
			select {
			case st.windowShrank <- struct{}{}:
			default:
			}
		}
	}
}

// setHealthy records that the stream works, and clears the errors of earlier streams from the status.
func (st *stream) setHealthy() {
	if !st.healthy.Swap(true) {
		st.streamErrors.End(st.log, "flowing again")
	}
}
