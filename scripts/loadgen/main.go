// Loadgen puts one workload on a cluster through franz-go, and prints what it measured as JSON.
//
// It shares a few cores with the brokers, so it spends as little as an application could: one thread runs
// Go code, values are never copied before the client encodes them, and garbage is collected seldom.
//
// A run makes a topic, writes through a lead-in and a timed window, checks that every record arrived once
// and in order, and deletes the topic. The other loads likewise check their outcome.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"
)

// patience bounds all of a run but its window.
const patience = 2 * time.Minute

var loads = map[string]func(*run, context.Context) result{
	"records":    (*run).measureRecords,
	"commits":    (*run).measureCommits,
	"compaction": (*run).measureCompaction,
	"group":      (*run).measureGroup,
}

type options struct {
	load        string
	brokers     []string
	pids        []int
	topic       string
	topicConfig map[string]*string
	partitions  int
	producers   int
	groups      int
	members     int
	recordBytes int
	pace        string
	rate        int
	consumer    bool
	window      time.Duration
	maxBytes    int64
	firstWrite  bool
	probe       bool
}

func parseOptions() options {
	o := options{topicConfig: map[string]*string{}}
	brokers := flag.String("brokers", "127.0.0.1:9092", "bootstrap addresses, separated by commas")
	flag.Func("pid", "a broker's process id, for its CPU time; repeat for each", func(text string) error {
		pid, err := strconv.Atoi(text)
		o.pids = append(o.pids, pid)
		return err
	})
	flag.StringVar(&o.load, "load", "records", "what to measure: records, commits, compaction or group")
	flag.StringVar(&o.topic, "topic", "bench", "the topic to create")
	flag.Func("config", "a topic config, as KEY=VALUE; repeat for each", func(text string) error {
		key, value, found := strings.Cut(text, "=")
		if !found {
			return errors.New("expected KEY=VALUE")
		}
		o.topicConfig[key] = &value
		return nil
	})
	flag.IntVar(&o.partitions, "partitions", 6, "the topic's partitions")
	flag.IntVar(&o.producers, "producers", 1, "producers, each with its own connections")
	flag.IntVar(&o.groups, "groups", 32, "groups that commit offsets")
	flag.IntVar(&o.members, "members", 100, "members of the group that is to settle")
	flag.IntVar(&o.recordBytes, "record-bytes", 200, "the size of a record's key and value together")
	flag.StringVar(&o.pace, "pace", "serial", "serial (one record at a time), fixed (see -rate), batched or transactional")
	flag.IntVar(&o.rate, "rate", 2000, "records a second from each producer, at a fixed pace")
	flag.BoolVar(&o.consumer, "consumer", false, "read while writing, instead of afterwards")
	flag.DurationVar(&o.window, "window", 6*time.Second, "how long to measure")
	flag.Int64Var(&o.maxBytes, "max-bytes", 2e9, "end the window early once this much is written, to spare the disk")
	flag.BoolVar(&o.firstWrite, "first-write", false, "only wait until a starting cluster acknowledges one record")
	flag.BoolVar(&o.probe, "probe", false, "only write to an existing topic, and print when each write is acknowledged")
	flag.Parse()
	o.brokers = strings.Split(*brokers, ",")

	switch {
	case loads[o.load] == nil:
		log.Fatalf("no load named %q", o.load)
	case paces[o.pace] == nil:
		log.Fatalf("no pace named %q", o.pace)
	case o.pace == "batched" && !o.consumer:
		log.Fatal("a batched pace follows its consumer, so it needs -consumer")
	case o.pace == transactional && o.partitions < recordsPerTransaction:
		log.Fatalf("a transaction needs %d partitions", recordsPerTransaction)
	case o.recordBytes < 2*stampBytes:
		log.Fatalf("-record-bytes must be at least %d", 2*stampBytes)
	case min(o.partitions, o.producers, o.groups, o.members, o.rate) < 1 || o.window <= 0:
		log.Fatal("-partitions, -producers, -groups, -members, -rate and -window must be positive")
	}
	return o
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("loadgen: ")
	// A second thread would spend more on waking and spinning than on work.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(800)

	o := parseOptions()
	ctx, cancel := context.WithTimeout(context.Background(), o.window+patience)
	defer cancel()
	context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			log.Fatalf("the run is %v overdue", patience)
		}
	})

	if o.firstWrite {
		firstWrite(ctx, o)
		return
	}
	if o.probe {
		probe(ctx, o)
		return
	}
	check("printing the result", json.NewEncoder(os.Stdout).Encode(loads[o.load](newRun(o), ctx)))
}

// check ends the program on any error, since a run with errors has no figures worth printing.
func check(doing string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", doing, err)
	}
}
