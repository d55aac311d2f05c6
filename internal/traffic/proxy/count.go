package proxy

import (
	"net"

	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/traffic/count"
)

// count adds a request that has just been answered to the counter, with the bytes written since the one
// before, and tells the cache of one that may have changed any key. A proxy without rules has no report, and counts nothing.
func (s *session) count(r *request, shield clients.Shield) {
	received := s.uncounted
	s.uncounted = 0
	main := s.proxy.scopes.main.Load()
	if main != nil && r.info != nil && command.Lookup(r.info.Name).Has(command.Wipes) {
		main.Forget(r.info.Name)
	}
	if main == nil || len(r.keys) == 0 || r.info.Channels {
		return
	}
	if s.caller == nil || s.callerName != s.name {
		host, _, _ := net.SplitHostPort(s.conn.RemoteAddr().String()) // a Unix socket has none
		s.caller, s.callerName = []byte(host), s.name
		if s.name != "" {
			s.caller = []byte(s.name + " at " + host)
		}
	}
	call := count.Call[[]byte]{DB: s.client.Profile().DB, Caller: s.caller, Received: received / len(r.keys), Write: !r.info.ReadOnly, Shield: shield}
	for _, arg := range r.args {
		call.Sent += len(arg) + len("$1\r\n\r\n")
	}
	call.Sent /= len(r.keys)
	if len(r.args) > 2 && command.Lookup(r.info.Name).Has(command.Element) {
		call.Field = r.args[2]
	}
	for _, at := range r.keys {
		call.Key = r.args[at]
		count.Add(main.Counter(), &call)
	}
}
