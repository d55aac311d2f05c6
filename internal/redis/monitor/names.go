package monitor

import (
	"context"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// maxListedClients is the most connections for which CLIENT LIST is cheap.
const maxListedClients = 2000

// ClientNames returns the names that a node's connections have given themselves, by the
// address in Command.Client. It has none if the node refuses, or has too many connections.
func ClientNames(ctx context.Context, d *topology.Deployment, node string) map[string]string {
	names := map[string]string{}
	if info, err := topology.ReadInfo(ctx, d.Node(node), "clients"); err != nil || info.Int("connected_clients") > maxListedClients {
		return names
	}
	for line := range strings.Lines(d.Node(node).ClientList(ctx).Val()) {
		fields := map[string]string{}
		for field := range strings.FieldsSeq(line) {
			name, value, _ := strings.Cut(field, "=")
			fields[name] = value
		}
		if fields["name"] != "" {
			names[fields["addr"]] = fields["name"]
		}
	}
	return names
}
