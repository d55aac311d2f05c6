package config

import (
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSecretBytes = 64 << 10

// Secret is a setting that fmt does not show.
type Secret string

// Format implements fmt.Formatter.
func (Secret) Format(out fmt.State, _ rune) { fmt.Fprint(out, "[secret]") }

// WebURL returns s as an http or https URL, or nil if it is none.
func (s Secret) WebURL() *url.URL {
	u, err := url.Parse(string(s))
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil
	}
	return u
}

// ReadSecret returns the one line that a file holds, without the space around it.
// An error names the file, and never what is in it.
func ReadSecret(path string) (Secret, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSecretBytes+1))
	switch text := strings.TrimSpace(string(data)); {
	case err != nil:
		return "", err
	case len(data) > maxSecretBytes:
		return "", fmt.Errorf("%s is over %s; is it the right file?", path, Size(maxSecretBytes))
	case text == "":
		return "", fmt.Errorf("%s is empty", path)
	case strings.ContainsAny(text, "\r\n"):
		return "", fmt.Errorf("%s has several lines; it must hold the secret and nothing else", path)
	default:
		return Secret(text), nil
	}
}
