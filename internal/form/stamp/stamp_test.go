package stamp_test

import (
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/stamp"
)

func TestTimeOfAnElement(t *testing.T) {
	const at = "2023-11-14T22:13:20Z"
	for _, c := range []struct{ source, keyType, name, value, want string }{
		{"score", "zset", "m", "1700000000", at},
		{"score", "zset", "m", "1.7e+12", at},
		{"score", "zset", "m", "42", ""},
		{"score", "zset", "m", "170000000000", ""},
		{"score", "zset", "m", "inf", ""},
		{"value", "hash", "f", "1700000000000000000", at},
		{"value", "list", "", "2023-11-15 06:13:20", at},
		{"name", "hash", "20231115061320", "", at},
		{`name:day:(\d+)`, "hash", "7:day:20231115", "", "2023-11-14T16:00:00Z"},
		{"json:a.b", "hash", "f", `{"a": {"b": "2023-11-14T23:13:20+01:00"}}`, at},
		{"json:at", "zset", `{"at": 1700000000000}`, "1", at},
		{"json:at", "list", "", `{"at": "0001-01-01T00:00:00Z"}`, ""},
		{"json:at", "list", "", `{"at": null}`, ""},
		{"json:at", "list", "", `1700000000`, ""},
	} {
		source, err := stamp.Parse(c.source)
		got := ""
		if found, ok := stamp.Time(source.Text(c.keyType, c.name, c.value), time.FixedZone("", 8*3600)); ok {
			got = found.UTC().Format(time.RFC3339)
		}
		if err != nil || got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	for _, bad := range []string{"", "json", "json:", "score:x", "name:("} {
		if _, err := stamp.Parse(bad); err == nil {
			t.Errorf("Parse(%q) succeeded", bad)
		}
	}
}
