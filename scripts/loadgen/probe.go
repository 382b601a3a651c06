package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"
)

const (
	probeInterval = 10 * time.Millisecond
	// These replace franz-go's timeouts of 10 s, which would hide how soon a cluster recovers. A broker has the first
	// to acknowledge a write, and a connection or a reply has the second to arrive.
	writeTimeout   = 400 * time.Millisecond
	networkTimeout = 100 * time.Millisecond
)

// probe writes to each partition, one record at a time, until the window ends. For each acknowledgement it prints the
// partition and the time on the system's monotonic clock.
func probe(ctx context.Context, o options) {
	client := newClient(o,
		kgo.ProduceRequestTimeout(writeTimeout),
		kgo.RequestTimeoutOverhead(networkTimeout),
		kgo.DialTimeout(networkTimeout),
	)
	end := time.Now().Add(o.window)
	var writers sync.WaitGroup
	for partition := range int32(o.partitions) {
		writers.Go(func() {
			for offset := int64(0); time.Now().Before(end); offset++ {
				record := &kgo.Record{Partition: partition, Value: make([]byte, o.recordBytes)}
				check("writing", client.ProduceSync(ctx, record).FirstErr())
				if record.Offset != offset {
					log.Fatalf("record %d of partition %d got offset %d", offset, partition, record.Offset)
				}
				var now unix.Timespec
				check("reading the clock", unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
				fmt.Println(partition, time.Duration(now.Nano()).Seconds())
				time.Sleep(probeInterval)
			}
		})
	}
	writers.Wait()
}
