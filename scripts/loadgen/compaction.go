package main

import (
	"context"
	"encoding/binary"
	"log"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// A cleaner cannot be stopped after a window, so the window sets how much it is given.
	dirtyBytesPerSecond = 100e6
	recordsPerKey       = 4
	// The cleaners are taken to be done once no replica has changed size for this long.
	quietTime = 2 * time.Second
	sizePoll  = 50 * time.Millisecond
)

type replica struct{ broker, partition int32 }

// measureCompaction fills a topic, turns compaction on, and times it until every replica is clean.
func (r *run) measureCompaction(ctx context.Context) result {
	r.topicConfig["segment.bytes"] = new("16777216")
	r.topicConfig["segment.ms"] = new("600000")
	client := newClient(r.options, kgo.ProducerLinger(10*time.Millisecond))
	admin := kadm.NewClient(client)
	createTopic(ctx, r.options, client)
	records := int(min(r.window.Seconds()*dirtyBytesPerSecond, float64(r.maxBytes))) / r.recordBytes
	latest := r.writeKeys(ctx, client, records)
	dirty, _ := r.settledSizes(ctx, admin, func(replica, int64) bool { return true })

	before := r.counters()
	altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, r.topic)
	check("turning compaction on", err)
	check("turning compaction on", altered[0].Err)
	_, after := r.settledSizes(ctx, admin, func(at replica, size int64) bool { return size < dirty[at]/2 })

	r.checkKeys(ctx, latest)
	deleteTopic(ctx, r.options, client, int64(records+r.partitions))
	after.records = int64(records)
	return r.between(before, after)
}

// writeKeys writes records with random keys, each numbered in its value, and returns the last number of each key.
func (r *run) writeKeys(ctx context.Context, client *kgo.Client, records int) map[uint64]uint64 {
	latest := map[uint64]uint64{}
	random := rand.New(rand.NewPCG(0, 0))
	promise := func(_ *kgo.Record, err error) { check("writing", err) }
	for number := range uint64(records) {
		key := random.Uint64N(uint64(records/recordsPerKey + 1))
		latest[key] = number
		bytes := append(make([]byte, stampBytes, r.recordBytes), r.value...)
		binary.LittleEndian.PutUint64(bytes, key)
		binary.LittleEndian.PutUint64(bytes[stampBytes:], number)
		partition := int32(key % uint64(r.partitions))
		client.Produce(context.Background(), &kgo.Record{Key: bytes[:stampBytes], Value: bytes[stampBytes:], Partition: partition}, promise)
	}
	check("writing", client.Flush(ctx))
	// The last segment is never compacted, so a record from beyond segment.ms begins another.
	for partition := range int32(r.partitions) {
		last := &kgo.Record{Key: []byte("end"), Value: []byte{}, Partition: partition, Timestamp: time.Now().Add(20 * time.Minute)}
		check("writing", client.ProduceSync(ctx, last).FirstErr())
	}
	return latest
}

// settledSizes waits until every replica's size is acceptable and steady. It returns those, and when the last changed.
func (r *run) settledSizes(ctx context.Context, admin *kadm.Client, accept func(replica, int64) bool) (map[replica]int64, counters) {
	var wanted kadm.TopicsSet
	for partition := range int32(r.partitions) {
		wanted.Add(r.topic, partition)
	}
	var known map[replica]int64
	var changed counters
	for ; ; time.Sleep(sizePoll) {
		dirs, err := admin.DescribeAllLogDirs(ctx, wanted)
		check("describing log directories", err)
		sizes, accepted := map[replica]int64{}, 0
		dirs.Each(func(dir kadm.DescribedLogDir) {
			dir.Topics.Each(func(p kadm.DescribedLogDirPartition) {
				at := replica{p.Broker, p.Partition}
				if sizes[at] = p.Size; accept(at, p.Size) {
					accepted++
				}
			})
		})
		if !maps.Equal(sizes, known) {
			known, changed = sizes, r.counters()
		} else if accepted == replicas*r.partitions && r.now()-changed.time >= quietTime {
			return known, changed
		}
	}
}

// checkKeys reads the topic, which must hold the last record of each key and no other.
func (r *run) checkKeys(ctx context.Context, latest map[uint64]uint64) {
	client := newClient(r.options, kgo.ConsumeTopics(r.topic))
	defer client.Close()
	for unfinished := r.partitions; unfinished > 0; {
		fetches := client.PollFetches(ctx)
		check("reading", fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			if len(record.Key) != stampBytes {
				unfinished--
				return
			}
			key := binary.LittleEndian.Uint64(record.Key)
			if number, found := latest[key]; !found || number != binary.LittleEndian.Uint64(record.Value) {
				log.Fatalf("partition %d, offset %d: compaction left a record that was replaced", record.Partition, record.Offset)
			}
			delete(latest, key)
		})
	}
	if len(latest) > 0 {
		log.Fatalf("compaction lost %d keys", len(latest))
	}
}
