package shape

import (
	"testing"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

func TestEditorKeepsTheBytesThatItDoesNotEdit(t *testing.T) {
	masks := (*EditTree)(nil).withName("user.tel", &mask{Mask: &routerv1.Mask{KeepLast: new(uint32(2))}})
	drops := (*EditTree)(nil).withName("token", nil)
	for in, want := range map[string]string{
		`{"n":1.10,"s":"\u0061","other":{"tel": 1}}`: `{"n":1.10,"s":"\u0061","other":{"tel": 1}}`,
		`{"token":1,"a":2,"tok\u0065n":3}`:           `{"a":2}`,
		`{"user":[{"tel":12345},{"tel":null}]}`:      `{"user":[{"tel":"***45"},{"tel":null}]}`,
		`{"user.tel":"一二三"}`:                         `{"user.tel":"*二三"}`,
		`{"user":{"tel":"12"}}`:                      `{"user":{"tel":"**"}}`,
		`{"user":"{\"tel\": \"123\"}"}`:              `{"user":"{\"tel\":\"*23\"}"}`,
		`{"user":"{\"age\": 3}"}`:                    `{"user":"{\"age\": 3}"}`,
	} {
		var e Editor
		if got, f := string(e.appendEdited(nil, []byte(in), masks, drops)), e.takeFailure(); got != want || f != nil {
			t.Errorf("%s: got %s and %v, want %s", in, got, f, want)
		}
	}
}

func TestEditorReportsUnreadableTextOnce(t *testing.T) {
	masks := (*EditTree)(nil).withName("user.tel", &mask{Mask: &routerv1.Mask{HashKey: "k"}})
	var e Editor
	got, f := e.AppendMasked(nil, []byte(`{"user":"{\"tel\":\"123"}`), masks)
	if f == nil || f.Reason != failure.InvalidJSONText || string(got) != `{"user":null}` {
		t.Errorf("got %s and %v", got, f)
	}
	if _, f := e.AppendMasked(nil, []byte(`{}`), masks); f != nil {
		t.Errorf("the next value failed with %v", f)
	}
}
