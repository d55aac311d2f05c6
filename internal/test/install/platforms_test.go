package install

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// TestPlatforms type-checks our code for each platform of a release, which takes seconds where compiling takes minutes.
func TestPlatforms(t *testing.T) {
	redistest.Slow(t)
	root, err := filepath.Abs(checkoutDir)
	if err != nil {
		t.Fatal(err)
	}
	// Of other people's code, the declarations are enough.
	parse := func(files *token.FileSet, name string, source []byte) (*ast.File, error) {
		file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
		if err == nil && !strings.HasPrefix(name, root+"/") {
			for _, decl := range file.Decls {
				if function, ok := decl.(*ast.FuncDecl); ok {
					function.Body = nil
				}
			}
		}
		return file, err
	}
	for target := range strings.SplitSeq(targets.FindStringSubmatch(read(t, root, ".goreleaser.yaml"))[1], ", ") {
		t.Run(target, func(t *testing.T) {
			goos, goarch, _ := strings.Cut(target, "_")
			loaded, err := packages.Load(&packages.Config{
				Mode:      packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedSyntax | packages.NeedTypes,
				Dir:       root,
				Env:       append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch),
				ParseFile: parse,
			}, "./cmd/keytamer")
			if err != nil {
				t.Fatal(err)
			}
			for pkg := range packages.Postorder(loaded) {
				if strings.HasPrefix(pkg.PkgPath, module) {
					for _, err := range pkg.Errors {
						t.Error(err)
					}
				}
			}
		})
	}
}
