package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	replicas = 3
	// retryDelay replaces franz-go's pauses of up to seconds, which would hide how soon a cluster is ready.
	retryDelay = 10 * time.Millisecond
)

// newClient returns a client that produces idempotently with acks=all, which is franz-go's default.
func newClient(o options, more ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(o.brokers...),
		kgo.DefaultProduceTopic(o.topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0),
		kgo.DisableClientMetrics(),
		kgo.UnknownTopicRetries(-1),
		kgo.MetadataMinAge(retryDelay),
		kgo.RetryBackoffFn(func(int) time.Duration { return retryDelay }),
	}, more...)...)
	check("configuring a client", err)
	return client
}

// insist repeats an attempt for as long as it fails in a way that may pass, or with an error that is excused.
func insist(doing string, attempt func() error, excused ...*kerr.Error) {
	for err := attempt(); err != nil; err = attempt() {
		if refusal, ok := errors.AsType[*kerr.Error](err); ok && !refusal.Retriable && !slices.Contains(excused, refusal) {
			check(doing, err)
		}
		time.Sleep(retryDelay)
	}
}

// createTopic keeps trying while the cluster starts. Until all three brokers have registered, there are too few.
func createTopic(ctx context.Context, o options, client *kgo.Client) (id kadm.TopicID) {
	insist("creating the topic", func() error {
		created, err := kadm.NewClient(client).CreateTopic(ctx, int32(o.partitions), replicas, o.topicConfig, o.topic)
		id = created.ID
		return err
	}, kerr.InvalidReplicationFactor)
	return id
}

// endOffsets returns their sum.
func endOffsets(ctx context.Context, o options, client *kgo.Client) (sum int64, err error) {
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, o.topic)
	ends.Each(func(end kadm.ListedOffset) { sum += end.Offset })
	return sum, errors.Join(err, ends.Error())
}

// deleteTopic first checks that the topic holds just the records that were sent.
func deleteTopic(ctx context.Context, o options, client *kgo.Client, sent int64) {
	stored, err := endOffsets(ctx, o, client)
	check("listing offsets", err)
	if stored != sent {
		log.Fatalf("%d records were sent, but the topic holds %d", sent, stored)
	}
	_, err = kadm.NewClient(client).DeleteTopic(ctx, o.topic)
	check("deleting the topic", err)
}

// firstWrite returns as soon as a cluster that is still starting has acknowledged a record.
func firstWrite(ctx context.Context, o options) {
	client := newClient(o)
	createTopic(ctx, o, client)
	check("writing", client.ProduceSync(ctx, kgo.StringRecord("first")).FirstErr())
}
