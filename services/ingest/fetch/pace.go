package fetch

import (
	"context"
	"time"
)

const (
	// maxLinger is the most latency that the pacer adds while acks arrive on time.
	maxLinger = 5 * time.Millisecond
	// fetchesPerDelay is how many fetches are sent in the time by which acks are late.
	fetchesPerDelay = 8
	// maxFetchGap is the longest pause that the pacer puts between two fetches, however late the acks are.
	maxFetchGap = time.Second
)

// Pacer delays fetch requests under light traffic, so that records collect at the broker and are not sent one
// by one. The later the acks arrive, the longer the delay.
//
// A fixed delay would not be enough. The router asks Redis about the table sets, first_seen and lookups once
// for each fetch, and does not merge fetches. With a slow Redis, the router would take fewer fetches per
// second than arrive, however few records each fetch holds.
type Pacer struct {
	commitInterval time.Duration
	ackDelay       func(now time.Time) time.Duration
	// lock lets the brokers' fetch loops wait one after another. The busy brokers thus share one rate, and
	// idle brokers use none of it. It is a channel so that the wait for it can be canceled.
	lock chan struct{}
}

// NewPacer returns a pacer for one stream. ackDelay returns how long the stream's acks currently take. They
// count as late by the time that exceeds commitInterval, the setting kafka.commit_interval.
func NewPacer(commitInterval time.Duration, ackDelay func(now time.Time) time.Duration) *Pacer {
	return &Pacer{commitInterval, ackDelay, make(chan struct{}, 1)}
}

// Wait returns when the next fetch request may be sent, or when ctx ends. A fetch loop calls it after a
// response that contained all of the broker's unread records. respondedAt is when that response arrived.
func (p *Pacer) Wait(ctx context.Context, respondedAt time.Time) {
	select {
	case p.lock <- struct{}{}:
	case <-ctx.Done():
		return
	}
	late := p.ackDelay(time.Now()) - p.commitInterval
	sleep(ctx, min(late/fetchesPerDelay, maxFetchGap))
	<-p.lock
	sleep(ctx, min(p.commitInterval/4, maxLinger)-time.Since(respondedAt))
}
