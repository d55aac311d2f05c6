package topology_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

func TestCertificatesSavedByNotepad(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	path := filepath.Join(t.TempDir(), "ca.pem")
	if err == nil {
		err = os.WriteFile(path, append([]byte("\ufeff"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...), 0o600)
	}
	if err == nil {
		_, err = topology.ReadCertificates("--cacert", path)
	}
	if err != nil {
		t.Error(err)
	}
}
