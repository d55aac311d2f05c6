/* What split-failover.pml and split-cleanup.pml share: the servers of one spread lane, its scripts,
   and the specification. It is no model by itself.

A failover copies a primary's state to its heir, which is the true primary from then on. The deposed one goes on
answering any call, as does the heir. That covers a replica that lags too: what a primary did after its heir's last
byte is what it does here after the copy. So a wait for the replicas passes only on a true primary.

The lane has one element, whose value has a bit for each write that it shows.
*/

#define OLD 0           /* the sides, and the shards that hold them */
#define NEW 1
#ifndef HOME
#define HOME OLD        /* the anchor's shard: OLD in a split, NEW in a merge, 2 in a resize */
#endif
#ifndef FAILOVERS
#define FAILOVERS 1
#endif
#ifndef FAILING
#define FAILING 7       /* a bit for each shard that may fail over */
#endif
#ifndef WRITES
#define WRITES 1
#endif
#ifndef PULLS
#define PULLS 1
#endif
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define HAS(safeguard) (WITHOUT != safeguard)

#if HOME == 2
#define SHARDS 3
#else
#define SHARDS 2
#endif
#define SERVERS (SHARDS + FAILOVERS)
#define ID(x)   ((x) + 1)       /* a server's replication id; 0 stands for a field that is not set */
#define NOWHERE 7

typedef Server {
    unsigned up : 1; unsigned shard : 2; unsigned replaced : 3; unsigned plain : 1;
    unsigned phase : 3; unsigned decided : 4;                           /* the anchor and its plan */
    unsigned live : 1; unsigned own : 1; unsigned dual : 1; unsigned plan : 4; unsigned sealed : 1;
    unsigned seq : 4; unsigned since : 4; unsigned copied : 4;
    unsigned server : 3; unsigned peer : 3; unsigned deposed : 3; unsigned suspect : 3; unsigned behind : 3;
    unsigned journal : 4;       /* 0: not listed, otherwise stamp + 1 */
    unsigned value : 4
}
typedef Met {                   /* the reply to meet */
    unsigned id : 3; unsigned own : 1; unsigned suspect : 1; unsigned confirmed : 1;
    unsigned seq : 4; unsigned since : 4; unsigned copied : 4
}

Server S[SERVERS];
byte primary[3];                /* the true one of each shard */
byte servers, writes, pulls;
byte astray;                    /* a bit for each side whose heir has met a deposed primary */
byte shown, lost;               /* the writes that a true primary has shown, and those that it has not */
byte at, to, high, yields;      /* these and met are 0 between two steps */
Met  met;
bit  halted;

#define TRUE(x)      (primary[S[x].shard] == x && S[x].up)
#define OTHER(x)     (1 - S[x].shard)
#define DOUBTS(x)    (S[x].server && S[x].server != ID(x))      /* inDoubt in the scripts */
#define UNSETTLED(x) (S[x].live && S[x].server != ID(x))        /* InDoubt in Go */
#define SETTLED(x)   (S[x].server == ID(x))
#define SAFE(x)      (TRUE(x) && SETTLED(x))                    /* awaitReplicas passes */
#define UNHEARD(x,y) (SETTLED(x) && SETTLED(y) && S[y].peer != ID(x))
#define ESTRANGED(x,y) (UNHEARD(x,y) || UNHEARD(y,x))
#define HEARS(x, from, safeguard) ((S[x].peer == from || !HAS(safeguard)) && !DOUBTS(x))
#define SERVES(x)    (S[x].up && (S[x].plain || S[x].own && (!DOUBTS(x) || !HAS(1))))
#define OFFERS(x)    (S[x].live && !S[x].own && !DOUBTS(x))     /* op says NOTOWNER */

/* A call goes to any server of a shard, or of either side. IF is one script, and then the end of the step. */
#define ONE(x,n,s) :: n < SERVERS && S[n % SERVERS].up && S[n % SERVERS].shard == (s) -> x = n
#define ON(x,s)    if ONE(x,0,s) ONE(x,1,s) ONE(x,2,s) ONE(x,3,s) ONE(x,4,s) fi
#define EITHER(x,n) :: n < SERVERS && S[n % SERVERS].up && S[n % SERVERS].shard != 2 -> x = n
#define ANY(x)     if EITHER(x,0) EITHER(x,1) EITHER(x,2) EITHER(x,3) EITHER(x,4) fi
#define PAIR       ANY(at); ON(to, OTHER(at))
#define IF(c, act) d_step { if :: c -> act :: else fi; at = 0; to = 0 }
#define RUNNING    provided (!halted)

/* ---- The specification, checked whenever a server may have begun to serve. ---- */

inline observe(x) {
    if :: TRUE(x) && SERVES(x) ->
          assert(!SERVES(primary[OTHER(x)]));       /* there is one owner */
          assert((S[x].value & shown) == shown);    /* no write is lost that a true primary has had */
          assert((S[x].value & lost) == 0);         /* none that a failover has taken comes back */
          shown = S[x].value; lost = (2 << writes) - 1 - shown
       :: else
    fi
}

/* ---- Scripts. Each runs inside one atomic step, on the server x. ---- */

#define CAN_WRITE(x) (SERVES(x) && writes < WRITES)
inline write(x) {
    if :: S[x].dual -> S[x].journal = S[x].seq + 1 :: else fi;
    writes++; S[x].value = S[x].value | (1 << writes); observe(x)
}
#define CAN_PULL(x) (pulls < PULLS && S[x].own && !DOUBTS(x))
inline pull(x, floor) { pulls++; S[x].seq = (S[x].seq > floor -> S[x].seq : floor) + 1 }
#define CAN_APPLY(x, n, from) (S[x].live && HEARS(x, from, 2) && !S[x].own && n > S[x].seq)
inline apply(x, n, got) { S[x].seq = n; S[x].value = got; observe(x) }
inline ack(x, n, from) {
    if :: S[x].live && HEARS(x, from, 3) ->
          if :: S[x].journal <= n -> S[x].journal = 0 :: else fi;
          if :: n > S[x].copied -> S[x].copied = n :: else fi
       :: else
    fi
}
#define CAN_COPY(x, y) (CAN_PULL(x) && CAN_APPLY(y, 15, S[x].server))
inline copy(x, y) { pull(x, S[y].seq); apply(y, S[x].seq, S[x].value); ack(x, S[x].seq, S[y].server) }

#define CAN_GIVE(x) (S[x].own && (!DOUBTS(x) || !HAS(5)) && (!S[x].suspect || !HAS(6)) && !S[x].journal && !S[x].sealed)
inline give(x) { S[x].own = 0; S[x].seq = S[x].seq + 1 }
inline take(x, n, from) {
    if :: S[x].live && HEARS(x, from, 4) && n > S[x].seq ->
          if :: !S[x].own -> S[x].since = n; S[x].copied = n :: else fi;
          S[x].own = 1; S[x].seq = n; observe(x)
       :: else
    fi
}
#define CAN_DEPOSE(x, y) (S[x].own && S[y].own && SETTLED(x) && SETTLED(y) && S[x].peer == ID(y) && \
                          (S[y].since > S[x].since || S[y].since == S[x].since && S[x].shard == NEW))

/* The two limits that the header of split-failover.pml names. */
#if defined(UNBOUNDED)
#define WITHIN_BOUNDS(y, x) true
#elif defined(SIBLINGS)
#define WITHIN_BOUNDS(y, x) (x != 2 || S[y].peer != ID(3))
#else
#define WITHIN_BOUNDS(y, x) (TRUE(y) || !S[x].replaced || !(astray & (1 << S[y].shard)))
#endif
#define CAN_MEET(y, x) (S[y].live && WITHIN_BOUNDS(y, x) && (S[y].peer == ID(x) || ID(x) != S[y].deposed || !HAS(7)))
inline meet(y, x, n, reply) {
    if :: !TRUE(y) && S[x].replaced -> astray = astray | (1 << S[x].shard) :: else fi;
    if :: S[y].peer && S[y].peer != ID(x) && (S[y].seq != n || HAS(18)) && HAS(8) -> S[y].suspect = ID(x) :: else fi;
    if :: S[y].peer != ID(x) || HAS(19) -> S[y].deposed = S[x].replaced :: else fi;
    S[y].peer = ID(x);
    reply.id = ID(y); reply.own = S[y].own; reply.suspect = (S[y].suspect != 0); reply.confirmed = SETTLED(y);
    reply.seq = S[y].seq; reply.since = S[y].since; reply.copied = S[y].copied
}
#define CONFIRMS(x, n, r) (UNSETTLED(x) && S[x].since == n && (r.id != S[x].deposed || !HAS(9)))
inline confirm(x, n, reply) {
    if :: CONFIRMS(x, n, reply) && S[x].sealed && HAS(26) -> S[x].peer = reply.id; S[x].server = ID(x); observe(x)
       :: CONFIRMS(x, n, reply) && !(S[x].sealed && HAS(26)) ->
          yields = reply.own && reply.confirmed || reply.since > S[x].since && HAS(10) ||
                   reply.since == S[x].since && S[x].shard == NEW && HAS(11);
          if :: reply.suspect || S[x].server && (reply.seq != S[x].seq || HAS(18)) -> S[x].suspect = ID(x) :: else fi;
          if :: yields && reply.copied > S[x].seq -> S[x].behind = ID(x) :: else fi;
          high = (S[x].seq > reply.seq -> S[x].seq : reply.seq);
          if :: yields -> S[x].own = 0; S[x].seq = high + (!reply.own && HAS(12))
             :: !yields && !S[x].own && !reply.own && S[x].seq == reply.seq && HAS(17) -> S[x].seq = high + 1
             :: !yields && S[x].own && HAS(13) -> S[x].seq = high
             :: else
          fi;
          S[x].peer = reply.id; S[x].server = ID(x); observe(x)
       :: else
    fi;
    high = 0; yields = 0;
    reply.id = 0; reply.own = 0; reply.suspect = 0; reply.confirmed = 0; reply.seq = 0; reply.since = 0; reply.copied = 0
}
#define CAN_REJOIN(x, y) (UNSETTLED(x) && CAN_MEET(y, x))
inline rejoin(x, y) { meet(y, x, S[x].seq, met); confirm(x, S[x].since, met) }

/* A verify is clean if the sides agree, or the owner's journal lists the element. split-copy.pml has its steps. */
#define MARKED(x)  (S[x].suspect || S[x].behind)
#define LISTS(x)   (S[x].own && S[x].journal && !DOUBTS(x))
#define CLEAN(x,y) (S[x].live && S[y].live && (S[x].value == S[y].value || LISTS(x) || LISTS(y)))
#define CAN_VOUCH(x,y) (SETTLED(x) && SETTLED(y) && CLEAN(x,y) && (!ESTRANGED(x,y) || !HAS(15)))
inline vouch(x, y) { S[x].suspect = 0; S[x].behind = 0; S[y].suspect = 0; S[y].behind = 0 }

/* ---- Servers. ---- */

inline inherit(heir, x) {
    S[heir].shard = S[x].shard; S[heir].replaced = ID(x); S[heir].plain = S[x].plain;
    S[heir].phase = S[x].phase; S[heir].decided = S[x].decided;
    S[heir].live = S[x].live; S[heir].own = S[x].own; S[heir].dual = S[x].dual; S[heir].plan = S[x].plan; S[heir].sealed = S[x].sealed;
    S[heir].seq = S[x].seq; S[heir].since = S[x].since; S[heir].copied = S[x].copied;
    S[heir].server = S[x].server; S[heir].peer = S[x].peer; S[heir].deposed = S[x].deposed;
    S[heir].suspect = S[x].suspect; S[heir].behind = S[x].behind; S[heir].journal = S[x].journal; S[heir].value = S[x].value
}

#ifdef SIBLINGS
/* Two replicas of one primary, each with a prefix of its own. Server 2 is promoted first, and then deposed by server 3.
   FAILING names the one shard. */
#define FAILED (FAILING == 2)
proctype Failovers() RUNNING {
    do :: d_step { !S[2].live -> inherit(2, FAILED); S[2].up = S[3].live; S[3].up = S[3].live; primary[FAILED] = 3 }
       :: d_step { !S[3].live -> inherit(3, FAILED); S[2].up = S[2].live; S[3].up = S[2].live; primary[FAILED] = 3 }
    od
}
#else
proctype Failovers() RUNNING {
    do :: atomic {
        servers < SERVERS;
        if :: FAILING & 1 -> to = OLD :: FAILING & 2 -> to = NEW :: FAILING & 4 && SHARDS > 2 -> to = 2 fi;
        d_step { at = primary[to]; inherit(servers, at); S[servers].up = 1; primary[to] = servers; servers++; at = 0; to = 0 }
    } od
}
#endif

/* Both sides are confirmed and have the key's first value. */
inline begin(owner) {
    for (at : 0 .. SHARDS - 1) { S[at].up = 1; S[at].shard = at; primary[at] = at }
    for (at : OLD .. NEW) {
        S[at].live = 1; S[at].dual = 1; S[at].value = 1; S[at].server = ID(at); S[at].peer = ID(1 - at); S[at].seq = owner
    }
    S[owner].own = 1; S[owner].since = owner; S[owner].copied = owner;
    servers = SHARDS; shown = 1; at = 0
}

/* ---- A client that is left alone with the true primaries gets through. ---- */

inline getThrough() {
    for (tries : 1 .. 8) {
        to = primary[OTHER(at)];
        if :: SERVES(at) -> break
           :: !SERVES(at) && S[at].live && DOUBTS(at) -> mend(at, to)
           :: !SERVES(at) && OFFERS(at) ->
              if :: S[to].peer != S[at].server || DOUBTS(to) -> mend(at, to) :: else -> take(to, S[at].seq, S[at].server) fi;
              at = to
           :: else -> at = to
        fi
    }
    assert(SERVES(at)); at = 0; to = 0; tries = 0
}
