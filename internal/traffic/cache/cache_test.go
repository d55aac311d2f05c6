package cache

import (
	"slices"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
)

func TestReloadKeepsEachUnchangedRuleItsOwnStore(t *testing.T) {
	c, _ := withEntries(t, 10)
	rule := func(match string) config.Rule {
		return config.Rule{Match: match, Cache: &config.Cache{TTL: config.Duration(time.Hour), MaxEntries: 10, MaxBytes: 1 << 20}}
	}
	rules := []config.Rule{{Match: "plain:*"}, rule("a:*"), rule("b:*")}
	c.Reload(rules)
	a, b := c.For("a:1"), c.For("b:1")
	c.Reload(slices.Insert(rules, 0, rule("c:*")))
	if c.For("a:1") != a || c.For("b:1") != b || c.For("c:1").match != "c:*" || c.For("plain:1") != nil {
		t.Error("after a reload some key has another rule's store")
	}
	hget(c, "", "b:1", "f")
	if _, hit := hget(c, "", "b:1", "f"); !hit {
		t.Error("a store that was kept gives no hits")
	}
}
