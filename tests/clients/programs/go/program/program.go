// Package program is the command line in the suite's README, for the Go clients.
package program

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
)

// Target is the cluster and topic that a command works on.
type Target struct {
	Brokers []string
	Topic   string
}

// Record is one line of input. Its value may be nil.
type Record struct{ Key, Value []byte }

// Client is one library's way of doing the three commands.
type Client interface {
	Create(target Target, partitions int32) error
	Produce(target Target, codec string, records []Record) error
	// Consume reads until ctx ends, then commits and leaves the group.
	Consume(ctx context.Context, target Target, group string) error
}

// Main runs the command in os.Args.
func Main(client Client) {
	target := Target{Brokers: strings.Split(os.Args[2], ","), Topic: os.Args[3]}
	if err := run(client, os.Args[1], target, os.Args[4]); err != nil {
		log.Fatal(err)
	}
}

func run(client Client, command string, target Target, argument string) error {
	switch command {
	case "create":
		partitions, err := strconv.ParseInt(argument, 10, 32)
		if err != nil {
			return err
		}
		return client.Create(target, int32(partitions))
	case "produce":
		input, err := io.ReadAll(os.Stdin)
		if err != nil {
			return err
		}
		return client.Produce(target, argument, parse(input))
	case "consume":
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		return client.Consume(ctx, target, argument)
	}
	return fmt.Errorf("no command named %q", command)
}

func parse(input []byte) (records []Record) {
	for line := range bytes.Lines(input) {
		key, value, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte("\t"))
		if len(value) == 0 {
			value = nil
		}
		records = append(records, Record{key, value})
	}
	return records
}

// Print writes one line of output. Each header is NAME=VALUE.
func Print(partition int32, offset int64, headers []string, key, value []byte) {
	if value == nil {
		value = []byte("NULL")
	}
	fmt.Printf("%d\t%d\t%s\t%s\t%s\n", partition, offset, strings.Join(headers, ","), key, value)
}
