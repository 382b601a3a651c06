package main

import (
	"context"
	"errors"
	"log"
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

// createTopic keeps trying while the cluster starts.
func createTopic(ctx context.Context, o options, client *kgo.Client) {
	for {
		_, err := kadm.NewClient(client).CreateTopic(ctx, int32(o.partitions), replicas, o.topicConfig, o.topic)
		if err == nil {
			return
		}
		// Until all three brokers have registered, there are too few for the replicas.
		if refusal, ok := errors.AsType[*kerr.Error](err); ok && !refusal.Retriable && refusal != kerr.InvalidReplicationFactor {
			check("creating the topic", err)
		}
		time.Sleep(retryDelay)
	}
}

// deleteTopic first checks that the topic holds just the records that were sent.
func deleteTopic(ctx context.Context, o options, client *kgo.Client, sent int64) {
	admin := kadm.NewClient(client)
	ends, err := admin.ListEndOffsets(ctx, o.topic)
	check("listing offsets", errors.Join(err, ends.Error()))
	var stored int64
	ends.Each(func(end kadm.ListedOffset) { stored += end.Offset })
	if stored != sent {
		log.Fatalf("%d records were sent, but the topic holds %d", sent, stored)
	}
	_, err = admin.DeleteTopic(ctx, o.topic)
	check("deleting the topic", err)
}

// firstWrite returns as soon as a cluster that is still starting has acknowledged a record.
func firstWrite(ctx context.Context, o options) {
	client := newClient(o)
	createTopic(ctx, o, client)
	check("writing", client.ProduceSync(ctx, kgo.StringRecord("first")).FirstErr())
}
