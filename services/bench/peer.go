package main

type jvm struct{}

func (s *stage) startPeer(c *contestant) { s.t.Fatalf("there is no contestant %s", c.name) }
