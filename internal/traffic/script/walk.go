package script

import (
	"slices"

	"github.com/yuin/gopher-lua/ast"
)

// variable is a local or a global, with what the whole text does to it.
type variable struct {
	value     ast.Expr // what it is declared with, if that is one expression
	elementOf ast.Expr // the table whose values it takes in a loop
	table     table
	uses      int
	changed   bool         // it is assigned to
	escapes   bool         // it is used in a way that may change what it holds
	setBy     []*statement // those that give it its value, or a part of that
}

// statement is one at the top of a text, with all that is nested in it.
type statement struct {
	ast.Stmt
	calls    []*ast.FuncCallExpr // of redis.call and redis.pcall
	open     bool                // it may send commands in another way
	evades   bool                // and that way may be one that a wrapper does not see
	literals []string
	uses     map[*variable]bool
}

// withNeeds returns the statement and those that set the variables which it uses, and so on.
func (s *statement) withNeeds() []*statement {
	all := []*statement{s}
	for i := 0; i < len(all); i++ {
		for v := range all[i].uses {
			for _, other := range v.setBy {
				if !slices.Contains(all, other) {
					all = append(all, other)
				}
			}
		}
	}
	return all
}

// walker finds the variable of each name in a text, and the commands that it sends.
type walker struct {
	statements []*statement // the last is under way
	scopes     []map[string]*variable
	globals    map[string]*variable
	bound      map[*ast.IdentExpr]*variable
	parameters map[*ast.FunctionExpr][]*variable
}

// Through these a script can get at redis.call without naming it. A wrapper replaces only the first two.
var backDoors = []string{"redis", "server", "_G", "load", "loadstring", "getfenv", "setfenv"}

func walk(chunk []ast.Stmt) *walker {
	w := &walker{scopes: []map[string]*variable{{}}, globals: map[string]*variable{},
		bound: map[*ast.IdentExpr]*variable{}, parameters: map[*ast.FunctionExpr][]*variable{}}
	for _, stmt := range chunk {
		w.statements = append(w.statements, &statement{Stmt: stmt, uses: map[*variable]bool{}})
		w.stmt(stmt)
	}
	return w
}

func (w *walker) current() *statement { return w.statements[len(w.statements)-1] }

func (w *walker) global(name string) *variable {
	if w.globals[name] == nil {
		w.globals[name] = new(variable)
	}
	return w.globals[name]
}

// variableOf returns the variable that an expression names, or nil. The first call for a name must come in its scope.
func (w *walker) variableOf(expr ast.Expr) *variable {
	ident, ok := expr.(*ast.IdentExpr)
	if !ok {
		return nil
	}
	if v := w.bound[ident]; v != nil {
		return v
	}
	v := w.global(ident.Value)
	for _, scope := range w.scopes {
		if local := scope[ident.Value]; local != nil {
			v = local
		}
	}
	v.uses++
	w.bound[ident], w.current().uses[v] = v, true
	return v
}

func (w *walker) isGlobal(expr ast.Expr, names ...string) bool {
	ident, ok := expr.(*ast.IdentExpr)
	return ok && slices.Contains(names, ident.Value) && w.variableOf(ident) == w.globals[ident.Value]
}

// isCallOf reports whether a call is of one of some standard functions, and has an argument.
func (w *walker) isCallOf(call *ast.FuncCallExpr, names ...string) bool {
	return len(call.Args) > 0 && w.isGlobal(call.Func, names...)
}

// apiMember returns "call" for redis.call, and so on, or "" for any other expression.
func (w *walker) apiMember(expr ast.Expr) string {
	if member, ok := expr.(*ast.AttrGetExpr); ok && w.isGlobal(member.Object, "redis", "server") {
		return literal(member.Key)
	}
	return ""
}

func (w *walker) declare(name string) *variable {
	v := &variable{setBy: []*statement{w.current()}}
	w.scopes[len(w.scopes)-1][name] = v
	return v
}

// block walks statements in a scope that begins with some variables, and then expressions that are still in it.
func (w *walker) block(names []string, stmts []ast.Stmt, after ...ast.Expr) (declared []*variable) {
	w.scopes = append(w.scopes, map[string]*variable{})
	for _, name := range names {
		declared = append(declared, w.declare(name))
	}
	for _, stmt := range stmts {
		w.stmt(stmt)
	}
	w.exprs(after...)
	w.scopes = w.scopes[:len(w.scopes)-1]
	return declared
}

func (w *walker) stmt(stmt ast.Stmt) {
	switch s := stmt.(type) {
	case *ast.AssignStmt:
		w.exprs(s.Rhs...)
		for _, target := range s.Lhs {
			w.assign(target)
		}
	case *ast.LocalAssignStmt:
		w.locals(s)
	case *ast.FuncDefStmt:
		w.assign(s.Name.Func)
		w.assign(s.Name.Receiver)
		w.exprs(s.Func)
	case *ast.FuncCallStmt:
		w.exprs(s.Expr)
	case *ast.ReturnStmt:
		w.exprs(s.Exprs...)
	case *ast.DoBlockStmt:
		w.block(nil, s.Stmts)
	case *ast.WhileStmt:
		w.exprs(s.Condition)
		w.block(nil, s.Stmts)
	case *ast.RepeatStmt:
		w.block(nil, s.Stmts, s.Condition)
	case *ast.IfStmt:
		w.exprs(s.Condition)
		w.block(nil, s.Then)
		w.block(nil, s.Else)
	case *ast.NumberForStmt:
		w.exprs(s.Init, s.Limit, s.Step)
		w.block([]string{s.Name}, s.Stmts)
	case *ast.GenericForStmt:
		w.exprs(s.Exprs...)
		declared := w.block(s.Names, s.Stmts)
		if call, ok := s.Exprs[0].(*ast.FuncCallExpr); ok && len(declared) > 1 && w.isCallOf(call, "ipairs", "pairs") {
			declared[1].elementOf = call.Args[0]
		}
	}
}

func (w *walker) locals(s *ast.LocalAssignStmt) {
	if len(s.Exprs) == 1 && len(s.Names) == 1 {
		if function, ok := s.Exprs[0].(*ast.FunctionExpr); ok { // it may call itself
			w.declare(s.Names[0]).value = function
			w.exprs(function)
			return
		}
	}
	w.exprs(s.Exprs...)
	for i, name := range s.Names {
		v := w.declare(name)
		if i < len(s.Exprs) {
			v.value = s.Exprs[i]
		}
	}
}

// assign takes note of an assignment to a variable, or to something that it holds.
func (w *walker) assign(target ast.Expr) {
	if member, ok := target.(*ast.AttrGetExpr); ok {
		w.exprs(member.Key)
		w.assign(member.Object)
		return
	}
	w.exprs(target)
	if v := w.variableOf(target); v != nil {
		v.changed, v.setBy = true, append(v.setBy, w.current())
	}
}

// readOnly walks an expression whose value, if it is a table, is only looked into.
func (w *walker) readOnly(expr ast.Expr) {
	if w.variableOf(expr) == nil || w.isGlobal(expr, backDoors...) {
		w.exprs(expr)
	}
}

func (w *walker) exprs(exprs ...ast.Expr) {
	for _, expr := range exprs {
		switch e := expr.(type) {
		case *ast.StringExpr:
			w.current().literals = append(w.current().literals, e.Value)
		case *ast.IdentExpr:
			w.variableOf(e).escapes = true
			w.current().open = w.current().open || w.isGlobal(e, backDoors...)
			w.current().evades = w.current().evades || w.isGlobal(e, backDoors[2:]...)
		case *ast.AttrGetExpr:
			if member := w.apiMember(e); member == "" || member == "call" || member == "pcall" {
				w.readOnly(e.Object)
				w.exprs(e.Key)
			}
		case *ast.FuncCallExpr:
			w.call(e)
		case *ast.FunctionExpr:
			w.parameters[e] = w.block(e.ParList.Names, e.Stmts)
		case *ast.TableExpr:
			for _, field := range e.Fields {
				w.exprs(field.Key, field.Value)
			}
		case *ast.LogicalOpExpr:
			w.exprs(e.Lhs, e.Rhs)
		case *ast.RelationalOpExpr:
			w.exprs(e.Lhs, e.Rhs)
		case *ast.StringConcatOpExpr:
			w.exprs(e.Lhs, e.Rhs)
		case *ast.ArithmeticOpExpr:
			w.exprs(e.Lhs, e.Rhs)
		case *ast.UnaryMinusOpExpr:
			w.exprs(e.Expr)
		case *ast.UnaryNotOpExpr:
			w.exprs(e.Expr)
		case *ast.UnaryLenOpExpr:
			w.readOnly(e.Expr)
		}
	}
}

func (w *walker) call(call *ast.FuncCallExpr) {
	switch member := w.apiMember(call.Func); {
	case member == "call" || member == "pcall":
		w.current().calls = append(w.current().calls, call)
		w.exprs(call.Args...)
	case w.isCallOf(call, "unpack", "ipairs", "pairs"):
		w.readOnly(call.Args[0])
		w.exprs(call.Args[1:]...)
	default:
		w.exprs(call.Func, call.Receiver)
		w.exprs(call.Args...)
	}
}
