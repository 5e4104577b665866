package template

import (
	"math/rand/v2"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

func TestDifferentNamesNeverShareATopic(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pieces := []string{"-", "u", "-u", "002D", "0020", " ", "-u0020", "🍵", "-uD83C", "-uDF75"}
	topicOf := func(name string) string { return string(appendName(nil, []byte(name))) }
	nameOf := map[string]string{}
	for range 20_000 {
		name := "t"
		for range random.IntN(4) {
			name += pieces[random.IntN(len(pieces))]
		}
		topic := topicOf(name)
		if other, ok := nameOf[topic]; ok && other != name {
			t.Fatalf("%s and %s share %s", name, other, topic)
		}
		nameOf[topic] = name
		if !config.LegalTopic(topic) {
			t.Fatalf("%q gives the illegal %q", name, topic)
		}
	}
	if got := topicOf("my-users_2.x"); got != "my-users_2.x" {
		t.Errorf("a legal name became %s", got)
	}
}
