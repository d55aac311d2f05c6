package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

const defaultConfigFile = "keytamer.yaml"

// app is what every command shares: the configuration, the connection flags and stderr.
type app struct {
	config   config.Config
	progress *progress.Printer
	parsed   bool // whether the command line was understood

	configFile   string
	passwordFile string
	connection   topology.Options
}

func newApp(stderr io.Writer) *app { return &app{progress: progress.New(stderr)} }

func (a *app) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&a.configFile, "config", "", "configuration `file` (default "+defaultConfigFile+", if there is one)")
	flags.StringVar(&a.connection.User, "user", "", "ACL user `name`")
	flags.StringVar(&a.passwordFile, "password-file", "", "`file` that holds the password (default: $REDISCLI_AUTH)")
	flags.StringVar(&a.connection.CACert, "cacert", "", "`file` of trusted certificates for TLS")
	flags.StringVar(&a.connection.Cert, "cert", "", "client certificate `file` for TLS")
	flags.StringVar(&a.connection.Key, "key", "", "private key `file` of the client certificate")
	flags.StringVar(&a.connection.SNI, "sni", "", "server `name` for TLS")
}

func (a *app) loadConfig() error {
	path := a.configFile
	if path == "" {
		if _, err := os.Stat(defaultConfigFile); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		path = defaultConfigFile
	}
	var err error
	if a.config, err = config.Load(path); err != nil {
		return exitError{exitUsage, err}
	}
	return nil
}

// isServer reports whether an argument is a URL or a target's name.
func (a *app) isServer(arg string) bool { return a.config.Targets[arg] != "" || topology.IsURL(arg) }

// address resolves a URL or a target's name, with the connection flags.
func (a *app) address(arg string) (topology.Address, error) {
	if !a.isServer(arg) {
		targets := strings.Join(slices.Sorted(maps.Keys(a.config.Targets)), ", ")
		if targets == "" {
			targets = "it has none"
		}
		return topology.Address{}, usageErrorf("the server must be a URL such as redis://localhost:6379, or a target of the configuration (%s)", targets)
	}
	if url := a.config.Targets[arg]; url != "" {
		arg = url
	}
	opts := a.connection
	opts.Password = os.Getenv("REDISCLI_AUTH")
	if a.passwordFile != "" {
		text, err := os.ReadFile(a.passwordFile)
		if err != nil {
			return topology.Address{}, usageErrorf("read --password-file: %w", err)
		}
		opts.Password = strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n")
	}
	address, err := topology.Parse(arg, opts)
	if err != nil {
		return address, exitError{exitUsage, err}
	}
	return address, nil
}

// connect opens a URL or a target by its name. The caller closes the deployment.
func (a *app) connect(ctx context.Context, arg string) (*topology.Deployment, error) {
	address, err := a.address(arg)
	if err != nil {
		return nil, err
	}
	return topology.Connect(ctx, address)
}

// serverWord returns how a suggested command names the server that arg names, in
// database db: by the target's name where that is right, and never with a password.
func (a *app) serverWord(arg string, address topology.Address, db int) string {
	if a.config.Targets[arg] != "" && db == address.DB {
		return keyname.Quote(arg)
	}
	return keyname.Quote(address.InDB(db))
}

// repeatedFlags returns the flags that a suggested command needs to reach address as this
// one did, each after a space. None holds a password.
func (a *app) repeatedFlags(address topology.Address) string {
	var words strings.Builder
	for _, flag := range [][2]string{
		{"config", a.configFile}, {"user", address.User}, {"password-file", a.passwordFile},
		{"cacert", a.connection.CACert}, {"cert", a.connection.Cert}, {"key", a.connection.Key}, {"sni", a.connection.SNI},
	} {
		if flag[1] != "" {
			words.WriteString(" --" + flag[0] + " " + keyname.Quote(flag[1]))
		}
	}
	return words.String()
}

// parseKey reads a key name in the form that keytamer prints.
func parseKey(arg string) (string, error) {
	key, err := keyname.Parse(arg)
	if err != nil {
		return "", exitError{exitUsage, err}
	}
	return key, nil
}
