// Package stores lets keytamer's hook reach S3 and SQL databases. The hook does not bring their
// clients into a program by itself, so import this package for its effect if a rule names such a store:
//
//	import _ "github.com/keytamer-dev/keytamer/stores"
package stores

import (
	_ "github.com/keytamer-dev/keytamer/internal/fix/archive"       // reads archives through
	_ "github.com/keytamer-dev/keytamer/internal/store/objstore/s3" // opens s3:// URLs
)
