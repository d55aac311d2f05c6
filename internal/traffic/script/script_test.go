package script

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// reaches has what each text shows, in a call with the keys k1 and k2 and the arguments a1 and a2.
var reaches = map[string]string{
	"return 1": "",
	"if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end":               "",
	"local key, n = KEYS[2], #ARGV redis.pcall('hset', key, unpack(ARGV)) redis.log(1, 'x')":            "",
	"for i, key in ipairs(KEYS) do redis.call('del', key, KEYS[i]) end redis.call('del', unpack(KEYS))": "",
	"#!lua flags=no-writes\nredis.call('publish', ARGV[1], 1)":                                          "",

	"redis.call('rename', ARGV[2], 'a\\058b')":                      "a2 a:b",
	"local p = KEYS[1] .. ':' server.call('incr', p .. ARGV[1])":    "k1:a1",
	"redis.call('zunionstore', KEYS[1], 2, 'x', 'y', 'weights', 1)": "x y",
	"redis.call('get', ARGV[3])":                                    "",
	"local k = 'x' do local k = KEYS[1] end redis.call('get', k)":   "x",

	"local k = KEYS[1] while true do redis.call('get', k) k = 'x' end": "open",
	"KEYS[1] = 'x' redis.call('get', KEYS[1])":                         "open",
	"table.remove(ARGV, 1) redis.call('get', ARGV[1])":                 "open",
	"local KEYS = {'x'} redis.call('get', KEYS[1])":                    "open",
	"local function f(k) redis.call('get', k) end":                     "open",
	"redis.call('del', KEYS[1], unpack(ARGV))":                         "open",
	"redis.call('zunion', ARGV[1], KEYS[1], KEYS[2])":                  "open",
	"redis.call(ARGV[1], KEYS[1])":                                     "open",
	"redis.call('sort', KEYS[1], 'by', 'x*')":                          "open",
	"local send = redis.call":                                          "open",
	"local r = redis":                                                  "open",
	"redis[ARGV[1]]('get', 'x')":                                       "open",
	"_G.redis.call('get', 'x')":                                        "open",
	"return (":                                                         "open",
}

func describe(r *Reach) string {
	if r.Open {
		return "open"
	}
	return strings.Join(r.Names([]string{"k1", "k2"}, []string{"a1", "a2"}), " ")
}

func TestReachOfAScript(t *testing.T) {
	for text, want := range reaches {
		if r, _ := OfScript(text); describe(r) != want {
			t.Errorf("%s reaches %q, want %q", text, describe(r), want)
		}
	}
}

func TestEachFunctionHasItsOwnReach(t *testing.T) {
	functions, _ := OfLibrary(`#!lua name=lib
local function lock() redis.call('hset', 'locks', 1, 1) end
local function size(keys, args) return redis.call('hlen', keys[1]) + redis.call('hlen', args[1]) end
local function job(id) return redis.call('del', 'job:' .. id) end
redis.register_function('lock', function() lock() end)
redis.register_function{function_name = 'size', callback = size}
redis.register_function('drop', function(_, args) job(args[1]) end)`)
	for name, want := range map[string]string{"lock": "locks", "size": "a1", "drop": "open"} {
		if got := describe(functions[name]); got != want {
			t.Errorf("%s reaches %q, want %q", name, got, want)
		}
	}
	if got := functions["drop"].Guess([]string{"locks", "job:?"}, nil, []string{"7"}); !slices.Contains(got, "job:7") || slices.Contains(got, "locks") {
		t.Errorf("drop may use %q, want job:7 and not locks", got)
	}
}

func TestLuaPatternsMatchAsGlobsDo(t *testing.T) {
	rdb := redistest.Start(t).Client()
	for _, glob := range []string{"*", "a", "a*", "*b", "a?b", "a**.b", "a.-", "[a-c]*", "[^a]b", `a\*`, "a%'", "\x00*\xff", "[]", "a[", `a\`} {
		for _, name := range []string{"", "a", "ab", "a.b", "a*", "a.-", "a%'", "\x00\n\xff", "bb", "\x00b", `a\`} {
			text := fmt.Sprintf("return string.find(ARGV[1], %s) and 1 or 0", luaString(luaPattern(glob)))
			if got := redistest.Must(t, rdb.Eval(t.Context(), text, nil, name)).Val() == int64(1); got != keyname.Match(glob, name) {
				t.Errorf("%q as %q matches %q: %v", glob, luaPattern(glob), name, got)
			}
		}
	}
}

// FuzzReach holds that no text and no reply brings a door down.
func FuzzReach(f *testing.F) {
	for text := range reaches {
		f.Add(text)
	}
	f.Add("redis.register_function{callback = f, 1} function a.b:c(...) redis.call(...) end")
	f.Add("KTREACHED 3a310d0a 68")
	f.Fuzz(func(_ *testing.T, text string) {
		r, _ := OfScript(text)
		r.Names([]string{"k"}, nil)
		r.Guess([]string{"*"}, []string{"k"}, []string{text})
		OfLibrary(text)
		Told(resp.NewError(text))
		Stopped(resp.NewError(text))
	})
}
