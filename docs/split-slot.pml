/* A key in one slot through failovers. scripts/check-model runs the lines below.

An heir begins with what an earlier server had at some moment, and that one goes on answering. Any call may go to any
server, so a process may act on one by what it has seen on another. The check is that every server holds a sound key:
each lane has one owner, which shows that server's last write, and the anchor names the sides that there are.
Unless a line says otherwise there is one failover, one lane, one write, and one raise of the plan. EDITS counts the
operator's decisions. The search begins with the backfill, or with FROM=5 after the flip.

pass  * -DEDITS=1 -DWRITES=0                            32,575  a split, up to the flip or an abort
pass    -DEDITS=1                                      256,813  the same with a write
pass    -DEDITS=2 -DFROM=5                             812,719  rollback, finish and abort, which may contradict each other
pass    -DEDITS=2 -DWRITES=0 -DWHOLE=NEW               256,820  a merge
pass    -DEDITS=2 -DWRITES=0 -DWHOLE=2                 259,430  a resize
pass    -DEDITS=2 -DWHOLE=2 -DLANES=2 -DFAILOVERS=0      3,492  one control key speaks for two lanes at rest
pass    -DEDITS=1 -DFROM=5 -DLANES=2                   123,845  the same with a failover
pass    -DEDITS=1 -DFROM=5 -DWRITES=0 -DFAILOVERS=2    292,141  two failovers

The safeguards:

fail    -DWITHOUT=1 -DEDITS=1 -DWRITES=0              hand compares the anchor
fail  * -DWITHOUT=2 -DEDITS=1 -DWRITES=0              and so does drop
fail    -DWITHOUT=3 -DFROM=5                          drop refuses a control key that owns
fail    -DWITHOUT=4 -DFROM=5                          and buckets whose control key is there
fail    -DWITHOUT=5 -DFROM=5 -DEDITS=1                restore refuses unless the whole side owns
fail    -DWITHOUT=6 -DFROM=5 -DEDITS=1                the last edit refuses while the other side's control key is there
fail    -DWITHOUT=7 -DFROM=5 -DLANES=2 -DEDITS=1      one control key speaks for all only without dual write
fail    -DWITHOUT=8 -DFROM=5                          a push ends dual write only under the server's own anchor
fail    -DWITHOUT=9 -DEDITS=1 -DWRITES=0              a verify counts only on the server that it has read
*/

#define OLD 0
#define NEW 1
#ifndef WHOLE
#define WHOLE OLD       /* the side that is one ordinary key: OLD in a split, NEW in a merge, 2 in a resize */
#endif
#ifndef LANES
#define LANES 1         /* 1 or 2, each with one element */
#endif
#ifndef FAILOVERS
#define FAILOVERS 1
#endif
#ifndef FROM
#define FROM COPYING    /* the phase in which the search begins */
#endif
#ifndef EDITS
#define EDITS 2         /* moves of the read switch, finishes and aborts */
#endif
#ifndef WRITES
#define WRITES 1
#endif
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define HAS(safeguard) (WITHOUT != safeguard)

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

#define SERVERS (FAILOVERS + 1)
typedef Anchor { unsigned phase : 3; unsigned plan : 4; unsigned verified : 1 }
typedef Control  { unsigned live : 1; unsigned own : 1; unsigned dual : 1; unsigned plan : 4; unsigned listed : 1; unsigned value : 2 }

Anchor A[SERVERS];
Control  control[SERVERS * 2 * LANES];
byte   truth[SERVERS * LANES];      /* what an ordinary key would hold on each server */
byte   servers = 1, writes, edits, raises;
byte   at, side, lane, k;           /* 0 between two steps */

#define G(s,l)    control[(at*2 + (s))*LANES + (l)]
#define TRUTH(l)  truth[at*LANES + (l)]
#define EACH(i,n) for (i : 0 .. (n)-1)
#define SERVER    if :: at = 0 :: servers > 1 -> at = 1 :: servers > 2 -> at = 2 fi
#define SIDE      if :: side = OLD :: side = NEW fi
#define LANE      if :: lane = 0 :: LANES > 1 -> lane = 1 fi
#define IF(c, act) d_step { if :: c -> act :: else fi; at = 0; side = 0; lane = 0; k = 0 }
#define READ(a)   a.phase = A[at].phase; a.plan = A[at].plan; a.verified = A[at].verified
#define FORGET(a) a.phase = 0; a.plan = 0; a.verified = 0
#define STANDS(a) (A[at].phase == a.phase && A[at].plan == a.plan && A[at].verified == a.verified)
#define NAMES(p, s) (MOVING(p) || p == REST_OLD + s)
#define SERVES(s,l) (G(s,l).own && A[at].phase != PLAIN)
#define LAST      (LANES - 1)

/* One control key speaks for all: a client that takes the key to be at rest checks only the first. */
#define ALIKE(s)  (LANES > 1 && SERVES(s,0) && (!G(s,0).dual || !HAS(7)) && G(s,LAST).live)

/* ---- The specification: every server, deposed or not, holds a sound key with one owner for each lane. ---- */

proctype Check() {
    do :: d_step {
        EACH(at, servers) {
            assert(A[at].phase >= KEEP_OLD || A[at].phase == PLAIN || G(OLD,0).live == NAMES(A[at].phase, OLD) && G(NEW,0).live == NAMES(A[at].phase, NEW));
            EACH(lane, LANES) {
                side = (A[at].phase == PLAIN -> WHOLE : G(NEW,lane).own);
                assert(G(side,lane).value == TRUTH(lane));
                assert(A[at].phase == PLAIN || G(OLD,lane).own != G(NEW,lane).own && NAMES(A[at].phase, side) && !ALIKE(1 - side))
            }
        }
        at = 0; lane = 0; side = 0
    } od
}

/* ---- Scripts. Each runs inside one atomic step, on the server at. ---- */

inline push(a) {
    if :: MOVING(a.phase) || STANDS(a) || !HAS(8) ->
          EACH(k, LANES) {
              if :: G(side,k).live && a.plan > G(side,k).plan -> G(side,k).plan = a.plan; G(side,k).dual = MOVING(a.phase) :: else fi
          }
       :: else
    fi
}
#define CAN_HAND(a) (a.phase > COPYING && a.verified && side != TARGET(a.phase) && (STANDS(a) || !HAS(1)) && \
                     G(side,lane).own && G(1 - side,lane).live && G(side,lane).plan == a.plan && !G(side,lane).listed)
inline hand() { G(side,lane).own = 0; G(1 - side,lane).own = 1 }
inline dropControls(s) { EACH(k, LANES) { G(s,k).live = 0; G(s,k).own = 0; G(s,k).dual = 0; G(s,k).plan = 0; G(s,k).listed = 0 } }

/* ---- Any call of any process may go to any server. ---- */

proctype Client() {
    do
    :: atomic { writes < WRITES -> SERVER; SIDE; LANE;
           if :: k = lane :: ALIKE(side) -> k = 0 fi;
           IF(SERVES(side,k), writes++; TRUTH(lane) = writes + 1; G(side,lane).value = writes + 1; G(side,lane).listed = G(side,k).dual) }
    :: atomic { SERVER; SIDE; LANE;         /* copy.lua */
           IF(G(side,lane).own && G(1 - side,lane).live, G(1 - side,lane).value = G(side,lane).value; G(side,lane).listed = 0) }
    od
}

/* A migrator that reads the anchor, pushes, raises and hands over on one server at once. */
proctype Quick() {
    do :: atomic {
        SERVER; SIDE; LANE;
        IF(NAMES(A[at].phase, side),
           if :: G(side,lane).plan > A[at].plan && !raises -> raises++; A[at].plan = G(side,lane).plan + 1; A[at].verified = 0
              :: CAN_HAND(A[at]) -> hand()
              :: else -> push(A[at])
           fi)
    } od
}

#define KEPT    (mine.phase - KEEP_OLD)
#define DROPPED (KEEP_NEW - mine.phase)
#define PUSHED(s) (G(s,0).plan == mine.plan && G(s,LAST).plan == mine.plan)
#define AGREE(l)  (G(OLD,l).value == G(NEW,l).value || G(OLD,l).own && G(OLD,l).listed || G(NEW,l).own && G(NEW,l).listed)
#define IDLE 0
#define VERIFIED 1
#define DROPPING 2

/* A migrator that may stall between any two calls. */
proctype Migrator() {
    Anchor mine;
    byte step, where;
    do
    :: atomic { !mine.phase -> SERVER; IF(A[at].phase != PLAIN, READ(mine)) }
    :: d_step { mine.phase -> FORGET(mine); step = IDLE; where = 0 }
    :: atomic { step == IDLE -> SERVER; SIDE; LANE;
           IF(NAMES(mine.phase, side), if :: CAN_HAND(mine) -> hand() :: else -> push(mine) fi) }
    :: atomic { step == IDLE && MOVING(mine.phase) && !mine.verified -> SERVER;
           IF(PUSHED(OLD) && PUSHED(NEW) && AGREE(0) && AGREE(LAST), step = VERIFIED; where = at) }
    :: atomic { step == VERIFIED -> SERVER;
           IF(STANDS(mine) && (at == where || !HAS(9)),
              A[at].verified = 1; A[at].phase = (mine.phase == COPYING -> READ_OLD : mine.phase); FORGET(mine); step = IDLE; where = 0) }
    :: atomic { step == IDLE && mine.phase >= KEEP_OLD -> SERVER;
           IF(PUSHED(KEPT) && G(KEPT,0).own && G(KEPT,LAST).own, step = DROPPING) }
    :: atomic { step == DROPPING -> SERVER;         /* drop.lua, for the control keys */
           IF(!NAMES(A[at].phase, DROPPED) || (STANDS(mine) || !HAS(2)) && (!G(DROPPED,0).own && !G(DROPPED,LAST).own || !HAS(3)),
              dropControls(DROPPED); step++) }
    :: atomic { step == DROPPING + 1 -> SERVER;     /* and for the buckets */
           IF(!NAMES(A[at].phase, DROPPED) || (STANDS(mine) || !HAS(2)) && (!G(DROPPED,0).live || !HAS(4)),
              if :: A[at].phase != PLAIN || DROPPED != WHOLE -> G(DROPPED,0).value = 0; G(DROPPED,LAST).value = 0 :: else fi; step++) }
    :: atomic { step == DROPPING + 2 -> SERVER;     /* restore, or the last edit */
           IF(STANDS(mine),
              if :: KEPT == WHOLE && (G(KEPT,0).own && G(KEPT,LAST).own || !HAS(5)) -> dropControls(KEPT); FORGET(A[at])
                 :: KEPT != WHOLE && (!G(DROPPED,0).live || !HAS(6)) -> A[at].phase = REST_OLD + KEPT; A[at].plan = mine.plan + 1
                 :: else
              fi;
              FORGET(mine); step = IDLE) }
    od
}

inline decide(next) { A[at].phase = next; A[at].plan = A[at].plan + 1; edits++ }

proctype Operator() {
    do :: atomic {
        edits < EDITS -> SERVER;
        if :: A[at].phase == READ_OLD -> decide(READ_NEW)
           :: A[at].phase == READ_NEW -> decide(READ_OLD)
           :: A[at].phase == READ_NEW -> decide(KEEP_NEW)
           :: A[at].phase >= COPYING && A[at].phase <= READ_NEW -> decide(KEEP_OLD)
           :: else
        fi;
        at = 0
    } od
}

/* The heir has what any earlier server had at some moment, and that one goes on answering. */
#define HEIR control[servers*2*LANES + k]
#define LATE control[at*2*LANES + k]
proctype Failovers() {
    do :: atomic {
        servers < SERVERS -> SERVER;
        d_step {
            READ(A[servers]);
            EACH(k, 2*LANES) {
                HEIR.live = LATE.live; HEIR.own = LATE.own; HEIR.dual = LATE.dual; HEIR.plan = LATE.plan; HEIR.listed = LATE.listed; HEIR.value = LATE.value
            }
            EACH(k, LANES) { truth[servers*LANES + k] = TRUTH(k) }
            servers++; at = 0; k = 0
        }
    } od
}

init {
    atomic {
        A[0].phase = FROM; A[0].plan = 1; A[0].verified = (FROM > COPYING);
        EACH(k, LANES) {
            TRUTH(k) = 1; G(TARGET(FROM),k).own = 1;
            G(OLD,k).live = 1; G(OLD,k).value = 1; G(OLD,k).dual = (WHOLE == OLD || FROM > COPYING); G(OLD,k).plan = (FROM > COPYING);
            G(NEW,k).live = 1; G(NEW,k).value = (FROM > COPYING); G(NEW,k).dual = 1; G(NEW,k).plan = (FROM > COPYING)
        }
        k = 0;
        run Check(); run Failovers(); run Operator(); run Client(); run Quick(); run Migrator()
    }
}
