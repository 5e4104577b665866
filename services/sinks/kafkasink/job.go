package kafkasink

import (
	"context"
	"maps"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// job is a send or a commit that runs in the background. A StreamWriter has at most one job, so jobs reach Kafka in order.
type job struct {
	cancel context.CancelFunc
	// err is set before done is closed.
	done chan struct{}
	err  error
}

// startJob runs work in the background. The job does not end with the stream's context, because
// a request that is cut off has an unknown result, and the transaction could then not be aborted.
func (s *StreamWriter) startJob(work func(context.Context) error) {
	ctx, cancel := context.WithCancel(s.connections.healthy)
	j := &job{cancel: cancel, done: make(chan struct{})}
	s.job = j
	go func() {
		defer cancel()
		j.err = work(ctx)
		close(j.done)
	}()
}

// WorthSending says whether enough records have been written for a produce request.
func (s *StreamWriter) WorthSending() bool { return s.accumulator.worthSending() }

// Full says that the written records take as much memory as they may. The caller must start a job before it writes more.
func (s *StreamWriter) Full() bool { return s.accumulator.full() }

// StartSend starts to send the written records, as part of the open transaction. FinishJob must have been called for the previous job.
func (s *StreamWriter) StartSend() {
	partitions := s.accumulator.take()
	s.startJob(func(ctx context.Context) error { return s.producer.send(ctx, partitions) })
}

// StartCommit starts to make the written records visible, and to move the marks past them, in one transaction.
// FinishJob must have been called for the previous job.
func (s *StreamWriter) StartCommit() {
	partitions, marks := s.accumulator.take(), s.moved
	// Later writes may already count on these marks, because the stream ends if the commit fails.
	maps.Copy(s.marks, marks)
	s.moved = mark.Positions{}
	s.startJob(func(ctx context.Context) error { return s.commit(ctx, partitions, marks) })
}

// JobDone returns a channel that is closed when the job has ended. It returns nil if there is no job, or if FinishJob has been called for the job.
func (s *StreamWriter) JobDone() <-chan struct{} {
	if s.job == nil {
		return nil
	}
	return s.job.done
}

// FinishJob waits for the job, if there is one, and returns the job's result.
func (s *StreamWriter) FinishJob(ctx context.Context) error {
	err := s.awaitJob(ctx)
	if err == nil {
		s.job = nil
	}
	return err
}

// awaitJob is FinishJob for use within Write. The caller of Write still sees that the job has ended.
func (s *StreamWriter) awaitJob(ctx context.Context) error {
	if s.job == nil {
		return nil
	}
	select {
	case <-s.job.done:
		return s.job.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// commitNow commits everything that has been written, and waits for the result. If there was a
// job before, the commit takes its position, so that the caller of Write still sees a job that has ended.
func (s *StreamWriter) commitNow(ctx context.Context) error {
	hadJob := s.job != nil
	if err := s.awaitJob(ctx); err != nil {
		return err
	}
	if s.StartCommit(); hadJob {
		return s.awaitJob(ctx)
	}
	return s.FinishJob(ctx)
}

// TransactionStart returns when the latest transaction began, or the zero time.
func (s *StreamWriter) TransactionStart() time.Time {
	if start := s.producer.transactionStart.Load(); start != nil {
		return *start
	}
	return time.Time{}
}

// Close gives a running job a moment to end, tries to abort an open transaction, and closes the producer.
func (s *StreamWriter) Close() {
	if s.job != nil {
		timeout := time.AfterFunc(abortTimeout, s.job.cancel)
		<-s.job.done
		timeout.Stop()
	}
	if s.connections.err() == nil {
		s.producer.abort()
	}
	s.producer.client.Close()
}
