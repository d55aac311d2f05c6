// Package s3 lets objstore open s3:// URLs. Import it for that effect.
//
//	s3://[ACCESS_KEY:SECRET@]BUCKET[/PREFIX][?endpoint=http://HOST:PORT&region=REGION]
//
// What the URL leaves out comes from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN,
// AWS_REGION and AWS_ENDPOINT_URL. No metadata service is ever asked for credentials.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/keytamer-dev/keytamer/internal/store/objstore"
	"github.com/keytamer-dev/keytamer/internal/store/storeurl"
)

func init() { objstore.OpenS3 = open }

// partSize bounds the buffer of an upload. With 10,000 parts it allows objects of 156 GB.
const partSize = 16 << 20

type store struct {
	core   minio.Core
	bucket string
	prefix string // empty, or ends with a slash
	url    string
}

func open(raw string) (objstore.Store, error) {
	u, err := storeurl.Parse(raw)
	if err != nil {
		return nil, err
	}
	query := u.Query()
	for name := range query {
		if name != "endpoint" && name != "region" {
			return nil, errors.New("the S3 URL has an unknown parameter; the known ones are endpoint and region")
		}
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("the S3 endpoint must look like https://HOST or http://HOST:PORT")
	}
	id, secret, token := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")
	if u.User != nil {
		id, token = u.User.Username(), ""
		secret, _ = u.User.Password()
	}
	if id == "" || secret == "" {
		return nil, errors.New("S3 needs credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or write s3://ACCESS_KEY:SECRET@BUCKET")
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:  credentials.NewStaticV4(id, secret, token),
		Secure: endpoint.Scheme == "https",
		Region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if err != nil {
		return nil, fmt.Errorf("set up the S3 client: %w", err)
	}
	s := &store{core: minio.Core{Client: client}, bucket: u.Host, url: strings.TrimSuffix(storeurl.Public(u), "/")}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		s.prefix = prefix + "/"
	}
	if query.Has("endpoint") {
		s.url += "?endpoint=" + endpoint.String()
	}
	return s, nil
}

func (s *store) String() string { return s.url }

// failed names the step, and turns a missing object, but not a missing bucket, into fs.ErrNotExist.
func (s *store) failed(step, name string, err error) error {
	if err == nil {
		return nil
	}
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		err = fs.ErrNotExist
	}
	return fmt.Errorf("%s s3://%s/%s%s: %w", step, s.bucket, s.prefix, name, err)
}

func (s *store) Put(ctx context.Context, name string, body io.Reader, size int64) error {
	if err := objstore.CheckName(name); err != nil {
		return err
	}
	_, err := s.core.Client.PutObject(ctx, s.bucket, s.prefix+name, body, size, minio.PutObjectOptions{PartSize: partSize, NumThreads: 1})
	return s.failed("write", name, err)
}

func (s *store) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	return s.get(ctx, name, minio.GetObjectOptions{})
}

func (s *store) GetRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	var opts minio.GetObjectOptions
	if err := opts.SetRange(offset, offset+length-1); err != nil {
		return nil, s.failed("read", name, err)
	}
	return s.get(ctx, name, opts)
}

func (s *store) get(ctx context.Context, name string, opts minio.GetObjectOptions) (io.ReadCloser, error) {
	if err := objstore.CheckName(name); err != nil {
		return nil, err
	}
	body, _, _, err := s.core.GetObject(ctx, s.bucket, s.prefix+name, opts)
	return body, s.failed("read", name, err)
}

func (s *store) Delete(ctx context.Context, name string) error {
	if err := objstore.CheckName(name); err != nil {
		return err
	}
	return s.failed("delete", name, s.core.RemoveObject(ctx, s.bucket, s.prefix+name, minio.RemoveObjectOptions{}))
}

func (s *store) List(ctx context.Context, prefix string) iter.Seq2[objstore.Object, error] {
	return func(yield func(objstore.Object, error) bool) {
		for info := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true}) {
			if info.Err != nil {
				yield(objstore.Object{}, s.failed("list", prefix, info.Err))
				return
			}
			name := strings.TrimPrefix(info.Key, s.prefix)
			if objstore.CheckName(name) == nil && !yield(objstore.Object{Name: name, Size: info.Size, Modified: info.LastModified}, nil) {
				return
			}
		}
		if err := ctx.Err(); err != nil { // the client ends a cancelled listing silently
			yield(objstore.Object{}, err)
		}
	}
}
