package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// release is set by the linker in packages and images.
var release string

// version returns what --version prints. Without a release it is the version that the go command
// recorded: the tag or commit that it installed or found checked out, or else "(devel)".
func version() string {
	recorded := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = cmp.Or(info.Main.Version, recorded)
	}
	return fmt.Sprintf("%s (%s, %s/%s)", cmp.Or(release, recorded), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
