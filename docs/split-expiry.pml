/* The deadline of a key at rest. scripts/check-model runs the lines below.

Two clients make three changes between them, and may stall between any two calls. A client without the rule sends
one EXPIRE, PERSIST or DEL to the anchor. The clock passes two deadlines. The checks are in Check. No server fails.

pass    -DCHANGES=3    930,722  two spread lanes
pass  * -DTOGETHER      79,166  a key in one slot

The safeguards:

fail    -DWITHOUT=1               the control keys are owed a first deadline
fail    -DWITHOUT=2               and a nearer one
fail    -DWITHOUT=3               and its removal, or a guarded write would count on it
fail    -DWITHOUT=4               the anchor's own TTL overrules its text
fail  * -DWITHOUT=5               a push refuses an old revision
fail    -DWITHOUT=6               a command pushes what an earlier one still owes
fail    -DWITHOUT=7               an old push does not settle a newer debt
fail    -DWITHOUT=8 -DTOGETHER    a script in the anchor's slot checks that it stands
fail    -DWITHOUT=9               elsewhere the engine looks at the anchor
fail    -DWITHOUT=10              a script checks its control key's deadline
fail    -DWITHOUT=11              parts are freed only once the anchor has gone

Left out: a key that becomes empty, a move, and clocks that disagree.
*/

#ifndef CHANGES
#define CHANGES 3       /* EXPIRE, PERSIST and guarded writes, all clients together */
#endif
#ifndef STRANGERS
#define STRANGERS 1     /* EXPIRE, PERSIST and DEL by a client without the rule */
#endif
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define HAS(safeguard) (WITHOUT != safeguard)

#ifdef TOGETHER
#define LANES 1         /* one script pushes to all control keys */
#else
#define LANES 2
#endif
#define EACH(i,n) for (i : 0 .. (n)-1)
#define PASSED(deadline) (deadline && now >= deadline)      /* deadlines are 1 and 2; 0 is none */
#define DEADLINE(x) if :: x = 0 :: now < 1 -> x = 1 :: now < 2 -> x = 2 fi

typedef Control { bit live; byte ttlRev; byte expireAt }

Control G[LANES];
bit  stands = 1;                    /* the anchor is at its name */
byte ttl;                           /* its own TTL in Redis, which is the key's deadline */
byte ttlRev = 1, expireAt, owed;    /* its text */
byte now, changes, strangers;
byte promised = 1;                  /* the last revision that a command has been answered under */
bit  trusted, late;                 /* a look at the anchor holds; that time has run out since the anchor went */
byte lane;                          /* 0 between two steps */

/* No command of ours is still on its way to the control keys, and no stranger's is still unknown. */
#define SETTLED (promised == ttlRev && ttl == expireAt)

inline setDeadline(next) {
    ttlRev++;
    if :: expireAt == 0 && HAS(1) || next && next < expireAt && HAS(2) || !next && HAS(3) -> owed = ttlRev :: else fi;
    expireAt = next
}
/* loadAnchor, and the saveAnchor after it. */
inline load() {
    if :: ttl != expireAt && HAS(4) -> setDeadline(ttl) :: else fi;
    assert(ttl == expireAt)         /* or else saving would undo what the stranger has done */
}
inline push(l, revision, deadline) {
    if :: G[l].live && (revision > G[l].ttlRev || !HAS(5)) -> G[l].ttlRev = revision; G[l].expireAt = deadline :: else fi
}

/* EXPIRE, PERSIST, the EXPIRE NX before a guarded write, and the read and push after STALE. */
proctype Changer() {
    byte rev, at, sent;
again:
    atomic {
        stands -> load();
        if :: changes < CHANGES -> changes++; DEADLINE(at);
              if :: at != expireAt -> setDeadline(at); ttl = at :: else fi;     /* else a condition has refused it */
              if :: !owed || owed != ttlRev && !HAS(6) -> promised = ttlRev; at = 0; goto again :: else fi
           :: true
        fi;
        rev = ttlRev; at = expireAt
    }
    do :: atomic {
              sent != (1 << LANES) - 1;
              if :: !(sent & 1) -> lane = 0 :: LANES > 1 && !(sent & 2) -> lane = 1 fi;
              push(lane, rev, at); sent = sent | (1 << lane); lane = 0
          }
       :: atomic {
              sent == (1 << LANES) - 1;
              if :: stands -> load(); if :: owed <= rev || !HAS(7) -> owed = 0 :: else fi :: else fi;
              if :: rev > promised -> promised = rev :: else fi;
              rev = 0; at = 0; sent = 0; goto again
          }
    od
}

#ifdef TOGETHER
#define ANCHOR_SEEN (stands || !HAS(8))
#else
#define ANCHOR_SEEN (trusted || !HAS(9))
#endif
#define SERVES(l) (G[l].live && (!PASSED(G[l].expireAt) || !HAS(10)) && ANCHOR_SEEN)

/* ---- The specification, for a command on any lane at any time. ---- */

proctype Check() {
    do :: d_step {
        EACH(lane, LANES) {
            assert(G[lane].live || !stands);                        /* nothing is freed early */
            if :: SERVES(lane) ->
#ifdef TOGETHER
                  assert(stands);                                   /* nothing is served once the anchor has gone */
#else
                  assert(!late);                                    /* or at least once the last look has run out */
                  assert(!SETTLED || !PASSED(ttl));                 /* and never past a deadline that was acknowledged */
#endif
                  assert(!SETTLED || ttl || !G[lane].expireAt)      /* a guarded write is refused unless the key has a deadline */
               :: else
            fi
        }
        lane = 0
    } od
}

proctype World() {
    do
    :: atomic { now < 2 -> now++; if :: PASSED(ttl) -> stands = 0 :: else fi }
    :: atomic { stands && strangers < STRANGERS -> strangers++; if :: DEADLINE(ttl) :: stands = 0 fi }
#ifndef TOGETHER
    :: atomic { stands -> trusted = 1 }
    :: atomic { trusted = 0; late = !stands }
#endif
    :: atomic { (!stands || !HAS(11)) && G[0].expireAt -> G[0].live = 0; G[LANES - 1].live = 0 }    /* Free */
    od
}

init {
    atomic {
        DEADLINE(ttl); expireAt = ttl;
        EACH(lane, LANES) { G[lane].live = 1; G[lane].ttlRev = 1; G[lane].expireAt = ttl }
        lane = 0;
        run Check(); run World(); run Changer(); run Changer()
    }
}
