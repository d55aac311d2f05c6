// Package conformance holds every form to one contract, through the hook and the proxy, on one server and on a cluster.
//
// Most checks give the same commands to a key in the form and to its twin, a plain key that no rule
// matches, and want the same replies. The server is thus the specification, and a test need not spell replies out.
//
// To add a form, add an entry to forms in forms_test.go. To add a command, add it to its type's generator in
// commands_test.go. To add a promise that every form must keep, add a function to contract in contract_test.go.
//
// A subtest is named after its servers, form, door and clause, and its random commands depend on that name alone:
//
//	go test ./internal/test/conformance -run 'TestForms/cluster/spread_hash/proxy/expiry'
//
// The flag -conformance.seed gives other commands.
package conformance
