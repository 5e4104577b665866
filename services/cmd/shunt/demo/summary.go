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
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

const (
	exampleWidth = 60
	// Every line of a file may become a dead letter, so the summary lists only the first causes, and only the
	// first lines for each cause.
	maxListedCauses, maxListedLines = 20, 8
)

// kafkaOutputs is what Kafka holds after the run, as a read_committed reader sees it. counts and examples are
// by topic.
type kafkaOutputs struct {
	counts   map[string]int
	examples map[string]string
	letters  []deadletter.Letter
}

// summarize reads the outputs back from Kafka and Redis and prints them. It also prints the messages that
// reached no sink. It returns an error if no line of the file could be parsed.
func (d Demo) summarize(ctx context.Context, env *environment, file *loadedFile) error {
	stats, err := env.routerStats(ctx)
	if err != nil {
		return err
	}
	out, err := env.readOutputs(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.Out, "Read %s as %s.\n", plural(len(file.lineNumbers), "message"), file.format)
	section := func(heading []string, rows [][]string) {
		if len(rows) > 0 {
			fmt.Fprint(d.Out, "\n", formatTable(append([][]string{heading}, rows...)))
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
	section([]string{"REDIS KEYS", "LEFT", "FIRST"}, env.redisRows(stats))
	section([]string{"PASSED OVER", "COUNT", "WHY"}, skipped)
	section([]string{"DEAD AT LINE", "ROUTE", "REASON", "DETAIL"}, letterRows(out.letters, file.lineNumbers))
	fmt.Fprintf(d.Out, "\n%s.\n", plural(len(out.letters), "dead letter"))

	unparsed := slices.DeleteFunc(out.letters, func(l deadletter.Letter) bool { return l.Route != "" })
	if len(unparsed) == len(file.lineNumbers) {
		return fmt.Errorf("no line could be read as %s; the file must hold one message a line, and --format takes %s",
			file.format, strings.Join(format.Names(), ", "))
	}
	return nil
}

// readOutputs reads every output topic and the dead letter topic from start to end.
func (env *environment) readOutputs(ctx context.Context) (*kafkaOutputs, error) {
	listed, err := kadm.NewClient(env.kafka).ListEndOffsets(ctx)
	if err = errors.Join(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("listing the output topics: %w", err)
	}
	from, unfinished := map[string]map[int32]kgo.Offset{}, 0
	listed.Each(func(end kadm.ListedOffset) {
		own := strings.HasPrefix(end.Topic, config.OwnTopicPrefix) && end.Topic != env.cfg.DeadTopic()
		if end.Offset == 0 || own || env.cfg.SourceOf(end.Topic) != nil {
			return
		}
		if from[end.Topic] == nil {
			from[end.Topic] = map[int32]kgo.Offset{}
		}
		from[end.Topic][end.Partition] = kgo.NewOffset().At(0)
		unfinished++
	})
	client, err := kafkaconn.Open(env.cfg, append(kafkaconn.SourceOptions(), kgo.ConsumePartitions(from))...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	out := &kafkaOutputs{counts: map[string]int{}, examples: map[string]string{}}
	for unfinished > 0 {
		fetches := kafkaconn.Poll(ctx, client, 0)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("reading the output topics: %w", err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset+1 == listed[r.Topic][r.Partition].Offset {
				unfinished--
			}
			if err := out.add(r, env.cfg.DeadTopic()); err != nil {
				return nil, err
			}
		}
	}
	return out, nil
}

func (o *kafkaOutputs) add(r *kgo.Record, deadTopic string) error {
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

// placeholder matches a placeholder such as {pk} in a key pattern that regexp.QuoteMeta has escaped.
var placeholder = regexp.MustCompile(`\\\{.*?\\\}`)

// redisRows returns a table row for each key pattern that the routes wrote to, with the number of keys that
// exist now and one example.
func (env *environment) redisRows(stats *routerv1.GetStatsResponse) (rows [][]string) {
	keys := slices.DeleteFunc(env.servers.Redis.Keys(), func(key string) bool {
		return strings.HasPrefix(key, rediskey.Prefix) || env.servers.Redis.Type(key) != "string"
	})
	for _, o := range stats.Outputs {
		// The router shortens long destination names in its counts. A shortened name may not compile, and is then
		// skipped. It would match no key anyway.
		pattern, err := regexp.Compile("(?s)^" + placeholder.ReplaceAllString(regexp.QuoteMeta(o.Destination), ".*") + "$")
		if o.Sink != mark.Redis || err != nil {
			continue
		}
		prefix, _, _ := strings.Cut(o.Destination, "{")
		count, example := 0, ""
		for i, _ := slices.BinarySearch(keys, prefix); i < len(keys) && strings.HasPrefix(keys[i], prefix); i++ {
			if !pattern.MatchString(keys[i]) {
				continue
			}
			if count++; count == 1 {
				value, _ := env.servers.Redis.Get(keys[i]) // The key may have expired since it was listed.
				example = shorten(keys[i] + " = " + value)
			}
		}
		rows = append(rows, []string{o.Destination, fmt.Sprint(count), example})
	}
	return rows
}

// letterRows returns a table row for each cause of dead letters, with the numbers of the input lines that
// failed for that cause.
func letterRows(letters []deadletter.Letter, lineNumbers []int) (rows [][]string) {
	type cause struct{ route, reason, detail string }
	var causes []cause
	linesByCause := map[cause][]string{}
	slices.SortStableFunc(letters, func(a, b deadletter.Letter) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, l := range letters {
		c := cause{cmp.Or(l.Route, "-"), l.Reason, l.Detail}
		if linesByCause[c] == nil {
			causes = append(causes, c)
		}
		linesByCause[c] = append(linesByCause[c], fmt.Sprint(lineNumbers[l.Offset]))
	}
	for _, c := range causes[:min(len(causes), maxListedCauses)] {
		at := slices.Compact(linesByCause[c])
		where := strings.Join(at[:min(len(at), maxListedLines)], ", ")
		if len(at) > maxListedLines {
			where += fmt.Sprintf(" and %d more", len(at)-maxListedLines)
		}
		rows = append(rows, []string{where, c.route, c.reason, c.detail})
	}
	if len(causes) > maxListedCauses {
		rows = append(rows, []string{"...", "", "", "and " + plural(len(causes)-maxListedCauses, "other cause")})
	}
	return rows
}

func shorten(text string) string {
	if short := fmt.Sprintf("%.*s", exampleWidth, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}
