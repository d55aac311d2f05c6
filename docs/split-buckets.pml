/* The empty bits, which tell an empty bucket from a lost one. scripts/check-model runs the lines below.

Each side of one lane has two buckets under one counter. There are three elements, three writes and two flips, and any
bucket may vanish at any time. No command may get a wrong answer, no copy may spread the loss, and no recount may
report one that did not happen. A copy is one step here. No server fails.

pass  * -DLOSSES=2     63,775  a hand-over in one slot is a give with its take at once

The safeguards:

fail  * -DWITHOUT=1               a read checks a missing bucket's bit
fail    -DWITHOUT=2               so does a write
fail    -DWITHOUT=3               and a pull
fail    -DWITHOUT=4               the first element of a bucket clears its bit
fail    -DWITHOUT=5               an apply checks a missing bucket's bit
fail    -DWITHOUT=6               the owner is marked suspect before a recount accepts its follower's loss

Left out: the whole bucket, which several lanes share.
*/

#ifndef WRITES
#define WRITES 3
#endif
#ifndef LOSSES
#define LOSSES 1
#endif
#ifndef GIVES
#define GIVES 2
#endif
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define HAS(safeguard) (WITHOUT != safeguard)

/* Elements 0 and 1 are in bucket 0, and element 2 in bucket 1. A set of elements or buckets has a bit for each. */
#define BIT(e)      (1 << (e))
#define BUCKET(e)   ((e) / 2)
#define IN(b)       ((b) -> 4 : 3)
#define ABSENT(s,b) (!(has[s] & IN(b)))
#define SIZE(s)     ((has[s] & 1) + (has[s] >> 1 & 1) + (has[s] >> 2))
#define EMPTY(s)    (count[s] == 0 -> 3 : bits[s])          /* emptyBits */
#define UNSURE(s,b) (ABSENT(s,b) && !(EMPTY(s) & BIT(b)))
#define DIFFERS(s)  (SIZE(s) != count[s])

bit  own[2], behind[2], suspect[2];
byte has[2], count[2], bits[2], journal, truth;
byte offered = 2;       /* the side that has been given the lane and has yet to take it */
byte writes, losses, gives;
byte at, e, known;      /* 0 between two steps */

inline store(s, present) {
    if :: ((has[s] & BIT(e)) != 0) != present ->
          has[s] = has[s] ^ BIT(e);
          known = EMPTY(s);
          if :: ABSENT(s, BUCKET(e)) -> bits[s] = known | BIT(BUCKET(e))
             :: else -> bits[s] = (HAS(4) -> known & ~BIT(BUCKET(e)) : known)
          fi;
          count[s] = count[s] + 2*present - 1; known = 0
       :: else
    fi
}
inline recount(s, fix) {
    assert(!DIFFERS(s) || losses);      /* no false alarm */
    if :: !DIFFERS(s) || fix && !own[s] ->
          behind[s] = behind[s] || DIFFERS(s);
          count[s] = SIZE(s); bits[s] = ABSENT(s,0) | ABSENT(s,1) << 1
       :: else
    fi
}

proctype Clients() {
    do :: atomic {
        if :: at = 0 :: at = 1 fi;
        if :: e = 0 :: e = 1 :: e = 2 fi;
        if
        :: own[at] && (!UNSURE(at, BUCKET(e)) || !HAS(1)) -> assert((has[at] & BIT(e)) == (truth & BIT(e)))     /* no wrong answer */
        :: own[at] && (!UNSURE(at, BUCKET(e)) || !HAS(2)) && writes < WRITES ->
           writes++; truth = truth ^ BIT(e); journal = journal | BIT(e); store(at, ((truth & BIT(e)) != 0))
        :: own[at] && (!UNSURE(at, BUCKET(e)) || !HAS(3)) && (!UNSURE(1 - at, BUCKET(e)) || !HAS(5)) ->         /* a copy */
           assert((has[at] & BIT(e)) == (truth & BIT(e)));
           store(1 - at, ((has[at] & BIT(e)) != 0)); journal = journal & ~BIT(e)
        :: UNSURE(at, BUCKET(e)) -> recount(at, false)
        :: offered == at -> own[at] = 1; offered = 2
        :: losses < LOSSES && !ABSENT(at, BUCKET(e)) -> losses++; has[at] = has[at] & ~IN(BUCKET(e))
        :: own[at] && !journal && has[0] == has[1] && !DIFFERS(0) && !DIFFERS(1) ->                             /* a clean verify */
           behind[0] = 0; behind[1] = 0; suspect[0] = 0; suspect[1] = 0
        :: else
        fi;
        at = 0; e = 0
    } od
}

/* A copy or a repair that has found a follower's bucket missing, and accepts the loss. */
proctype Mender() {
    bit follower;
    do :: atomic {
              if :: follower = 0 :: follower = 1 fi;
              if :: DIFFERS(follower) && (own[1 - follower] || !HAS(6)) -> suspect[1 - follower] = HAS(6)
                 :: else -> follower = 0; goto next
              fi
          }
          atomic { recount(follower, true); follower = 0 }
next:     skip
    od
}

proctype Migrator() {
    bit owner;
    do :: atomic { gives < GIVES && (own[0] || own[1]) && !behind[0] && !behind[1] -> owner = own[1] }
          atomic {
              if :: own[owner] && !journal && !suspect[owner] -> gives++; own[owner] = 0; offered = 1 - owner :: else fi;
              owner = 0
          }
    od
}

init {
    atomic {
        /* A key may have been split before there were empty bits. */
        if :: truth = 0 :: truth = 1 :: truth = 3 :: truth = 7 fi;
        own[0] = 1; has[0] = truth; has[1] = truth; count[0] = SIZE(0); count[1] = SIZE(1);
        run Clients(); run Mender(); run Migrator()
    }
}
