package format

// event reads plain JSON objects, such as an application's log.
type event struct{ envelope }

func (r *event) Read(_, value []byte) ([]Change, string, error) {
	if value == nil {
		return nil, ControlTombstone, nil
	}
	r.reset(value)
	r.only().Row = r.row("the message", r.scan.IndexedValue(&r.index))
	if err := r.finish(); err != nil {
		return nil, "", err
	}
	return r.result()
}
