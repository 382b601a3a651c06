package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// committer is a group of its own, which commits one partition's offset when the last commit has been answered.
type committer struct {
	client  *kgo.Client
	request *kmsg.OffsetCommitRequest
	offset  *int64
}

func (r *run) measureCommits(ctx context.Context) result {
	admin := newClient(r.options)
	topicID := createTopic(ctx, r.options, admin)

	committers := make([]committer, r.groups)
	for id := range committers {
		partition := kmsg.NewOffsetCommitRequestTopicPartition()
		partition.Partition = int32(id % r.partitions)
		request := kmsg.NewPtrOffsetCommitRequest()
		request.Group = fmt.Sprintf("%s-%d", r.topic, id)
		request.Topics = []kmsg.OffsetCommitRequestTopic{
			{Topic: r.topic, TopicID: topicID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{partition}},
		}
		committers[id] = committer{newClient(r.options), request, &request.Topics[0].Partitions[0].Offset}
		// The coordinator may be loading, or may not have heard of the topic.
		insist("committing", func() error { return committers[id].commit(ctx) })
	}

	var committing sync.WaitGroup
	for _, c := range committers {
		committing.Go(func() {
			for ctx := context.WithoutCancel(ctx); !r.stopping.Load(); r.acknowledged.Add(1) {
				check("committing", c.commit(ctx))
			}
		})
	}
	measured := r.timeWindow()
	committing.Wait()

	for id, c := range committers {
		stored, err := kadm.NewClient(c.client).FetchOffsets(ctx, c.request.Group)
		check("fetching offsets", errors.Join(err, stored.Error()))
		if found, _ := stored.Lookup(r.topic, int32(id%r.partitions)); found.At != *c.offset {
			log.Fatalf("group %s committed offset %d, but has %d", c.request.Group, *c.offset, found.At)
		}
	}
	deleteTopic(ctx, r.options, admin, 0)
	return measured
}

func (c committer) commit(ctx context.Context) error {
	*c.offset++
	reply, err := c.request.RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
}
