// Package e2e holds the tests that drive an application, the engine and the migrator together.
package e2e
