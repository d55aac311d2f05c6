package cold

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// An element may name other keys, which one script cannot reach if they lie in other slots. What is still to be done about
// them once the element has left is a debt. The script that removes the element writes it into a hash in the same slot,
// so that a later run finds it there if this one is killed. A field of that hash is
//
//	duty  version  Words(type, element's name, named key)
//
// where the duty is one letter and the version is the digit 1. Its value is the element's, if that may have to return.

// Duty is what is to be done about a named key.
type Duty byte

// The duties.
const (
	// DeleteKey deletes the key, and BackUpKey moves it to a store, unless the element is back.
	DeleteKey Duty = 'd'
	BackUpKey Duty = 'b'
	// ReturnElement puts the element back if the key exists after all.
	ReturnElement Duty = 'r'
)

const debtVersion = '1'

// Debt is a duty that the removal of an element has left.
type Debt struct {
	Duty Duty
	// Type is that of the key that the element has left. The element has its value only for ReturnElement.
	Type    string
	Element Element
	Named   string
}

func (d Debt) field() string {
	return string([]byte{byte(d.Duty), debtVersion}) + Words(d.Type, d.Element.Name, d.Named)
}

// Link is a debt that an element of a Leaving would leave.
type Link struct {
	Debt
	Place int
	// Near lets the script that removes the element act on the named key too. It then spares the
	// element if ReturnElement would follow, and carries out DeleteKey if UNLINK is all that this takes.
	Near bool
}

// Fate is what has become of a link.
type Fate byte

// The fates.
const (
	Void    Fate = '0' // the element stays, or there is no key to delete
	Deleted Fate = '1'
	Owed    Fate = '2'
)

const debtsInfix = "}:debts:"

// DebtsOf returns the name of the hash with a key's debts.
func DebtsOf(key string) string {
	return keyname.ArchivePrefix + keyname.Tag(keyname.Slot(key)) + debtsInfix + key
}

// Debtor returns the key whose debts a hash has, if it has any.
func Debtor(name string) (key string, ok bool) {
	_, key, ok = strings.Cut(name, debtsInfix)
	return key, ok && DebtsOf(key) == name
}

// oweScript begins with a write that needs no memory, which lets the second pass above maxmemory.
var oweScript = upstream.NewScript(`redis.call('HDEL', KEYS[1], '')
return redis.call('HSET', KEYS[1], unpack(ARGV))`)

// Owe records debts before a removal that cannot do so itself.
func Owe(ctx context.Context, conn upstream.Conn, key string, links []Link) error {
	var args []string
	for _, link := range links {
		args = append(args, link.field(), link.Element.Value)
	}
	if len(args) == 0 {
		return nil
	}
	return upstream.RunAll(ctx, conn, oweScript.Call([]string{DebtsOf(key)}, args))
}

// Clear removes debts that are paid, or void.
func Clear(ctx context.Context, conn upstream.Conn, key string, debts []Debt) error {
	fields := make([]string, len(debts))
	for i, debt := range debts {
		fields[i] = debt.field()
	}
	if len(fields) == 0 {
		return nil
	}
	return upstream.RunAll(ctx, conn, upstream.Keyed("hdel", DebtsOf(key), fields))
}

// EachDebt gives visit a key's debts, some at a time.
func EachDebt(ctx context.Context, conn upstream.Conn, key string, visit func([]Debt) error) error {
	return upstream.Scan(func(cursor string) (resp.Value, error) {
		return upstream.Ask(ctx, conn, upstream.Keyed("hscan", DebtsOf(key), cursor, "count", 128))
	}, func(items []string) error {
		var debts []Debt
		for pair := range slices.Chunk(items, 2) {
			debt, ok := parseDebt(pair[0], pair[1])
			if !ok {
				return fmt.Errorf("%s lists unfinished work in a format that this keytamer cannot read; upgrade it", keyname.Shell(DebtsOf(key)))
			}
			debts = append(debts, debt)
		}
		if len(debts) == 0 {
			return nil
		}
		return visit(debts)
	})
}

func parseDebt(field, value string) (Debt, bool) {
	if len(field) < 2 || field[1] != debtVersion || !slices.Contains([]Duty{DeleteKey, BackUpKey, ReturnElement}, Duty(field[0])) {
		return Debt{}, false
	}
	words, ok := SplitWords(field[2:])
	if !ok || len(words) != 3 {
		return Debt{}, false
	}
	return Debt{Duty(field[0]), words[0], Element{words[1], value}, words[2]}, true
}
