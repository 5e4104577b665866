package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

const (
	exampleWidth = 60
	// A file can fail on every line, so the summary lists only the first of each kind.
	listedCauses, listedLines = 20, 8
)

// outputs is what Kafka holds after the run, as a read_committed reader sees it.
type outputs struct {
	counts   map[string]int
	examples map[string]string
	letters  []deadletter.Letter
}

// summarize prints what the sinks hold, read back from them, and what never reached them.
func (d Demo) summarize(ctx context.Context, s *stage, file *loadedFile) error {
	stats, err := s.stats(ctx)
	if err != nil {
		return err
	}
	out, err := s.readOutputs(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.Out, "Read %s as %s.\n", plural(len(file.lineNumbers), "message"), file.format)
	section := func(heading []string, rows [][]string) {
		if len(rows) > 0 {
			fmt.Fprint(d.Out, "\n", table(append([][]string{heading}, rows...)))
		}
	}
	var topics, skipped [][]string
	for _, topic := range slices.Sorted(maps.Keys(out.counts)) {
		topics = append(topics, []string{topic, fmt.Sprint(out.counts[topic]), out.examples[topic]})
	}
	for _, u := range stats.Unrouted {
		skipped = append(skipped, []string{cmp.Or(u.Table, "events"), fmt.Sprint(u.Count), "no route took them"})
	}
	for _, c := range stats.Controls {
		skipped = append(skipped, []string{c.Kind, fmt.Sprint(c.Count), "such messages carry no row"})
	}
	section([]string{"KAFKA TOPIC", "RECORDS", "FIRST"}, topics)
	section([]string{"REDIS KEYS", "LEFT", "FIRST"}, s.redisRows(stats))
	section([]string{"PASSED OVER", "COUNT", "WHY"}, skipped)
	section([]string{"DEAD AT LINE", "ROUTE", "REASON", "DETAIL"}, letterRows(out.letters, file.lineNumbers))
	fmt.Fprintf(d.Out, "\n%s.\n", plural(len(out.letters), "dead letter"))

	unread := slices.DeleteFunc(out.letters, func(l deadletter.Letter) bool { return l.Route != "" })
	if len(unread) == len(file.lineNumbers) {
		return fmt.Errorf("no line could be read as %s; the file must hold one message a line, and --format takes %s",
			file.format, strings.Join(config.Formats, ", "))
	}
	return nil
}

func (s *stage) readOutputs(ctx context.Context) (*outputs, error) {
	listed, err := kadm.NewClient(s.kafka).ListEndOffsets(ctx)
	if err = errors.Join(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("listing the output topics: %w", err)
	}
	from, unfinished := map[string]map[int32]kgo.Offset{}, 0
	listed.Each(func(end kadm.ListedOffset) {
		own := strings.HasPrefix(end.Topic, config.OwnTopicPrefix) && end.Topic != s.cfg.DeadTopic()
		if end.Offset == 0 || own || s.cfg.SourceOf(end.Topic) != nil {
			return
		}
		if from[end.Topic] == nil {
			from[end.Topic] = map[int32]kgo.Offset{}
		}
		from[end.Topic][end.Partition] = kgo.NewOffset().At(0)
		unfinished++
	})
	client, err := kafkaconn.Open(s.cfg, append(kafkaconn.SourceOptions(), kgo.ConsumePartitions(from))...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	out := &outputs{counts: map[string]int{}, examples: map[string]string{}}
	for unfinished > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("reading the output topics: %w", err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset+1 == listed[r.Topic][r.Partition].Offset {
				unfinished--
			}
			if err := out.add(r, s.cfg.DeadTopic()); err != nil {
				return nil, err
			}
		}
	}
	return out, nil
}

func (o *outputs) add(r *kgo.Record, deadTopic string) error {
	switch {
	case r.Attrs.IsControl():
	case r.Topic == deadTopic:
		letter, err := deadletter.Parse(r)
		letter.Key, letter.Value = nil, nil
		o.letters = append(o.letters, letter)
		return err
	default:
		if o.counts[r.Topic]++; o.counts[r.Topic] == 1 {
			o.examples[r.Topic] = shorten(string(r.Value))
		}
	}
	return nil
}

var placeholder = regexp.MustCompile(`\\\{.*?\\\}`)

// redisRows counts the keys that are left under each pattern that the routes wrote to.
func (s *stage) redisRows(stats *routerv1.GetStatsResponse) (rows [][]string) {
	keys := slices.DeleteFunc(s.servers.Redis.Keys(), func(key string) bool {
		return strings.HasPrefix(key, rediskey.Prefix) || s.servers.Redis.Type(key) != "string"
	})
	for _, o := range stats.Outputs {
		// A name that the router has clipped may not be valid, and then matches nothing anyway.
		pattern, err := regexp.Compile("(?s)^" + placeholder.ReplaceAllString(regexp.QuoteMeta(o.Destination), ".*") + "$")
		if o.Sink != "redis" || err != nil {
			continue
		}
		prefix, _, _ := strings.Cut(o.Destination, "{")
		count, example := 0, ""
		for i, _ := slices.BinarySearch(keys, prefix); i < len(keys) && strings.HasPrefix(keys[i], prefix); i++ {
			if !pattern.MatchString(keys[i]) {
				continue
			}
			if count++; count == 1 {
				value, _ := s.servers.Redis.Get(keys[i]) // It may have expired.
				example = shorten(keys[i] + " = " + value)
			}
		}
		rows = append(rows, []string{o.Destination, fmt.Sprint(count), example})
	}
	return rows
}

// letterRows gives each cause one row, with the lines that it struck.
func letterRows(letters []deadletter.Letter, lineNumbers []int) (rows [][]string) {
	type cause struct{ route, reason, detail string }
	var causes []cause
	struck := map[cause][]string{}
	slices.SortStableFunc(letters, func(a, b deadletter.Letter) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, l := range letters {
		c := cause{cmp.Or(l.Route, "-"), l.Reason, l.Detail}
		if struck[c] == nil {
			causes = append(causes, c)
		}
		struck[c] = append(struck[c], fmt.Sprint(lineNumbers[l.Offset]))
	}
	for _, c := range causes[:min(len(causes), listedCauses)] {
		at := slices.Compact(struck[c])
		where := strings.Join(at[:min(len(at), listedLines)], ", ")
		if len(at) > listedLines {
			where += fmt.Sprintf(" and %d more", len(at)-listedLines)
		}
		rows = append(rows, []string{where, c.route, c.reason, c.detail})
	}
	if len(causes) > listedCauses {
		rows = append(rows, []string{"...", "", "", "and " + plural(len(causes)-listedCauses, "other cause")})
	}
	return rows
}

func shorten(text string) string {
	if short := fmt.Sprintf("%.*s", exampleWidth, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}
