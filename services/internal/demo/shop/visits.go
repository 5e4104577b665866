package shop

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// visitors is how many devices there are. Device n belongs to user n.
const visitors = 2000

// Visits generates the event log of the shop's app. The events are app starts, page views with their displayed
// items and user actions, and a few errors.
type Visits struct {
	random *rand.Rand
	now    func() time.Time
}

// NewVisits returns a log whose times come from now. It is not safe for concurrent use.
func NewVisits(seed uint64, now func() time.Time) *Visits {
	return &Visits{rand.New(rand.NewPCG(seed, 1)), now}
}

var pageID = oneOf("home", "search", "good_list", "good_detail", "cart", "payment")

// Next returns the next event. Only its Key and Value are set.
func (v *Visits) Next() Message {
	r, ts := v.random, v.now().UnixMilli()
	// Low device numbers are more frequent, because Generator creates the users with low ids first.
	device := 1 + r.IntN(1+r.IntN(visitors))
	e := fmt.Appendf(nil, `{"common":{"mid":"mid_%d","uid":"%d","ar":"%d","ch":"%s","os":"%s","vc":"v2.1","is_new":"0"},"ts":%d,`,
		device, device, 1+device%34, []string{"store", "web", "partner"}[device%3], []string{"Android", "iOS"}[device%2], ts)
	switch roll := r.IntN(100); {
	case roll < 2:
		e = fmt.Appendf(e, `"err":{"error_code":%d,"msg":"the connection was reset"}`, 1000+r.IntN(20))
	case roll < 15:
		e = fmt.Appendf(e, `"start":{"entry":"icon","loading_time":%d}`, r.IntN(5000))
	default:
		e = pageID(fmt.Appendf(e, `"page":{"during_time":%d,"page_id":`, r.IntN(20_000)), r)
		if roll >= 40 { // A page without last_page_id is the first page of a visit.
			e = pageID(append(e, `,"last_page_id":`...), r)
		}
		e = fmt.Appendf(e, `},"displays":[{"display_type":"query","item":"%d","item_type":"sku_id","order":1,"pos_id":1}]`, 1+r.IntN(500))
		if roll >= 80 {
			e = fmt.Appendf(e, `,"actions":[{"action_id":"cart_add","item":"%d","item_type":"sku_id","ts":%d}]`, 1+r.IntN(500), ts)
		}
	}
	return Message{Key: fmt.Append(nil, "mid_", device), Value: append(e, '}')}
}
