package main

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// consumer reads every partition, without a group, and checks each record against the last from its producer.
type consumer struct {
	*run
	client  *kgo.Client
	reading sync.WaitGroup
	// next holds the sequence to expect, for each producer and partition.
	next      []uint32
	latencies []time.Duration
}

func (c *consumer) start(ctx context.Context) {
	c.next = make([]uint32, c.producers*c.partitions)
	isolation := kgo.ReadUncommitted()
	if c.pace == transactional {
		isolation = kgo.ReadCommitted()
	}
	c.client = newClient(c.options, kgo.ConsumeTopics(c.topic), kgo.FetchIsolationLevel(isolation))
	c.reading.Go(func() {
		for {
			fetches := c.client.PollFetches(ctx)
			if fetches.IsClientClosed() {
				return
			}
			check("reading", fetches.Err())
			now := c.now()
			fetches.EachRecord(func(record *kgo.Record) { c.receive(record, now) })
			c.received.Add(int64(fetches.NumRecords()))
			signal(c.progress)
		}
	})
}

// stop returns the latency of each record that was due in the window.
func (c *consumer) stop() []time.Duration {
	c.client.Close()
	c.reading.Wait()
	return c.latencies
}

// receive leaves the value's content to the batch's checksum, which franz-go verifies.
func (c *consumer) receive(record *kgo.Record, now time.Duration) {
	if len(record.Key) != stampBytes || len(record.Value) != len(c.value) {
		log.Fatalf("partition %d, offset %d: the record has the wrong size", record.Partition, record.Offset)
	}
	stamp := decodeStamp(record.Key)
	next := &c.next[int(stamp.producer)*c.partitions+int(record.Partition)]
	if stamp.sequence != *next {
		log.Fatalf("partition %d, offset %d: expected record %d of producer %d, but got record %d",
			record.Partition, record.Offset, *next, stamp.producer, stamp.sequence)
	}
	*next++
	if stamp.due != 0 {
		c.latencies = append(c.latencies, now-stamp.due)
	}
}
