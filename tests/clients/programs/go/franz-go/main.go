// franz-go, behind the command line in the suite's README.
package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"clients/program"
)

func main() { program.Main(franz{}) }

type franz struct{}

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func (franz) Create(target program.Target, partitions int32) error {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(target.Brokers...))
	if err != nil {
		return err
	}
	defer admin.Close()
	_, err = admin.CreateTopic(context.Background(), partitions, 3, nil, target.Topic)
	return err
}

func (franz) Produce(target program.Target, codec string, input []program.Record) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(target.Brokers...), kgo.ProducerBatchCompression(codecs[codec]))
	if err != nil {
		return err
	}
	defer client.Close()
	headers := []kgo.RecordHeader{{Key: "codec", Value: []byte(codec)}}
	var records []*kgo.Record
	for _, record := range input {
		records = append(records, &kgo.Record{Topic: target.Topic, Key: record.Key, Value: record.Value, Headers: headers})
	}
	return client.ProduceSync(context.Background(), records...).FirstErr()
}

func (franz) Consume(ctx context.Context, target program.Target, group string) error {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(target.Brokers...),
		kgo.ConsumeTopics(target.Topic),
		kgo.ConsumerGroup(group),
		kgo.HeartbeatInterval(300*time.Millisecond),
		// A newly assigned partition waits for the fetch that is already parked.
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
	)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(show)
		if err := client.CommitUncommittedOffsets(context.Background()); err != nil {
			return err
		}
		client.AllowRebalance()
	}
}

func show(record *kgo.Record) {
	var headers []string
	for _, header := range record.Headers {
		headers = append(headers, header.Key+"="+string(header.Value))
	}
	program.Print(record.Partition, record.Offset, headers, record.Key, record.Value)
}
