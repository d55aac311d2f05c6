// Package soak takes keys of every form through keytamer's commands, under load through both doors, while it
// kills and stops real migrators, proxies and servers. "go test" runs a short form, and "make soak" the long one.
//
// A relay stands before each server, and all calls and the replication stream pass through it. The relay aims
// faults at the steps of the protocol, makes a replica lag, and knows which node has answered which call.
//
// # What may be lost
//
// Before a primary is failed over, its relay holds all calls until the replica has every write. From then on,
// until it is promoted again, the node is doomed, and an operation that it answers is at risk. Such a write may
// have happened or not, and such a read may be stale. That is what a failover costs a plain key, and nothing more
// is allowed: with that one freedom, the history of every element must be linearizable. So a failover to a replica
// in sync excuses only what the old primary answers once it wakes, and no failover excuses a write that a healthy
// primary acknowledged, or one that had been replicated.
//
// Beside each key are plain twins, one on each primary that has parts of it. They get the same commands through
// the same doors, and are judged by the same rule. A twin that breaks the rule shows that the rule is wrong.
package soak
