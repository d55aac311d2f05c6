// Package objstore keeps named blobs in a folder or an S3 bucket.
//
// It imports no S3 client. A program opens s3:// URLs once it has imported objstore/s3.
package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path/filepath"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/store/storeurl"
)

// Store is a flat set of objects. A name is a path with slashes, as CheckName accepts it, and
// must not also be the folder of another name. A Store is safe for concurrent use.
type Store interface {
	// Put stores the size bytes of body, replacing any object of that name. A reader sees the
	// old object or the new one, never a part. When Put returns nil, the object is durable.
	Put(ctx context.Context, name string, body io.Reader, size int64) error
	// Get streams an object. If there is none, the error is fs.ErrNotExist.
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	// GetRange is Get for length bytes from offset. The length is above zero, and the offset lies in the object.
	GetRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)
	// Delete removes an object. It is no error if there is none.
	Delete(ctx context.Context, name string) error
	// List yields the objects whose names start with prefix, in the byte order of their names.
	List(ctx context.Context, prefix string) iter.Seq2[Object, error]
	// String returns the store's URL without credentials.
	String() string
}

// Object describes a stored object.
type Object struct {
	Name     string
	Size     int64
	Modified time.Time
}

// OpenS3 opens an s3:// URL. Importing objstore/s3 sets it.
var OpenS3 = func(string) (Store, error) {
	return nil, errors.New(`this program has no S3 client; add: import _ "github.com/keytamer-dev/keytamer/stores"`)
}

// Open returns the store at a URL: s3://BUCKET/PREFIX, file://FOLDER or a folder's path.
// It does no I/O, and its errors never repeat credentials.
func Open(url string) (Store, error) {
	switch scheme, path := storeurl.Split(url); {
	case scheme == "s3":
		return OpenS3(url)
	case (scheme == "" || scheme == "file") && path != "":
		root, err := filepath.Abs(path)
		if err != nil {
			return nil, fmt.Errorf("find the folder %s: %w", path, err)
		}
		return folder{root}, nil
	}
	return nil, errors.New("unknown kind of object store; use file://FOLDER or s3://BUCKET/PREFIX")
}

// CheckName refuses a name that could leave the store or that a folder could not hold.
func CheckName(name string) error {
	if !fs.ValidPath(name) || strings.Contains("/"+name, "/.") || strings.ContainsAny(name, "\\\x00") {
		return fmt.Errorf("%q is not an object's name: it must be a relative path in UTF-8, no part of which starts with a dot", name)
	}
	return nil
}
