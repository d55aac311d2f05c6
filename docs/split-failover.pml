/* A spread lane through failovers: copies, hand-overs, rejoining and the marks that hold up a give.
   split-servers.pml has the scripts and says what a failover is. scripts/check-model runs the lines below.

It checks that at most one true primary serves, that it shows every write which a true primary has had, that a write
which a failover took does not come back, and with HALT that a lone client gets through from every state.
Unless a line says otherwise there is one failover, of either side, one write, one copy and two gives.

pass  * -DHALT -DSLOW=1                                          11,832  a slow copier
pass    -DHALT -DSLOW=15                                      2,325,044  every role slow at once
pass    -DHALT -DSLOW=1 -DWRITES=2 -DPULLS=2 -DGIVES=3          647,063  longer histories
pass    -DFAILOVERS=2 -DHALT                                    460,370  one shard twice, or both
pass    -DFAILOVERS=2 -DHALT -DOWNER=NEW -DGIVES=1               99,717  the same after a flip
pass    -DFAILOVERS=2 -DHALT -DSLOW=4 -DGIVES=1               1,369,551  with a slow rejoiner
pass    -DFAILOVERS=2 -DSLOW=1 -DGIVES=1                        106,903  with a slow copier
pass    -DFAILOVERS=2 -DSLOW=8 -DGIVES=1                        600,453  with a slow verifier
pass    -DFAILOVERS=2 -DSIBLINGS -DFAILING=1 -DHALT -DSLOW=4    528,066  a second heir that never followed the first
pass    -DFAILOVERS=2 -DSIBLINGS -DFAILING=2 -DHALT -DSLOW=4    671,254  the same on the new side

Two orders of events are outside the promise, since no script can tell a deposed primary from a true one.
The lines above leave them out, and these show that they have to.

fail    -DFAILOVERS=2 -DUNBOUNDED                             each side's heir meets the other side's deposed primary
fail    -DFAILOVERS=2 -DUNBOUNDED -DSIBLINGS -DFAILING=2      a shard's first heir is met after its second

The safeguards:

fail  * -DWITHOUT=1                                   a control key in doubt serves nothing
fail    -DWITHOUT=2 -DSLOW=1                          apply hears only its peer
fail    -DWITHOUT=3 -DSLOW=1                          and so does ack
fail  * -DWITHOUT=4                                   and take
fail    -DWITHOUT=5 -DFAILOVERS=2 -DHALT -DGIVES=1    a control key in doubt does not give
fail    -DWITHOUT=6                                   nor does a suspect one
fail    -DWITHOUT=7 -DFAILOVERS=2 -DHALT -DGIVES=1    meet refuses the peer's deposed primary
fail    -DWITHOUT=8                                   meet marks the lane suspect
fail    -DWITHOUT=9 -DFAILOVERS=2 -DHALT -DGIVES=1    confirm refuses a reply from the peer's deposed primary
fail    -DWITHOUT=10 -DHALT                           a side yields to one that took the lane later
fail    -DWITHOUT=11 -DHALT                           the new side yields if neither ever took it
fail    -DWITHOUT=12 -DHALT                           yielding to a side that has given hands the lane back
fail    -DWITHOUT=13 -DHALT                           an owner catches up with its follower's number
fail    -DWITHOUT=14 -DFAILOVERS=2 -DFAILING=2 -DSLOW=8 -DGIVES=1    a verify clears only the marks that it began with
fail    -DWITHOUT=15                                  it does not begin while the sides are estranged
fail    -DWITHOUT=16 -DSLOW=8                         it reads only the servers that it began with
fail    -DWITHOUT=17 -DFAILOVERS=2 -DSIBLINGS -DFAILING=1 -DHALT -DSLOW=4    confirm parts equal numbers if nobody owns
fail    -DWITHOUT=18 -DFAILOVERS=2 -DSIBLINGS -DFAILING=1 -DSLOW=4           a lane is suspect even if the numbers are equal
fail    -DWITHOUT=28 -DSLOW=1 -DWRITES=2              ack counts only on the server of its pull

Left out: clash, blind and --force; the run_id check and the marks that a migrator heeds before a flip, which only
refuse more; meet's comparison of the peer, which a stall between the two looks before it gets past.
*/

#include "split-servers.pml"

#ifndef GIVES
#define GIVES 2
#endif
#ifndef OWNER
#define OWNER OLD       /* the side that has the lane at first */
#endif
#ifndef SLOW
#define SLOW 0          /* a sum of these roles */
#endif
#define COPIER   1
#define TAKER    2
#define REJOINER 4
#define VERIFIER 8

byte gives, doubts;

/* Clients, and migrators whose calls follow each other at once. The anchor is left out, so a give may come at any time. */
proctype Quick() RUNNING {
    do :: atomic {
        PAIR;
        if
        :: d_step { CAN_WRITE(at) -> write(at) }
        :: d_step { CAN_COPY(at, to) -> copy(at, to) }
        :: d_step { CAN_GIVE(at) && gives < GIVES -> gives++; give(at) }
        :: d_step { OFFERS(at) -> take(to, S[at].seq, S[at].server) }
        :: d_step { CAN_REJOIN(at, to) -> rejoin(at, to) }
        :: d_step { CAN_DEPOSE(at, to) -> S[at].own = 0 }
        :: d_step { MARKED(at) && CAN_VOUCH(at, to) -> vouch(at, to) }
        :: d_step { UNHEARD(at, to) && SAFE(at) && SAFE(to) && !doubts -> doubts++; S[at].server = NOWHERE }
        :: else
        fi;
        at = 0; to = 0
    } od
}

/* ---- One process of each role in SLOW may stall between any two calls, for any time. ---- */

proctype Copier() RUNNING {
    byte step, side, n, v, origin, from;
    do
    :: atomic { step == 0 && pulls < PULLS -> PAIR;
           if :: to = at :: true fi;        /* without or with the follower's number */
           IF(CAN_PULL(at), pull(at, S[to].seq); side = S[at].shard; n = S[at].seq; v = S[at].value; origin = S[at].server; step++) }
    :: atomic { step == 1 -> ON(to, 1 - side);
           IF(CAN_APPLY(to, n, origin), apply(to, n, v); v = 0; from = S[to].server; step++) }
    :: atomic { step == 2 -> ON(at, side);
           IF(S[at].server == origin || !HAS(28), ack(at, n, from); step = 0; side = 0; n = 0; origin = 0; from = 0) }
    od
}

proctype Taker() RUNNING {
    byte side, n, from;
    do
    :: atomic { n == 0 -> ANY(at); IF(OFFERS(at) && S[at].seq, side = OTHER(at); n = S[at].seq; from = S[at].server) }
    :: atomic { n > 0 -> ON(to, side); IF(true, take(to, n, from); side = 0; n = 0; from = 0) }
    od
}

proctype Rejoiner() RUNNING {
    Met answer;
    byte step, who, n, taken;
    do
    :: atomic { step == 0 -> ANY(at); IF(UNSETTLED(at), who = at; n = S[at].seq; taken = S[at].since; step++) }
    :: atomic { step == 1 -> ON(to, OTHER(who)); IF(CAN_MEET(to, who), meet(to, who, n, answer); n = 0; step++) }
    :: d_step { step == 2 -> confirm(who, taken, answer); step = 0; who = 0; taken = 0 }
    od
}

#define HAS_MARKS (suspect[OLD] || suspect[NEW])
proctype Verifier() RUNNING {
    byte step, seen[2], suspect[2];
    do
    :: atomic { step == 0 -> PAIR;          /* the marks that it begins with */
           IF(S[at].suspect && SETTLED(at) && SETTLED(to) && (!ESTRANGED(at, to) || !HAS(15)),
              suspect[S[at].shard] = S[at].suspect; suspect[S[to].shard] = S[to].suspect; seen[S[at].shard] = at; seen[S[to].shard] = to; step++) }
    :: atomic { step == 1 -> ON(at, OLD); ON(to, NEW);
           IF(CLEAN(at, to) && (at == seen[OLD] && to == seen[NEW] || !HAS(16)), seen[OLD] = 0; seen[NEW] = 0; step++) }
    :: atomic { step == 2 -> ANY(at);
           IF(suspect[S[at].shard],
              if :: S[at].suspect == suspect[S[at].shard] || !HAS(14) -> S[at].suspect = 0; S[at].behind = 0 :: else fi;
              suspect[S[at].shard] = 0; step = (HAS_MARKS -> 2 : 0)) }
    od
}

/* rejoinLane. */
inline mend(x, y) {
    if :: CAN_REJOIN(x, y) -> rejoin(x, y) :: else fi;
    if :: CAN_REJOIN(y, x) -> rejoin(y, x) :: else fi
}

proctype Lone() {
    byte tries;
    atomic { S[primary[OLD]].up && S[primary[NEW]].up -> halted = 1; if :: at = primary[OLD] :: at = primary[NEW] fi; getThrough() }
}

init {
    atomic {
        d_step { begin(OWNER); skip }
        run Failovers(); run Quick();
#if SLOW & COPIER
        run Copier();
#endif
#if SLOW & TAKER
        run Taker();
#endif
#if SLOW & REJOINER
        run Rejoiner();
#endif
#if SLOW & VERIFIER
        run Verifier();
#endif
#ifdef HALT
        run Lone()
#endif
    }
}
