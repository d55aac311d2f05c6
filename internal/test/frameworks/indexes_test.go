//go:build unix

package frameworks

import (
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// An index loses the members whose items have expired, and no others, while the application writes.
func TestIndexesKeepLiveItems(t *testing.T) {
	t.Parallel()
	const (
		expiring  = 4 * big
		lasting   = big / 2
		returning = big / 10 // how many of those that expire are saved again
		short     = 30 * time.Minute
		long      = 8 * time.Hour
	)
	for _, c := range []struct {
		name      string
		framework framework
		pattern   string // of the index
		what      string
		items     string // a pattern, if the index is a tag's
	}{
		{"Spring Session", java("SpringSessionApp"), "spring:session:index:*", "Spring Session's index", ""},
		{"Spring Data", java("SpringDataApp"), "carts", "Spring Data's index", ""},
		{"Symfony", php("symfony", ""), "?tags?products", "Symfony's index", "product.*"},
		{"Symfony with a namespace", php("symfony", "shop"), "shop:?tags?products", "Symfony's index", "shop:product.*"},
		{"Laravel", php("laravel", ""), "*:standard_ref", "cache tag in Laravel", "*:product.*"},
		{"Laravel with its default prefix", php("laravel", "laravel_database_"), "*:standard_ref", "cache tag in Laravel", "*:product.*"},
		{"Laravel with another prefix", php("laravel", "shop:"), "*:standard_ref", "cache tag in Laravel", "*:product.*"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newSite(t)
			app := s.start(c.framework)
			app.ask("save", 0, expiring, seconds(short))
			app.ask("save", expiring, expiring+lasting, seconds(long))
			s.passTime(2 * short)
			key := s.keys(c.pattern)[0]
			wantShrunkTo := s.weigh(c.pattern, expiring+lasting)

			// Items that have expired come back one by one, and live ones are saved again.
			stop := app.repeat(func(round int) []any {
				number := round / 2 % returning
				if round%2 == 1 {
					number += expiring
				}
				return []any{"save", number, number + 1, seconds(long)}
			})
			s.cure(key, c.what)
			rounds := stop()

			back := min((rounds+1)/2, returning)
			app.want(back, "found", 0, expiring)
			app.want(lasting, "found", expiring, expiring+lasting)
			// Each login is a session of its own, so that is the most there can be.
			members := int(redistest.Must(t, s.client.SCard(t.Context(), key)).Val())
			if members < back+lasting || members > rounds+lasting {
				t.Errorf("the index has %d members after %d saves, want %d or one for each", members, rounds, back+lasting)
			}
			wantShrunkTo(members)

			if c.items != "" {
				items := s.keys(c.items)
				app.ask("invalidate")
				s.wantGone(items...)
				app.want(0, "found", 0, expiring+lasting)
			}
		})
	}
}
