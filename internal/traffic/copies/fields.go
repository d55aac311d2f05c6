package copies

import (
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/read"
)

// maxFields is the most fields whose TTLs are asked for. No command gives a hash's nearest one without naming them all.
const maxFields = 1000

// ARGV: the fields, or none for all. The reply is their least PTTL, or -1.
// HLEN counts an expired field until the server has removed it, so such a length may change at any time.
var leastTTL = upstream.NewScript(`local names, least = ARGV, -1
if redis.call('TYPE', KEYS[1]).ok ~= 'hash' then return least end
if #names == 0 then
  local length = redis.call('HLEN', KEYS[1])
  if length > ` + strconv.Itoa(maxFields) + ` then return least end
  names = redis.call('HKEYS', KEYS[1])
  if #names < length then return 0 end
end
for _, left in ipairs(redis.call('HPTTL', KEYS[1], 'FIELDS', #names, unpack(names))) do
  if left == -2 and #ARGV == 0 then return 0 end
  if left >= 0 and (least < 0 or left < least) then least = left end
end
return least`)

// fieldsTTL returns the call for how long it is until a field's expiry changes the reply to a read of a hash.
func fieldsTTL(r *read.Read) *upstream.Call {
	fields := r.Args[2:]
	if len(fields) > maxFields {
		fields = nil
	}
	return leastTTL.Call([]string{r.Key()}, fields)
}
