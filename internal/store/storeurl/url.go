// Package storeurl reads the URLs of databases and object stores, and keeps their passwords out of messages.
package storeurl

import (
	"errors"
	"net/url"
	"strings"
)

// Split returns the scheme in lower case and what follows "://". A plain path has no scheme.
func Split(raw string) (scheme, rest string) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(raw), "://")
	if !found {
		return "", scheme
	}
	return strings.ToLower(scheme), rest
}

// Parse reads the URL of a server. As in a Redis URL, the last @ ends the credentials, so a
// password needs no escapes but for %. Its errors never repeat the URL.
func Parse(raw string) (*url.URL, error) {
	scheme, rest := Split(raw)
	at := strings.LastIndex(rest, "@")
	u, err := url.Parse(scheme + "://" + rest[at+1:])
	if err == nil {
		_, err = url.ParseQuery(u.RawQuery)
	}
	if err != nil || u.Host == "" && u.Path == "" {
		return nil, errors.New("the URL is malformed; write it like SCHEME://USER:PASSWORD@HOST:PORT/NAME")
	}
	if at < 0 {
		return u, nil
	}
	if before, _, _ := strings.Cut(rest[:at], "?"); strings.Contains(before, "/") && strings.Contains(rest[len(before):at], "=") {
		return nil, errors.New("the URL's @ may end a password or belong to a parameter; write an @ in a parameter as %40, and a ? in a password as %3F")
	}
	user, password, hasPassword := strings.Cut(rest[:at], ":")
	user, userErr := url.PathUnescape(user)
	password, passwordErr := url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return nil, errors.New("the URL's user or password has a stray %; write it as %25")
	}
	u.User = url.User(user)
	if hasPassword {
		u.User = url.UserPassword(user, password)
	}
	return u, nil
}

// Public returns the URL without its credentials and parameters.
func Public(u *url.URL) string { return u.Scheme + "://" + u.Host + u.Path }

// CheckPath refuses a driver's connection string, which would be taken for a file's name and shown with its password.
func CheckPath(raw string) error {
	if scheme, _ := Split(raw); scheme == "" && (strings.Contains(raw, "@") || strings.Contains(raw, "password=")) {
		return errors.New("write the database as a URL, such as postgres://USER@HOST/DATABASE, or sqlite://FILE for a file with an @ in its path")
	}
	return nil
}
