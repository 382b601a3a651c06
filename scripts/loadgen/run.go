package main

import (
	"context"
	"crypto/rand"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// leadIn is untimed load before the window, in which buffers grow and queues reach their steady length.
const leadIn = 500 * time.Millisecond

// run is what the producers, the consumer and the stopwatch share.
type run struct {
	options
	epoch time.Time
	value []byte

	sent, acknowledged, received atomic.Int64
	// progress is signalled when received grows.
	progress chan struct{}
	// timing is set for the window, and stopping after it.
	timing, stopping atomic.Bool
}

// result describes one window. Times are in seconds, and an offset commit counts as a record.
type result struct {
	Seconds   float64 `json:"seconds"`
	Records   int64   `json:"records"`
	Bytes     int64   `json:"bytes"`
	BrokerCPU float64 `json:"broker_cpu"`
	ClientCPU float64 `json:"client_cpu"`
	// At a fixed pace: from when a record was due until it was consumed, and until it was given to the producer.
	P50     float64 `json:"p50"`
	P99     float64 `json:"p99"`
	LateP99 float64 `json:"late_p99"`
}

func newRun(o options) *run {
	value := make([]byte, o.recordBytes-stampBytes)
	rand.Read(value)
	return &run{options: o, epoch: time.Now(), value: value, progress: make(chan struct{}, 1)}
}

func (r *run) now() time.Duration { return time.Since(r.epoch) }

func (r *run) measureRecords(ctx context.Context) result {
	admin := newClient(r.options)
	createTopic(ctx, r.options, admin)

	producers := make([]*producer, r.producers)
	for id := range producers {
		producers[id] = newProducer(r, id)
	}
	inParallel(producers, func(p *producer) { p.connect(ctx) }).Wait()
	reader := &consumer{run: r}
	if r.consumer {
		reader.start(ctx)
		r.waitForBacklog(0)
	}

	producing := inParallel(producers, func(p *producer) { p.produce(ctx) })
	measured := r.timeWindow()
	producing.Wait()

	if !r.consumer {
		reader.start(ctx)
	}
	r.waitForBacklog(0)
	latencies := reader.stop()
	stored := r.sent.Load()
	if r.pace == transactional {
		// A transaction has one record in each of its partitions, and so as many markers as records.
		stored *= 2
	}
	deleteTopic(ctx, r.options, admin, stored)

	var lateness []time.Duration
	for _, p := range producers {
		lateness = append(lateness, p.lateness...)
	}
	measured.P50, measured.P99 = percentile(latencies, 50).Seconds(), percentile(latencies, 99).Seconds()
	measured.LateP99 = percentile(lateness, 99).Seconds()
	return measured
}

// timeWindow lets a running load go through the lead-in and the window, and then tells it to stop.
func (r *run) timeWindow() result {
	r.pause(leadIn, r.maxBytes/8)
	before := r.counters()
	r.timing.Store(true)
	r.pause(r.window, r.maxBytes)
	r.timing.Store(false)
	after := r.counters()
	r.stopping.Store(true)
	return r.between(before, after)
}

func (r *run) between(before, after counters) result {
	records := after.records - before.records
	return result{
		Seconds:   (after.time - before.time).Seconds(),
		Records:   records,
		Bytes:     records * int64(r.recordBytes),
		BrokerCPU: (after.brokerCPU - before.brokerCPU).Seconds(),
		ClientCPU: (after.clientCPU - before.clientCPU).Seconds(),
	}
}

// pause lasts for the duration, or until the run has sent that many bytes in all.
func (r *run) pause(duration time.Duration, bytes int64) {
	for end := r.now() + duration; r.now() < end && r.sent.Load()*int64(r.recordBytes) < bytes; {
		time.Sleep(20 * time.Millisecond)
	}
}

// waitForBacklog returns once no more than that many records have been sent but not received.
func (r *run) waitForBacklog(records int64) {
	for r.sent.Load()-r.received.Load() > records {
		<-r.progress
	}
	// Pass the signal on to any other producer that waits.
	signal(r.progress)
}

func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

type counters struct {
	time, brokerCPU, clientCPU time.Duration
	records                    int64
}

// counters counts a record as done when it is consumed or, with no consumer, acknowledged.
func (r *run) counters() counters {
	now := counters{time: r.now(), clientCPU: cpuTime(os.Getpid()), records: r.acknowledged.Load()}
	if r.consumer {
		now.records = r.received.Load()
	}
	for _, pid := range r.pids {
		now.brokerCPU += cpuTime(pid)
	}
	return now
}

func inParallel(producers []*producer, work func(*producer)) *sync.WaitGroup {
	var group sync.WaitGroup
	for _, p := range producers {
		group.Go(func() { work(p) })
	}
	return &group
}

func percentile(samples []time.Duration, percent int) time.Duration {
	if len(samples) == 0 {
		return 0
	}
	slices.Sort(samples)
	return samples[len(samples)*percent/100]
}
