package sink

// Routing is the part of a Connector that the router uses.
type Routing interface{}
