package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// Certificate is a self-signed certificate for the name localhost and for no address.
// It serves as its own issuer, for servers and for clients.
type Certificate struct{ CertFile, KeyFile string }

// NewCertificate writes a new certificate and its key to a folder of the test.
func NewCertificate(tb testing.TB) Certificate {
	tb.Helper()
	check := func(err error) {
		if err != nil {
			tb.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "keytamer test"}, DNSNames: []string{"localhost"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)
	dir := tb.TempDir()
	c := Certificate{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	check(os.WriteFile(c.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	check(os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return c
}

// ServerArgs makes a server speak only TLS, ask clients for a certificate, and in a
// cluster announce itself as localhost. Its Client and its cluster's then use TLS too.
func (c Certificate) ServerArgs() []string {
	return []string{
		"--port", "0", "--tls-port", "{port}", certFlag, c.CertFile, keyFlag, c.KeyFile, "--tls-ca-cert-file", c.CertFile,
		"--tls-cluster", "yes", "--tls-replication", "yes",
		"--cluster-announce-hostname", "localhost",
	}
}

const certFlag, keyFlag = "--tls-cert-file", "--tls-key-file"

// Options returns what keytamer needs to connect to such a server.
func (c Certificate) Options() topology.Options {
	return topology.Options{CACert: c.CertFile, Cert: c.CertFile, Key: c.KeyFile}
}

// tlsOptions returns the settings for a server with these arguments, which are empty without TLS.
func tlsOptions(args []string) topology.Options {
	var c Certificate
	for i := 1; i < len(args); i++ {
		switch args[i-1] {
		case certFlag:
			c.CertFile = args[i]
		case keyFlag:
			c.KeyFile = args[i]
		}
	}
	return c.Options()
}
