package segment

import "testing"

func TestARankWithoutAnOppositeIsRefused(t *testing.T) {
	for rank, refused := range map[string]bool{"-9223372036854775808": true, "-9223372036854775807": false} {
		if err := new(search).setOption("RANK", rank); (err != nil) != refused {
			t.Errorf("RANK %s: got the error %v", rank, err)
		}
	}
}
