package wire

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

func TestPartsComeBackAsPacked(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		var p Packer
		var parts [][]byte
		for range rng.IntN(50) {
			part := [][]byte{nil, {}, bytes.Repeat([]byte{byte(rng.Int())}, rng.IntN(5000))}[rng.IntN(3)]
			p.Add(part)
			parts = append(parts, part)
		}
		c := Cursor(p)
		for i, want := range parts {
			if got := c.Next(); !bytes.Equal(got, want) || (got == nil) != (want == nil) {
				t.Fatalf("part %d differs", i)
			}
		}
		Release(p.Data)
	}
}

func validFetched() *routerv1.SplitRequest {
	return &routerv1.SplitRequest{Data: []byte("batches"), Kind: &routerv1.SplitRequest_Fetched{Fetched: &flowv1.Fetched{
		Partitions: []*flowv1.PartitionData{{Topic: "t", From: 3, Until: 9, Size: 3}, {Topic: "t", Partition: 1, From: 5, Until: 6, Size: 4}},
	}}}
}

func TestInconsistentPartitionDataIsRefused(t *testing.T) {
	if valid := validFetched(); CheckFetched(valid.GetFetched(), valid.Data) != nil {
		t.Fatal("the valid request is refused")
	}
	for name, corrupt := range map[string]func(*flowv1.PartitionData){
		"a size past the data":       func(s *flowv1.PartitionData) { s.Size++ },
		"data left over":             func(s *flowv1.PartitionData) { s.Size-- },
		"a negative start":           func(s *flowv1.PartitionData) { s.From = -1 },
		"a range that runs backward": func(s *flowv1.PartitionData) { s.Until = 2 },
	} {
		req := validFetched()
		if corrupt(req.GetFetched().Partitions[0]); CheckFetched(req.GetFetched(), req.Data) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestInconsistentColumnsAreRefused(t *testing.T) {
	check := func(corrupt func(*flowv1.Writes)) error {
		b := &flowv1.Writes{
			Ranges:       []*flowv1.Range{{Topic: "t", From: 3, Until: 9, Count: 2}, {Topic: "t", Partition: 1, From: 5, Until: 5}},
			Destinations: []*flowv1.Destination{{Sink: &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{}}}},
			Targets:      []uint32{0, 0}, Offsets: []int64{4, 8}, Lengths: []int32{3, 5, Null, 0},
		}
		corrupt(b)
		return CheckWrites(b, []byte("keyvalue"))
	}
	if err := check(func(*flowv1.Writes) {}); err != nil {
		t.Fatal(err)
	}
	for name, corrupt := range map[string]func(*flowv1.Writes){
		"a length past the data":     func(b *flowv1.Writes) { b.Lengths[1]++ },
		"data left over":             func(b *flowv1.Writes) { b.Lengths[1]-- },
		"a length below null":        func(b *flowv1.Writes) { b.Lengths[2] = -2 },
		"a length missing":           func(b *flowv1.Writes) { b.Lengths = b.Lengths[:3] },
		"a target missing":           func(b *flowv1.Writes) { b.Targets = b.Targets[:1] },
		"a count too high":           func(b *flowv1.Writes) { b.Ranges[0].Count = 3 },
		"a write in no range":        func(b *flowv1.Writes) { b.Ranges[0].Count = 1 },
		"an offset past its range":   func(b *flowv1.Writes) { b.Offsets[1] = 9 },
		"offsets out of order":       func(b *flowv1.Writes) { b.Offsets[0], b.Offsets[1] = 8, 4 },
		"a range that runs backward": func(b *flowv1.Writes) { b.Ranges[1].Until = 4 },
	} {
		if check(corrupt) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

// frames cuts a message into small pieces, as HTTP/2 cuts it into frames.
func frames(encoded []byte) mem.BufferSlice {
	var slice mem.BufferSlice
	for frame := range slices.Chunk(encoded, 3) {
		slice = append(slice, mem.SliceBuffer(frame))
	}
	return slice
}

func TestCodecSpeaksPlainProtobuf(t *testing.T) {
	encoded, err := Codec{}.Marshal(validFetched())
	if err != nil {
		t.Fatal(err)
	}
	var got routerv1.SplitRequest
	if err := proto.Unmarshal(encoded.Materialize(), &got); err != nil || !proto.Equal(&got, validFetched()) {
		t.Errorf("got %v, error %v", &got, err)
	}
}

// The codec decodes any bytes as protobuf does, and a Cursor can read every batch that passes CheckWrites.
func FuzzWrites(f *testing.F) {
	seed := &publisherv1.PublishRequest{Data: []byte("kvh"), Kind: &publisherv1.PublishRequest_Writes{Writes: &flowv1.Writes{
		Ranges:       []*flowv1.Range{{Topic: "t", Until: 1, Count: 1}},
		Destinations: []*flowv1.Destination{{Sink: &flowv1.Destination_Kafka{Kafka: &flowv1.KafkaDestination{HeaderNames: []string{"h"}}}}},
		Targets:      []uint32{0}, Offsets: []int64{0}, Lengths: []int32{1, 1, 1},
	}}}
	plainOrder, _ := proto.Marshal(seed)
	dataFirst, _ := Codec{}.Marshal(seed)
	f.Add(plainOrder)
	f.Add(dataFirst.Materialize())
	f.Add(append(dataFirst.Materialize(), dataTag, 0))
	f.Add([]byte{dataTag, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var got, want publisherv1.PublishRequest
		err, wantErr := Codec{}.Unmarshal(frames(encoded), &got), proto.Unmarshal(encoded, &want)
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(&got, &want) {
			t.Fatalf("got %v, error %v; protobuf gives %v, error %v", &got, err, &want, wantErr)
		}
		b := got.GetWrites()
		if err != nil || b == nil || CheckWrites(b, got.Data) != nil {
			return
		}
		c := Cursor{got.Data, b.Lengths}
		for _, target := range b.Targets {
			for range 2 + len(b.Destinations[target].GetKafka().GetHeaderNames()) {
				c.Next()
			}
		}
		if len(c.Data)+len(c.Lengths) > 0 {
			t.Fatal("the writes don't use up the batch")
		}
	})
}
