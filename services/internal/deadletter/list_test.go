package deadletter

import (
	"maps"
	"slices"
	"testing"
)

func TestAListGivesBackItsIndexesOrAdmitsThatItCannot(t *testing.T) {
	indexes := []int{0, 2, 3, 4, 9}
	list := ListOf(indexes)
	if set, known := list.Set(); list != "1,3-5,10" || !known || !slices.Equal(slices.Sorted(maps.Keys(set)), indexes) {
		t.Errorf("%q gives %v", list, set)
	}
	var scattered []int
	for i := range 10_000 {
		scattered = append(scattered, 2*i)
	}
	for _, bad := range []List{ListOf(scattered), "0", "2,1", "3-2", "1,", "1-99999999999"} {
		if _, known := bad.Set(); known {
			t.Errorf("%.20q was read", bad)
		}
	}
}
