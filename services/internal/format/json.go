package format

// jsonReader reads plain JSON objects, such as an application's log.
type jsonReader struct{ baseReader }

func (r *jsonReader) Read(_, value []byte) ([]Change, string, error) {
	if value == nil {
		return nil, ControlTombstone, nil
	}
	r.reset(value)
	r.startChange().Row = r.requiredObject("the message", r.scan.IndexedValue(&r.index))
	if err := r.finishScan(); err != nil {
		return nil, "", err
	}
	return r.result()
}
