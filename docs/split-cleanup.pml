/* The anchor of a spread key through failovers: from the start to ready, and from the read switch to the last drop.
   split-servers.pml has the scripts and says what a failover is. scripts/check-model runs the lines below.

The operator may edit the anchor on a deposed primary, and any process may read it there. Beside the checks of
split-failover.pml, a side is dropped only if the true anchor says so, it does not serve, and the kept side has all
that it has. Unless a line says otherwise there is one failover, of any shard, one write, one copy, two gives, two
of the operator's decisions, and one raise of the plan. FROM=0 is an ordinary key, 1 one at rest, 5 a flipped one.

pass  * -DHALT -DFROM=5 -DEDITS=1 -DWRITES=0 -DPULLS=0                      19,559  finish, rollback or abort
pass    -DHALT -DFROM=5 -DEDITS=1                                          119,861  the same with a write
pass    -DHALT -DFROM=5 -DWRITES=0 -DPULLS=0                               240,286  two decisions, which may contradict each other
pass    -DHALT -DWRITES=0 -DPULLS=0 -DFLIPPER                              711,440  from ready, with a slow give
pass    -DHALT -DFROM=0 -DEDITS=1 -DGIVES=1                              2,505,072  a split from its start
pass    -DHALT -DHOME=1 -DFROM=1 -DEDITS=1 -DWRITES=0 -DGIVES=1            442,493  a merge from its start
pass    -DHALT -DHOME=1 -DWRITES=0 -DPULLS=0                               187,053  and to its end
pass    -DHALT -DHOME=2 -DFROM=1 -DEDITS=1 -DWRITES=0 -DGIVES=1             68,393  a resize from its start
pass    -DHALT -DHOME=2 -DWRITES=0 -DPULLS=0                                23,316  and to its end
pass    -DFAILOVERS=2 -DFROM=5 -DEDITS=1 -DWRITES=0 -DPULLS=0 -DGIVES=1    810,485  two failovers in a cleanup

The safeguards, which share their numbers with those of split-failover.pml:

fail    -DWITHOUT=19 -DHOME=2 -DFROM=1 -DEDITS=1 -DWRITES=0 -DGIVES=1         meet notes the deposed primary of a peer that it knows
fail    -DWITHOUT=20 -DHOME=2 -DFROM=1 -DEDITS=1 -DWRITES=0 -DGIVES=1 -DHALT  a key is ready only once the replicas have its control keys
fail    -DWITHOUT=21 -DHOME=2 -DFROM=1 -DEDITS=1 -DWRITES=0 -DGIVES=1 -DHALT  and its anchor
fail    -DWITHOUT=22 -DFROM=5 -DWRITES=0 -DPULLS=0            a cleanup looks at the anchor again
fail    -DWITHOUT=23 -DFROM=5 -DWRITES=0 -DPULLS=0            and waits for the replicas of the server that showed it
fail  * -DWITHOUT=24 -DFROM=5 -DWRITES=0 -DPULLS=0 -DHALT     the kept side is sealed against a give
fail    -DWITHOUT=25 -DFROM=5 -DWRITES=0 -DPULLS=0 -DHALT     the replicas have the seal before a drop
fail    -DWITHOUT=26 -DFROM=5 -DWRITES=0 -DPULLS=0 -DHALT     a sealed side never yields
fail    -DWITHOUT=27 -DHOME=1 -DFROM=1 -DEDITS=1 -DWRITES=0 -DGIVES=1         an anchor at rest is raised only on a true primary

Left out: a second lane, renewing a lost new side, DEL, and a replica that a wait does not count.
*/

#include "split-servers.pml"

#ifndef FROM
#define FROM READ_OLD   /* the phase in which the search begins */
#endif
#ifndef EDITS
#define EDITS 2         /* moves of the read switch, finishes and aborts */
#endif
#ifndef GIVES
#define GIVES 2
#endif
#ifndef RAISES
#define RAISES 1
#endif

#define PLAIN    0      /* the phases of an anchor */
#define REST_OLD 1
#define REST_NEW 2
#define COPYING  3
#define READ_OLD 4
#define READ_NEW 5
#define KEEP_OLD 6
#define KEEP_NEW 7
#define MOVING(p) (p >= COPYING)
#define TARGET(p) (p == READ_NEW || p == KEEP_NEW || p == REST_NEW)
#define NAMES(x, side) (MOVING(S[x].phase) || S[x].phase == REST_OLD + side)

bit  begun = MOVING(FROM);
byte gives, edits, raises, home;

inline push(x, under, n) {
    if :: S[x].live && n > S[x].plan -> S[x].plan = n; S[x].dual = MOVING(under) :: else fi;
    if :: S[x].live && n >= S[x].plan && !MOVING(under) ->
          S[x].server = 0; S[x].peer = 0; S[x].deposed = 0; S[x].copied = 0; S[x].suspect = 0; S[x].behind = 0;
          S[x].journal = 0; observe(x)
       :: else
    fi
}
inline dropControl(x) {
    S[x].live = 0; S[x].own = 0; S[x].dual = 0; S[x].plan = 0; S[x].seq = 0; S[x].since = 0; S[x].copied = 0; S[x].sealed = 0;
    S[x].server = 0; S[x].peer = 0; S[x].deposed = 0; S[x].suspect = 0; S[x].behind = 0; S[x].journal = 0
}

#define PHASE S[home].phase
#define PLAN  S[home].decided
/* The first rejoin of a move is a push's, which has told the old control key of the move by then. */
#define UNAWARE(x) (x == OLD && FROM == REST_OLD && S[x].plan == 1)
#define ALONE(x, y) ((PHASE == KEEP_OLD + S[x].shard || PHASE == COPYING && S[x].shard == OLD) && UNSETTLED(x) && S[x].plan <= PLAN && !S[y].live)

/* Clients, and migrators whose calls follow each other at once. */
proctype Quick() RUNNING {
    do
    :: atomic {
        PAIR;
        if
        :: d_step { CAN_WRITE(at) -> write(at) }
        :: d_step { begun && CAN_COPY(at, to) && S[at].value != S[to].value -> copy(at, to) }
        :: d_step { OFFERS(at) -> take(to, S[at].seq, S[at].server) }
        :: d_step { begun && !UNAWARE(at) && !UNAWARE(to) && CAN_REJOIN(at, to) -> rejoin(at, to) }
        :: d_step { MARKED(at) && CAN_VOUCH(at, to) -> vouch(at, to) }
        :: UNSETTLED(at) && !S[to].live -> ON(home, HOME);
           d_step { if :: ALONE(at, to) -> S[at].server = ID(at); observe(at) :: else fi; home = 0 }
        :: else
        fi;
        at = 0; to = 0
    }
    :: atomic {
        ON(home, HOME); ANY(at);
        d_step {
            if
            :: !NAMES(home, S[at].shard)
            :: else ->
                if
                :: S[at].plan > PLAN && raises < RAISES && (MOVING(PHASE) || TRUE(home) || !HAS(27)) -> raises++; PLAN = S[at].plan + 1
                :: S[at].plan == PLAN && PHASE > COPYING && S[at].shard != TARGET(PHASE) && CAN_GIVE(at) && gives < GIVES -> gives++; give(at)
                :: else -> push(at, PHASE, PLAN)
                fi
            fi;
            home = 0; at = 0
        }
    }
    od
}

/* A migrator that stalls between reading the anchor, its push and its give. */
proctype Flipper() RUNNING {
    byte stage, n;
    do
    :: atomic { n == 0 -> ON(at, HOME); IF(S[at].phase > COPYING, stage = S[at].phase; n = S[at].decided) }
    :: atomic { n > 0 -> ANY(at);
           IF(true, if :: S[at].plan == n && S[at].shard != TARGET(stage) && CAN_GIVE(at) && gives < GIVES -> gives++; give(at) :: else -> push(at, stage, n) fi) }
    od
}

#define KEPT      (stage - KEEP_OLD)
#define DROPPED   (KEEP_NEW - stage)
#define STANDS(x) (S[x].phase == stage && S[x].decided == n)
#define CHECKED   (DROPPED == HOME && NAMES(at, DROPPED))    /* drop.lua looks again */

#define CHOSEN(p) (p == stage || !MOVING(p) && (p == REST_OLD + KEPT || p == PLAIN && KEPT == HOME))
inline mayDrop(x) {
    assert(CHOSEN(S[primary[HOME]].phase));
    assert(!TRUE(x) || !SERVES(x) || S[x].plain);
    assert(!TRUE(x) || S[x].plain || (S[x].value & shown & ~S[primary[1 - S[x].shard]].value) == 0)
}

/* dropSide and Finish. It may stall between any two calls. */
proctype Cleaner() RUNNING {
    byte step, stage, n;
    do
    :: atomic { step == 0 -> ON(at, HOME); IF(S[at].phase >= KEEP_OLD, stage = S[at].phase; n = S[at].decided; step++) }
    :: atomic { step == 1 -> ON(home, HOME); ON(at, KEPT); ON(to, DROPPED);      /* the looks, and the first wait */
           IF((STANDS(home) || !HAS(22)) && (TRUE(home) || !HAS(23)) &&
              S[at].own && S[at].plan == n && SETTLED(at) && TRUE(at) &&
              (!S[to].live || !S[to].own && S[to].plan == n && SETTLED(to) && TRUE(to) && !ESTRANGED(at, to)), step++);
           home = 0 }
    :: atomic { step == 2 -> ON(at, KEPT);                                      /* the seal, and the second wait */
           IF(S[at].own && SETTLED(at) || !HAS(24), S[at].sealed = HAS(24); step = step + (TRUE(at) || !HAS(25))) }
    :: atomic { step == 3 -> ON(at, DROPPED);
           IF(!CHECKED || STANDS(at) && !S[at].own, mayDrop(at); dropControl(at); step++) }
    :: atomic { step == 4 -> ON(at, DROPPED);
           IF(!CHECKED || STANDS(at) && !S[at].live, mayDrop(at); S[at].value = S[at].value * S[at].plain; step++) }
    :: atomic { step == 5 -> ON(at, HOME);
           IF(STANDS(at),
              if :: KEPT == HOME && S[at].own -> dropControl(at); S[at].phase = PLAIN; S[at].decided = 0; S[at].plain = 1; observe(at)
                 :: KEPT != HOME && (DROPPED != HOME || !S[at].live) -> S[at].phase = REST_OLD + KEPT; S[at].decided = n + 1
                 :: else
              fi;
              step = 0; stage = 0; n = 0) }
    od
}

/* Start or Move, and the end of the pass that makes the key ready. */
#define PUSHED(x) (S[x].plan == PLAN && SETTLED(x) && (TRUE(x) || !HAS(20)))
proctype Starter() RUNNING {
    byte step, n;
    do
    :: atomic { step == 0 -> ON(at, NEW); IF(true, S[at].live = 1; S[at].dual = 1; step++) }
    :: atomic { step == 1 -> ON(at, HOME);
           IF(true,
              if :: S[at].plain -> S[at].plain = 0; S[at].live = 1; S[at].own = 1; S[at].dual = 1 :: else fi;
              S[at].phase = COPYING; S[at].decided = S[at].decided + 1; begun = 1; step++) }
    :: atomic { step == 2 -> ON(home, HOME); ON(at, OLD); ON(to, NEW);
           IF(PHASE == COPYING && (TRUE(home) || !HAS(21)) && PUSHED(at) && PUSHED(to) && CAN_VOUCH(at, to), n = PLAN; step++); home = 0 }
    :: atomic { step == 3 -> ON(at, HOME);
           IF(S[at].phase == COPYING && S[at].decided == n, S[at].phase = READ_OLD; n = 0; step = 2) }
    od
}

inline decide(x, next) { S[x].phase = next; S[x].decided = S[x].decided + 1; edits++ }

proctype Operator() RUNNING {
    do :: atomic {
        edits < EDITS -> ON(at, HOME);
        if :: S[at].phase == READ_OLD -> decide(at, READ_NEW)
           :: S[at].phase == READ_NEW -> decide(at, READ_OLD)
           :: S[at].phase == READ_NEW -> decide(at, KEEP_NEW)
           :: S[at].phase >= COPYING && S[at].phase <= READ_NEW -> decide(at, KEEP_OLD)
           :: else
        fi;
        at = 0
    } od
}

/* rejoinLane under the true anchor, or else a push of that. */
inline mend(x, y) {
    home = primary[HOME];
    if :: !MOVING(PHASE) && NAMES(home, S[x].shard) ->
          if :: S[x].plan > PLAN -> PLAN = S[x].plan + 1 :: else fi;
          push(x, PHASE, PLAN)
       :: MOVING(PHASE) ->
          if :: S[x].plan > PLAN && !S[y].live -> PLAN = S[x].plan + 1 :: else fi;
          if :: CAN_REJOIN(x, y) -> rejoin(x, y) :: ALONE(x, y) -> S[x].server = ID(x); observe(x) :: else fi;
          if :: CAN_REJOIN(y, x) -> rejoin(y, x) :: else fi
       :: else
    fi;
    home = 0
}

proctype Lone() {
    byte tries;
    atomic {
        halted = 1;
        if :: NAMES(primary[HOME], OLD) -> at = primary[OLD] :: NAMES(primary[HOME], NEW) -> at = primary[NEW] :: else -> at = primary[HOME] fi;
        getThrough()
    }
}

init {
    atomic {
        d_step { begin(TARGET(FROM)); S[HOME].phase = FROM; S[HOME].decided = 1; S[OLD].plan = 1; S[NEW].plan = 1 }
#if FROM < COPYING
        d_step {
            dropControl(NEW); S[NEW].value = 0; push(OLD, FROM, 1); S[OLD].dual = 0;
            if :: FROM == PLAIN -> dropControl(OLD); S[OLD].plain = 1; S[OLD].decided = 0 :: else fi
        }
        run Starter();
#endif
        run Failovers(); run Operator(); run Quick(); run Cleaner();
#ifdef FLIPPER
        run Flipper();
#endif
#ifdef HALT
        run Lone()
#endif
    }
}
