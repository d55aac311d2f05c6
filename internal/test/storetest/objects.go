package storetest

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	_ "github.com/keytamer-dev/keytamer/internal/store/objstore/s3" // so that the test can open what S3 returns
)

// ObjectStores starts each kind of object store, by name.
var ObjectStores = map[string]func(testing.TB) Fresh{"folder": Folder, "s3": S3}

// Folder gives folders that do not exist yet.
func Folder(testing.TB) Fresh {
	return func(tb testing.TB) string { return "file://" + filepath.Join(tb.TempDir(), "store") }
}

// S3 starts SeaweedFS. Its stores are prefixes in one bucket.
func S3(tb testing.TB) Fresh {
	tb.Helper()
	tools := cmp.Or(os.Getenv("KEYTAMER_TOOLS"), os.ExpandEnv("$HOME/.cache/keytamer"))
	program, h := find(tb, "weed", filepath.Join(tools, "seaweedfs", "bin")), newHost(tb, false)
	users := h.write("users.json", `{"identities": [{"name": "keytamer", "actions": ["Admin", "Read", "Write", "List"],
		"credentials": [{"accessKey": "keytamer", "secretKey": "`+Password+`"}]}]}`)
	var endpoint string
	h.serve(program, os.Kill, func() []string {
		data, ports := filepath.Join(h.dir, uniqueName()), freePorts(tb, 8)
		if err := os.Mkdir(data, 0o700); err != nil {
			tb.Fatal(err)
		}
		args := []string{"server", "-dir=" + data, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
			"-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0",
			"-s3", "-s3.config=" + users, "-s3.port.iceberg=0", "-filer.localSocket=" + data + "/filer.sock", "-s3.localSocket=" + data + "/s3.sock"}
		for i, part := range []string{"s3", "master", "volume", "filer"} {
			args = append(args, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
		}
		endpoint = "127.0.0.1:" + ports[0]
		return args
	}, func(ctx context.Context) error {
		client, err := minio.New(endpoint, &minio.Options{Creds: credentials.NewStaticV4("keytamer", Password, ""), Region: "us-east-1", MaxRetries: 1})
		if err != nil {
			return err
		}
		_ = client.MakeBucket(ctx, "test", minio.MakeBucketOptions{}) // an earlier try may have made it; the write tells
		_, err = client.PutObject(ctx, "test", "ready", strings.NewReader("yes"), 3, minio.PutObjectOptions{})
		return err
	})
	return func(testing.TB) string {
		return "s3://keytamer:" + Password + "@test/" + uniqueName() + "?region=us-east-1&endpoint=http://" + endpoint
	}
}
