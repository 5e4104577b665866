// Package wire packs and checks the fetches and batches that the services exchange, and moves their bytes
// through gRPC without extra copies or allocations.
//
// The bytes are in the `data` field of a request, and have one owner at a time. Sending a request hands its
// data to gRPC, which recycles the buffer. Whoever receives a request owns its data, and calls Release when
// done.
//
// Read the files in this order:
//
//	columns.go     packs the keys and values of a batch, and reads them back
//	check.go       checks a received fetch or batch before it is used
//	dictionary.go  sends each destination only once on a stream
//	codec.go       is the gRPC codec that avoids the copies
//	pool.go        recycles the buffers
package wire

// MaxMessageBytes is the size of the largest request on a pipeline's stream.
const MaxMessageBytes = 256 << 20

// MaxOutputBytes is how many bytes of outputs always fit in one request. The rest of MaxMessageBytes is left
// for the fields that describe the outputs.
const MaxOutputBytes = MaxMessageBytes * 3 / 4
