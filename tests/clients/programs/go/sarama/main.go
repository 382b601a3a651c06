// Sarama, behind the command line in the suite's README.
package main

import (
	"context"
	"time"

	"github.com/IBM/sarama"

	"clients/program"
)

func main() { program.Main(client{}) }

type client struct{}

func (client) Create(target program.Target, partitions int32) error {
	admin, err := sarama.NewClusterAdmin(target.Brokers, sarama.NewConfig())
	if err != nil {
		return err
	}
	defer admin.Close()
	return admin.CreateTopic(target.Topic, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 3}, false)
}

func (client) Produce(target program.Target, codec string, input []program.Record) error {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer(target.Brokers, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, record := range input {
		messages = append(messages, &sarama.ProducerMessage{
			Topic:   target.Topic,
			Key:     sarama.ByteEncoder(record.Key),
			Value:   sarama.ByteEncoder(record.Value),
			Headers: []sarama.RecordHeader{{Key: []byte("codec"), Value: []byte(codec)}},
		})
	}
	return producer.SendMessages(messages)
}

func (client) Consume(ctx context.Context, target program.Target, group string) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 300 * time.Millisecond
	member, err := sarama.NewConsumerGroup(target.Brokers, group, config)
	if err != nil {
		return err
	}
	// Each call lasts for one generation of the group.
	for ctx.Err() == nil {
		if err := member.Consume(ctx, []string{target.Topic}, printer{}); err != nil {
			return err
		}
	}
	return member.Close()
}

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		var headers []string
		for _, header := range message.Headers {
			headers = append(headers, string(header.Key)+"="+string(header.Value))
		}
		program.Print(message.Partition, message.Offset, headers, message.Key, message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}
