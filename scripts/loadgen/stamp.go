package main

import (
	"encoding/binary"
	"time"
)

const stampBytes = 16

// stamp is a record's key. All records share one value.
type stamp struct {
	producer uint32
	// sequence counts this producer's records in this partition.
	sequence uint32
	// due is when the record should have been sent, or zero if its latency is not wanted.
	due time.Duration
}

func (s stamp) encode(key []byte) {
	binary.LittleEndian.PutUint32(key, s.producer)
	binary.LittleEndian.PutUint32(key[4:], s.sequence)
	binary.LittleEndian.PutUint64(key[8:], uint64(s.due))
}

func decodeStamp(key []byte) stamp {
	return stamp{
		producer: binary.LittleEndian.Uint32(key),
		sequence: binary.LittleEndian.Uint32(key[4:]),
		due:      time.Duration(binary.LittleEndian.Uint64(key[8:])),
	}
}
