// Package install tests keytamer as users get it: from the archive, from the .deb, from go install,
// and as a module that an application imports. All of it happens outside the checkout.
package install
