package format

// JSON is the format of plain JSON objects, such as the entries of an application's log.
var JSON = &Descriptor{
	Name:       "json",
	EventsOnly: true,
	newReader:  func(Options) (Reader, error) { return &jsonReader{}, nil },
}

// jsonReader returns each message as the row of one Insert.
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
