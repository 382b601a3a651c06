package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ownership follows which member of a group has each partition, as the members themselves see it.
type ownership struct {
	sync.Mutex
	owners map[int32]int
	counts []int
	// settled is signalled whenever each member has its fair share, and no partition is left over.
	settled    chan struct{}
	partitions int
}

// measureGroup starts all members of a KIP-848 group at once, and times it until they share the partitions evenly.
func (r *run) measureGroup(ctx context.Context) result {
	client := newClient(r.options)
	admin := kadm.NewClient(client)
	createTopic(ctx, r.options, client)
	insist("waiting for leaders", func() error { _, err := endOffsets(ctx, r.options, client); return err })
	insist("waiting for the coordinator", func() error { _, err := admin.FetchOffsets(ctx, r.topic); return err })

	owned := &ownership{owners: map[int32]int{}, counts: make([]int, r.members), settled: make(chan struct{}, 1), partitions: r.partitions}
	before := r.counters()
	members := make([]*kgo.Client, r.members)
	for id := range members {
		members[id] = newClient(r.options,
			kgo.ConsumerGroup(r.topic), kgo.ConsumeTopics(r.topic), kgo.ServerSideBalancer(), kgo.DisableAutoCommit(),
			kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, given map[string][]int32) { owned.take(id, given[r.topic]) }),
			kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, taken map[string][]int32) { owned.release(id, taken[r.topic]) }),
			kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) { log.Fatalf("member %d was expelled", id) }),
		)
	}
	<-owned.settled
	after := r.counters()

	// franz-go would fall back to the classic protocol without a word.
	described, err := admin.DescribeConsumerGroups(ctx, r.topic)
	check("describing the group", errors.Join(err, described.Error()))
	if found := len(described[r.topic].Members); found != r.members {
		log.Fatalf("the group has %d members, and not %d", found, r.members)
	}
	var leaving sync.WaitGroup
	for _, member := range members {
		leaving.Go(member.Close)
	}
	leaving.Wait()
	deleteTopic(ctx, r.options, client, 0)
	return r.between(before, after)
}

func (o *ownership) take(member int, partitions []int32) {
	o.Lock()
	defer o.Unlock()
	for _, partition := range partitions {
		if other, taken := o.owners[partition]; taken {
			log.Fatalf("members %d and %d both have partition %d", other, member, partition)
		}
		o.owners[partition] = member
	}
	o.counts[member] += len(partitions)
	if len(o.owners) == o.partitions && slices.Max(o.counts)-slices.Min(o.counts) <= 1 {
		signal(o.settled)
	}
}

func (o *ownership) release(member int, partitions []int32) {
	o.Lock()
	defer o.Unlock()
	for _, partition := range partitions {
		delete(o.owners, partition)
	}
	o.counts[member] -= len(partitions)
}
