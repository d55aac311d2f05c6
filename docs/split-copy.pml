/* The short cuts of a copy between slots, and the read-only verify. scripts/check-model runs the lines below.

One lane is written and flips twice, while a whole-key read and a migrator both drain its journal. The read must show
every write that came before it. With VERIFY a pass runs instead of the read, on sides that may differ from the start.
It must report a difference that lasts, and raise no false alarm. There are two writes and three pulls, unless a line
says otherwise. No server fails.

pass  * -DELEMS=1                                  54,132  one element
pass    -DELEMS=2                                 254,872  two, of which a migrator may copy one
pass    -DELEMS=2 -DAHEAD -DWRITES=1 -DPULLS=2     28,978  the follower's number is ahead
pass    -DVERIFY -DWRITES=3                       292,716  sums, then names, then the three looks

The safeguards:

fail    -DWITHOUT=1 -DELEMS=2 -DAHEAD -DWRITES=1 -DPULLS=2    a refused copier stops only if synced is above what it saw
fail    -DWITHOUT=2 -DELEMS=2 -DGIVES=1           only a copy of the whole journal sets synced
fail    -DWITHOUT=3 -DAHEAD                       a pull skips ahead to the number that has refused it
fail  * -DWITHOUT=4 -DVERIFY -DPULLS=2            verify passes over what the journal lists
fail    -DWITHOUT=5 -DVERIFY -DPULLS=2            and looks again if a copy or a flip came between two looks
fail    -DWITHOUT=6 -DVERIFY -DPULLS=2            it collects names from both sides

An owner's refusal of an apply is modelled and has no line here: the apply's number is too old for an owner anyway.
Left out: two differences that cancel in a sum.
*/

#ifndef ELEMS
#define ELEMS 1         /* 1 or 2, in one lane */
#endif
#ifndef WRITES
#define WRITES 2
#endif
#ifndef PULLS
#define PULLS 3
#endif
#ifndef GIVES
#define GIVES 2
#endif
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define HAS(safeguard) (WITHOUT != safeguard)

#define OLD 0
#define NEW 1
#define V(s,e)    value[(s)*ELEMS + (e)]        /* 0: absent */
#define J(s,e)    journal[(s)*ELEMS + (e)]      /* 0: not listed, otherwise stamp + 1 */
#define LAST      (ELEMS - 1)
#define LISTED(s) ((J(s,0) != 0) | (J(s,LAST) != 0) << LAST)
#define EACH(i,n) for (i : 0 .. (n)-1)

bit  own[2];
byte seq[2], synced[2], value[2*ELEMS], journal[2*ELEMS];
byte writes, pulls, gives;
byte at, k;             /* 0 between two steps */

/* Writes, and the flip. A take of an old number is refused, so it is left out. */
proctype Lane() {
    do :: atomic {
        if :: at = OLD :: at = NEW fi;
        if :: own[at] && writes < WRITES ->
              if :: k = 0 :: k = LAST fi;
              writes++; J(at,k) = seq[at] + 1;
              if :: V(at,k) = writes + 1
#ifdef VERIFY
                 :: V(at,k) = 0
#endif
              fi
           :: own[at] && !LISTED(at) && gives < GIVES -> gives++; own[at] = 0; seq[at]++
           :: !own[at] && seq[at] > seq[1 - at] -> seq[1 - at] = seq[at]; own[1 - at] = 1
           :: else
        fi;
        at = 0; k = 0
    } od
}

/* Open and Copy: it brings a side up to date and then reads it. A migrator's drain is the same without the read. */
proctype Reader(bit reads) {
    byte side, names, seen, floor, n, pulled[ELEMS], least[ELEMS];
    bit whole;
again:
    atomic {
        pulls < PULLS;
        if :: side = OLD :: side = NEW fi;
        EACH(k, ELEMS) { least[k] = reads * (V(OLD,k) > V(NEW,k) -> V(OLD,k) : V(NEW,k)) }
        k = 0;
        if :: own[side] -> goto read :: else fi
    }
    atomic {    /* the owner's journal; a migrator may get only a part of it */
        names = LISTED(1 - side); seen = seq[1 - side]; whole = 1;
        if :: !reads && names == 3 -> names = 1; whole = !HAS(2) :: true fi;
        if :: !own[1 - side] || !names -> goto read :: else fi
    }
pull:
    atomic {
        if :: !own[1 - side] -> goto read
           :: own[1 - side] && pulls < PULLS ->
              pulls++; n = (seq[1 - side] > floor || !HAS(3) -> seq[1 - side] : floor) + 1; seq[1 - side] = n;
              assert(n > floor);    /* it gets past the number that has refused it */
              floor = 0;
              EACH(k, ELEMS) { pulled[k] = V(1 - side,k) }
              k = 0
        fi
    }
    atomic {    /* apply */
        if :: own[side] -> goto read
           :: else ->
              if :: n > seq[side] ->
                    seq[side] = n;
                    EACH(k, ELEMS) { if :: names & (1 << k) -> V(side,k) = pulled[k] :: else fi; pulled[k] = 0 }
                    if :: whole && seen > synced[side] -> synced[side] = seen :: else fi;
                    k = 0; seen = 0
                 :: n <= seq[side] && whole && synced[side] + !HAS(1) > seen -> goto read
                 :: else -> floor = seq[side]; n = 0; pulled[0] = 0; pulled[LAST] = 0; goto pull
              fi
        fi
    }
    atomic {    /* ack */
        EACH(k, ELEMS) { if :: names & (1 << k) && J(1 - side,k) <= n -> J(1 - side,k) = 0 :: else fi }
        k = 0; goto read
    }
read:
    atomic {
        EACH(k, ELEMS) { assert(V(side,k) >= least[k]); least[k] = 0; pulled[k] = 0 }
        k = 0; side = 0; names = 0; seen = 0; floor = 0; n = 0; whole = 0; goto again
    }
}

#ifdef VERIFY
/* The sides differ in the element, and no journal will mend that. */
#define DAMAGED (V(OLD,0) != V(NEW,0) && !J(OLD,0) && !J(NEW,0))

/* One pass over a cell of one element. Sums that agree stand for equal values. */
proctype Verifier() {
    byte walk, owner, one, before, checked;
    bit listed, found, damaged;
    atomic { damaged = DAMAGED; one = V(OLD,0) }
    atomic { if :: one == V(NEW,0) -> goto end :: else -> one = 0 fi }
collect:
    atomic {
        if :: walk == 2 || walk == NEW && !HAS(6) -> goto end
           :: else -> if :: !V(walk,0) -> walk++; goto collect :: else fi
        fi
    }
    atomic {    /* Compare; of a name from the new side it asks only whether the old one lacks it */
        one = V(OLD,0);
        if :: walk == NEW && one -> goto next :: walk == NEW && !one -> goto judge :: else fi
    }
    atomic { if :: one == V(NEW,0) -> goto next :: else -> one = 0 fi }
judge:
    before = seq[1 - owner];
    atomic {
        if :: !own[owner] -> owner = 1 - owner; before = 0; goto judge
           :: else -> one = V(owner,0); listed = (J(owner,0) != 0); checked = seq[owner]
        fi
    }
    atomic {
        if :: one == V(1 - owner,0) || listed && HAS(4)
           :: else ->
              if :: seq[1 - owner] <= checked || seq[1 - owner] <= before || !HAS(5) -> found = 1; assert(damaged)    /* no false alarm */
                 :: else -> one = 0; listed = 0; checked = 0; before = 0; goto judge
              fi
        fi;
next:   walk++; owner = 0; one = 0; listed = 0; checked = 0; before = 0; goto collect
    }
end:
    assert(found || !DAMAGED)       /* no difference is missed */
}
#endif

init {
    atomic {
        own[OLD] = 1;
        EACH(k, ELEMS) { V(OLD,k) = 1; V(NEW,k) = 1 }
        k = 0;
#ifdef AHEAD    /* a failover has cost the owner two of its numbers, and rejoining has not made up for it */
        seq[NEW] = 2;
#endif
#ifdef VERIFY
        if :: V(OLD,0) = 0 :: V(NEW,0) = 0 :: V(NEW,0) = 9 :: true fi;
        run Verifier();
#else
        run Reader(1);
#endif
        run Lane(); run Reader(0)
    }
}
