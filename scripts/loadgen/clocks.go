package main

import (
	"encoding/binary"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ticker is a kernel timer that Go's network poller watches, so it wakes within microseconds.
// Go's own timers wait in whole milliseconds, which is longer than the latencies being measured.
type ticker struct {
	descriptor int
	file       *os.File
	buffer     [8]byte
}

func newTicker() *ticker {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	check("creating a timer", err)
	return &ticker{descriptor: descriptor, file: os.NewFile(uintptr(descriptor), "timer")}
}

func (t *ticker) start(period time.Duration) {
	every := unix.NsecToTimespec(period.Nanoseconds())
	check("starting a timer", unix.TimerfdSettime(t.descriptor, 0, &unix.ItimerSpec{Value: every, Interval: every}, nil))
}

// wait returns how many periods have ended since it last returned: at least one.
func (t *ticker) wait() uint64 {
	_, err := t.file.Read(t.buffer[:])
	check("waiting for a timer", err)
	return binary.NativeEndian.Uint64(t.buffer[:])
}

func (t *ticker) stop() { check("closing a timer", t.file.Close()) }

// cpuTime is the user and system time of all the threads that a process has had.
func cpuTime(pid int) time.Duration {
	// The id that clock_getcpuclockid(3) gives on Linux.
	clock := int32(^pid<<3 | 2)
	var spent unix.Timespec
	check("reading a process's CPU time", unix.ClockGettime(clock, &spent))
	return time.Duration(spent.Nano())
}
