// Package style_test holds the project's source to the rules that no linter knows.
package style_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A statement in the header of an if or a switch is easily overlooked, unless the condition tests what it sets.
func TestHeadersHideNoStatement(t *testing.T) {
	files := token.NewFileSet()
	err := filepath.WalkDir("../../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for n := range ast.Preorder(file) {
			if statement, tested := header(n); statement != nil && !related(statement, tested) {
				t.Errorf("%s: the condition does not test what this statement sets; give the statement a line of its own", files.Position(statement.Pos()))
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// header returns the statement in the header of an if or a switch, and all that the if or switch tests.
func header(n ast.Node) (statement ast.Stmt, tested []ast.Node) {
	switch n := n.(type) {
	case *ast.IfStmt:
		for branch := n; branch != nil; branch, _ = branch.Else.(*ast.IfStmt) {
			tested = append(tested, branch.Cond)
		}
		return n.Init, tested
	case *ast.TypeSwitchStmt:
		return n.Init, []ast.Node{n.Assign}
	case *ast.SwitchStmt:
		if n.Tag != nil {
			tested = append(tested, n.Tag)
		}
		for _, clause := range n.Body.List {
			for _, e := range clause.(*ast.CaseClause).List {
				tested = append(tested, e)
			}
		}
		return n.Init, tested
	}
	return nil, nil
}

// related reports whether a header's statement only sets what is tested. One tested result of a call is enough,
// as in "v, err := f(); err != nil". In "a, b = x, y", which is two assignments, both must be tested.
func related(statement ast.Stmt, tested []ast.Node) bool {
	used := map[string]bool{}
	for _, n := range tested {
		ast.Inspect(n, func(n ast.Node) bool {
			if e, ok := n.(ast.Expr); ok {
				used[types.ExprString(e)] = true
			}
			return true
		})
	}
	isUsed := func(e ast.Expr) bool { return used[types.ExprString(e)] }
	switch s := statement.(type) {
	case *ast.IncDecStmt:
		return isUsed(s.X)
	case *ast.AssignStmt:
		if len(s.Rhs) == 1 {
			return slices.ContainsFunc(s.Lhs, isUsed)
		}
		return !slices.ContainsFunc(s.Lhs, func(e ast.Expr) bool { return !isUsed(e) })
	}
	return false
}
