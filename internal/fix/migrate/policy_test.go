package migrate_test

import (
	"context"
	"regexp"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// withoutPolicy takes the eviction policy out of INFO, as some services do.
type withoutPolicy struct{}

func (withoutPolicy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (withoutPolicy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer hidePolicy(cmds...)
		return next(ctx, cmds)
	}
}

func (withoutPolicy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer hidePolicy(cmd)
		return next(ctx, cmd)
	}
}

func hidePolicy(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if info, ok := cmd.(*redis.StringCmd); ok && cmd.Name() == "info" {
			info.SetVal(regexp.MustCompile(`maxmemory_policy:.*\n`).ReplaceAllString(info.Val(), ""))
		}
	}
}

func TestAnUnknownEvictionPolicyIsNotTakenAsSafe(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Deployment.Node(s.server.Addr).AddHook(withoutPolicy{})
	check := func(policy string) error {
		return s.With(migrate.Options{Force: true, Policy: policy}).Check(t.Context(), key, shape)
	}
	s.do("config", "set", "maxmemory-policy", "allkeys-lru")
	splittest.WantError(t, check("noeviction"), "is allkeys-lru") // CONFIG GET outranks the operator

	s.do("acl", "setuser", "default", "-config")
	splittest.WantError(t, check(""), "neither INFO nor CONFIG GET", "--maxmemory-policy")
	splittest.WantError(t, check("allkeys-lfu"), "is allkeys-lfu")
	s.Must(check("volatile-lru"))
}
