// Package script finds the keys that an application's Lua script or function uses without declaring them. Its text
// often shows them. Where it does not, the script can be wrapped so that the server tells, and stops at a key in parts.
package script

import (
	"slices"
	"strconv"
	"strings"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

const (
	// MaxText is the longest text that is read.
	MaxText = 1 << 20
	// maxPieces bounds the pieces of one name, and the variables that are followed for each.
	maxPieces = 16
)

// Reach is what the text of a script or function shows of the keys that it uses beside those in KEYS.
type Reach struct {
	// Open says that it may use keys other than those that Names returns.
	Open bool
	// Evades says that it may get at the server past a wrapper.
	Evades bool

	names    []name
	literals []string
}

// name is a key's name, as the pieces that a script joins.
type name []piece

// piece is a literal, or an element of KEYS or ARGV.
type piece struct {
	text  string
	table table
	index int // counted from 1; 0 is any element of KEYS
}

// table says which of a call's two lists a variable holds, if either.
type table int

const (
	keysTable table = iota + 1
	argsTable
)

// Closed reports whether the script uses no keys but those that it declares.
func (r *Reach) Closed() bool { return !r.Open && len(r.names) == 0 }

// Names returns the undeclared keys that the text names, in a call with these keys and other arguments.
func (r *Reach) Names(keys, args []string) (names []string) {
	for _, n := range r.names {
		if key, ok := n.join(keys, args); ok && !slices.Contains(keys, key) && !slices.Contains(names, key) {
			names = append(names, key)
		}
	}
	return names
}

func (n name) join(keys, args []string) (key string, ok bool) {
	for _, p := range n {
		switch from := [][]string{keysTable: keys, argsTable: args}[p.table]; {
		case p.table == 0:
			key += p.text
		case p.index > len(from):
			return "", false
		default:
			key += from[p.index-1]
		}
	}
	return key, true
}

// cutShebang returns the first line of a text if that gives its flags, and the rest.
func cutShebang(text string) (shebang, body string) {
	if end := strings.IndexByte(text, '\n'); end >= 0 && strings.HasPrefix(text, "#!") {
		return text[:end+1], text[end+1:]
	}
	return "", text
}

// read walks a text, or returns nil if that is not Lua.
func read(text string) *walker {
	shebang, body := cutShebang(text)
	if len(text) > MaxText || shebang != "" && !strings.HasPrefix(strings.ToLower(shebang), "#!lua") {
		return nil
	}
	chunk, err := parse.Parse(strings.NewReader(body), "")
	if err != nil {
		return nil
	}
	return walk(chunk)
}

// OfScript returns the reach of a script, and whether its text could be read. If not, the reach is open.
func OfScript(text string) (r *Reach, ok bool) {
	w := read(text)
	if w == nil {
		return &Reach{Open: true}, false
	}
	w.global("KEYS").table, w.global("ARGV").table = keysTable, argsTable
	return w.reach(w.statements), true
}

// OfLibrary returns the reach of those functions of a library that it registers plainly, by name, and that of any other.
func OfLibrary(text string) (functions map[string]*Reach, others *Reach) {
	w := read(text)
	if w == nil {
		return nil, &Reach{Open: true}
	}
	others = w.reach(w.statements)
	others.Open = true
	functions = map[string]*Reach{}
	for _, s := range w.statements {
		if name, callback := w.registration(s); callback != nil {
			for i, parameter := range w.parameters[callback][:min(2, len(w.parameters[callback]))] {
				parameter.table = []table{keysTable, argsTable}[i]
			}
			functions[name] = w.reach(s.withNeeds())
		}
	}
	return functions, others
}

// registration returns the name and the function that a statement registers. The function is nil
// if it registers none, or one that Lua code may call too, with other arguments than the server's.
func (w *walker) registration(s *statement) (string, *ast.FunctionExpr) {
	stmt, _ := s.Stmt.(*ast.FuncCallStmt)
	if stmt == nil {
		return "", nil
	}
	call, _ := stmt.Expr.(*ast.FuncCallExpr)
	if call == nil || w.apiMember(call.Func) != "register_function" || len(call.Args) == 0 {
		return "", nil
	}
	first, second := call.Args[0], call.Args[len(call.Args)-1]
	if settings, ok := first.(*ast.TableExpr); ok {
		for _, field := range settings.Fields {
			switch literal(field.Key) {
			case "function_name":
				first = field.Value
			case "callback":
				second = field.Value
			}
		}
	}
	if v := w.variableOf(second); v != nil && v.uses == 1 && !v.changed {
		second = v.value
	}
	callback, _ := second.(*ast.FunctionExpr)
	return literal(first), callback
}

func (w *walker) reach(statements []*statement) *Reach {
	r := &Reach{}
	for _, s := range statements {
		r.Evades = r.Evades || s.evades
		r.Open, r.literals = r.Open || s.open, append(r.literals, s.literals...)
		for _, call := range s.calls {
			names, all := w.keysOf(call.Args)
			r.Open, r.names = r.Open || !all, append(r.names, names...)
		}
	}
	slices.Sort(r.literals)
	r.literals = slices.Compact(r.literals)
	return r
}

// keysOf returns the undeclared keys of a command that a script sends, and whether those are all.
func (w *walker) keysOf(words []ast.Expr) (names []name, all bool) {
	if len(words) == 0 {
		return nil, true
	}
	verb, n, last := strings.ToLower(literal(words[0])), len(words), words[len(words)-1]
	all = verb != "" && !strings.HasPrefix(verb, "sort")
	_, spreads := last.(*ast.Comma3Expr)
	call, _ := last.(*ast.FuncCallExpr)
	if spreads || call != nil { // it stands for any number of words, of which a few show where keys may be
		n += 4
	}
	positions := command.Lookup(verb).AppendKeys(nil, n, func(i int) string {
		text := literal(words[min(i, len(words)-1)])
		all = all && text != ""
		return text
	})
	for _, at := range positions {
		expr := words[min(at, len(words)-1)]
		if expr == last && call != nil && w.isCallOf(call, "unpack") && w.tableOf(call.Args[0]) == keysTable {
			continue
		}
		key := w.resolve(expr, 0)
		declared := len(key) == 1 && key[0].table == keysTable
		switch {
		case declared:
		case key == nil || slices.Contains(key, piece{table: keysTable}):
			all = false
		case verb != "":
			names = append(names, key)
		}
	}
	return names, all
}

// resolve returns the pieces that an expression joins, or nil if it does anything else.
func (w *walker) resolve(expr ast.Expr, depth int) name {
	if depth > maxPieces {
		return nil
	}
	switch e := expr.(type) {
	case *ast.StringExpr:
		return name{{text: e.Value}}
	case *ast.StringConcatOpExpr:
		if left := w.resolve(e.Lhs, depth+1); left != nil {
			if right := w.resolve(e.Rhs, depth+1); right != nil && len(left)+len(right) <= maxPieces {
				return slices.Concat(left, right)
			}
		}
	case *ast.IdentExpr:
		switch v := w.variableOf(e); {
		case v.changed:
		case w.tableOf(v.elementOf) == keysTable:
			return name{{table: keysTable}}
		default:
			return w.resolve(v.value, depth+1)
		}
	case *ast.AttrGetExpr:
		index := 0
		if number, ok := e.Key.(*ast.NumberExpr); ok {
			index, _ = strconv.Atoi(number.Value)
		}
		if from := w.tableOf(e.Object); from == keysTable || from == argsTable && index > 0 {
			return name{{table: from, index: index}}
		}
	}
	return nil
}

// tableOf returns which list of the call an expression is, if nothing can have changed that.
func (w *walker) tableOf(expr ast.Expr) table {
	if v := w.variableOf(expr); v != nil && !v.changed && !v.escapes {
		return v.table
	}
	return 0
}

// literal returns the text of a string or a number, and "" for any other expression.
func literal(expr ast.Expr) string {
	switch e := expr.(type) {
	case *ast.StringExpr:
		return e.Value
	case *ast.NumberExpr:
		return e.Value
	}
	return ""
}
