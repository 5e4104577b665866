package redisconn

import (
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

func TestADiscardedTransactionNamesItsCause(t *testing.T) {
	cfg, err := config.Parse("shunt.yaml", []byte("pipeline: shop\nredis: {url: \"redis://"+miniredis.RunT(t).Addr()+"\"}"))
	if err != nil {
		t.Fatal(err)
	}
	client, err := Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_, err = client.TxPipelined(t.Context(), func(tx redis.Pipeliner) error {
		tx.Get(t.Context(), "key")
		tx.Do(t.Context(), "GET")
		return nil
	})
	if err == nil || !strings.Contains(err.Error(), "wrong number of arguments") {
		t.Errorf("got %v", err)
	}
}
