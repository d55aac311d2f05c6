// Package archive takes cold elements out of a key: into a database or an object store, from which it brings them back, or for good.
// Package cold has the protocol that makes this safe to kill at any point.
package archive

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
	"github.com/keytamer-dev/keytamer/internal/store/sqldb"
	"github.com/keytamer-dev/keytamer/internal/store/storeurl"
)

// Format is the version of the tables and of the objects.
const Format = 1

// DefaultStore is where elements go if nothing else is named.
const DefaultStore = "sqlite://keytamer-archive.db"

// Key is a key in a database.
type Key struct {
	DB   int
	Name string
}

// id is how stores name a key, since a name can be longer than any index or path.
func (k Key) id() []byte {
	sum := sha256.Sum256([]byte(strconv.Itoa(k.DB) + ":" + k.Name))
	return sum[:16]
}

// Types of a batch besides those of Redis, and cold.Groups.
const (
	typeDump    = "dump"    // one element: the DUMP payload of a module's value, or of a stream
	typeDeleted = "deleted" // no element: the batches before it are a backup of a key that was then deleted
)

// What a batch of a hash, set or sorted set has as its End. One that has neither may be from either.
const (
	fromKey     = "key"  // each removal has written its own receipt
	fromBuckets = "lane" // the receipt is written apart from the removals
)

// Batch describes elements that left a key together.
type Batch struct {
	Seq     int64  `json:"seq"`
	Type    string `json:"type"`
	Server  string `json:"server"`           // the address that they came from
	End     string `json:"end,omitempty"`    // of a list: "head" or "tail". The first element was the outermost. Or fromKey or fromBuckets
	TTLMs   int64  `json:"ttl_ms,omitempty"` // what the key had left
	Count   int    `json:"count"`
	Pending bool   `json:"-"` // some of its elements may still be in Redis
}

// Store keeps batches. What a method has written when it returns nil is durable, and
// a method that fails has done all of its work or none.
type Store interface {
	// Put adds a batch as pending.
	Put(ctx context.Context, key Key, b Batch, elements []cold.Element) error
	// Settle keeps those elements of a pending batch that have a 1 in the receipt. It may be repeated.
	Settle(ctx context.Context, key Key, b Batch, receipt string) error
	// Batches lists a key's batches, oldest first.
	Batches(ctx context.Context, key Key) ([]Batch, error)
	// Read returns a batch's elements in order.
	Read(ctx context.Context, key Key, b Batch) ([]cold.Element, error)
	// Drop removes a batch, if it is there.
	Drop(ctx context.Context, key Key, seq int64) error
	// Keys gives visit each key of a database that has a batch. Visit may use the store.
	Keys(ctx context.Context, db int, visit func(key string) error) error
	// String returns the URL without credentials.
	String() string
	Close() error
}

// Open opens a store by its URL, and sets it up if it is new. A plain path is a SQLite file.
func Open(ctx context.Context, url string) (Store, error) {
	if err := CheckURL(url); err != nil {
		return nil, err
	}
	if sqldb.DialectOf(url) != "" {
		return openTables(ctx, url)
	}
	blobs, err := objstore.Open(url)
	return objects{blobs}, err
}

// CheckURL returns an error if a URL is not of a kind that Open knows.
func CheckURL(url string) error {
	if scheme, _ := storeurl.Split(url); sqldb.DialectOf(url) == "" && scheme != "file" && scheme != "s3" {
		return errors.New("unknown kind of store; use sqlite://FILE, postgres://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE, file://FOLDER or s3://BUCKET/PREFIX")
	}
	return storeurl.CheckPath(url)
}

func newerFormat(store fmt.Stringer, format int) error {
	return fmt.Errorf("the archive %s has format %d, and this keytamer reads format %d; upgrade it", store, format, Format)
}

func left(receipt string, place int) bool { return place < len(receipt) && receipt[place] == '1' }
