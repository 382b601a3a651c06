package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// backlogBytes is how far a batched producer may run ahead of the consumer. It fills franz-go's five requests
// in flight with full batches, yet what a window writes is what it reads.
const backlogBytes = 32 << 20

var paces = map[string]func(*producer, context.Context){
	"serial":  (*producer).serial,
	"fixed":   (*producer).fixed,
	"batched": (*producer).batched,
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
	return &producer{run: r, client: newClient(r.options, more...), id: id}
}

// connect writes to every partition, so that connections and files are open before any timing.
func (p *producer) connect(ctx context.Context) {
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
