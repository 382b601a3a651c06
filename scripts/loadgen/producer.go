package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// backlogBytes is how far a batched producer may run ahead of the consumer. It fills franz-go's five requests
// in flight with full batches, yet what a window writes is what it reads.
const backlogBytes = 32 << 20

const (
	transactional         = "transactional"
	recordsPerTransaction = 2
)

var paces = map[string]func(*producer, context.Context){
	"serial":      (*producer).serial,
	"fixed":       (*producer).fixed,
	"batched":     (*producer).batched,
	transactional: (*producer).transactional,
}

// producer is one client with its own connections. It writes to the partitions in turn.
type producer struct {
	*run
	client   *kgo.Client
	id       int
	count    int
	lateness []time.Duration
}

func newProducer(r *run, id int) *producer {
	var more []kgo.Opt
	if r.pace == "batched" {
		more = append(more, kgo.ProducerLinger(10*time.Millisecond))
	}
	if r.pace == transactional {
		more = append(more, kgo.TransactionalID(fmt.Sprintf("%s-%d", r.topic, id)))
	}
	return &producer{run: r, client: newClient(r.options, more...), id: id}
}

// connect writes to every partition, so that connections and files are open before any timing.
func (p *producer) connect(ctx context.Context) {
	if p.pace == transactional {
		// The coordinator may be loading.
		insist("getting a producer id", func() error { _, _, err := p.client.ProducerID(ctx); return err })
		p.transact(ctx, p.partitions)
		return
	}
	for range p.partitions {
		p.send(ctx, 0, p.onAcknowledged)
	}
	check("writing", p.client.Flush(ctx))
}

func (p *producer) produce(ctx context.Context) {
	// franz-go watches a record's context if it can end. The run as a whole has a deadline already.
	paces[p.pace](p, context.WithoutCancel(ctx))
	check("writing", p.client.Flush(ctx))
	p.client.Close()
}

// serial sends a record when the last has been acknowledged, so each is a request of its own.
func (p *producer) serial(ctx context.Context) {
	acknowledged := make(chan struct{}, 1)
	promise := func(record *kgo.Record, err error) {
		p.onAcknowledged(record, err)
		acknowledged <- struct{}{}
	}
	for !p.stopping.Load() {
		p.send(ctx, 0, promise)
		<-acknowledged
	}
}

// fixed sends on a schedule that a slow broker does not delay.
func (p *producer) fixed(ctx context.Context) {
	period, promise := time.Second/time.Duration(p.rate), p.onAcknowledged
	ticks := newTicker()
	due := p.now()
	ticks.start(period)
	defer ticks.stop()
	for !p.stopping.Load() {
		for range ticks.wait() {
			due += period
			if p.timing.Load() {
				p.lateness = append(p.lateness, p.now()-due)
				p.send(ctx, due, promise)
			} else {
				p.send(ctx, 0, promise)
			}
		}
	}
}

// batched sends as fast as the consumer receives.
func (p *producer) batched(ctx context.Context) {
	promise := p.onAcknowledged
	for !p.stopping.Load() {
		p.waitForBacklog(backlogBytes / int64(p.recordBytes))
		p.send(ctx, 0, promise)
	}
}

// transactional begins a transaction when the last has been committed.
func (p *producer) transactional(ctx context.Context) {
	for !p.stopping.Load() {
		p.transact(ctx, recordsPerTransaction)
	}
}

// transact counts its records as acknowledged once they are committed.
func (p *producer) transact(ctx context.Context, records int) {
	check("beginning a transaction", p.client.BeginTransaction())
	for range records {
		p.send(ctx, 0, func(_ *kgo.Record, err error) { check("writing", err) })
	}
	check("writing", p.client.Flush(ctx))
	check("committing a transaction", p.client.EndTransaction(ctx, kgo.TryCommit))
	p.acknowledged.Add(int64(records))
}

func (p *producer) send(ctx context.Context, due time.Duration, promise func(*kgo.Record, error)) {
	// One allocation holds the record and its key.
	keyed := new(struct {
		kgo.Record
		key [stampBytes]byte
	})
	stamp{producer: uint32(p.id), sequence: uint32(p.count / p.partitions), due: due}.encode(keyed.key[:])
	keyed.Key, keyed.Value, keyed.Partition = keyed.key[:], p.value, int32((p.id+p.count)%p.partitions)
	p.count++
	p.sent.Add(1)
	p.client.Produce(ctx, &keyed.Record, promise)
}

func (p *producer) onAcknowledged(_ *kgo.Record, err error) {
	check("writing", err)
	p.acknowledged.Add(1)
}
