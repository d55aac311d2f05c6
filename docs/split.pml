/* The split protocol of architecture.md while no server fails, for Spin 6.5. The files beside this one have
   failovers, verify, expiry and lost buckets. scripts/check-model runs the lines below, and says how to read them.

Every command must see what an ordinary key would hold. The bounds are the defaults under this header.

pass    -DWRITES=1 -DPULLS=2                                                    8,181,604  two migrators; flip, rollback, flip; finish or abort
pass    -DMIGRATORS=1 -DSCAN -DDEL                                              4,034,038  whole-key reads; DEL and re-creation at any time
pass    -DMIGRATORS=1 -DSCAN -DDEL -DLANES=2 -DSWITCHES=1 -DWRITES=1 -DPULLS=2  1,837,933  two lanes
pass    -DSWITCHES=0 -DWRITES=1 -DELEMS=2                                       1,588,211  two elements in one lane
pass    -DSWITCHES=0 -DWRITES=1 -DPULLS=2 -DRESIZE                              2,857,548  a resize while a migrator still acts on the split
pass    -DHALT -DDEL -DSWITCHES=1 -DWRITES=1 -DPULLS=1                          1,383,577  all others stop for ever; one client gets through

The safeguards:

fail    -DWITHOUT=1 -DMIGRATORS=1 -DDEL                                the anchor occupies the key's own name
fail    -DWITHOUT=2 -DMIGRATORS=1 -DDEL                                reads check the control key
fail    -DWITHOUT=3 -DMIGRATORS=1 -DDEL                                the new side journals too
fail    -DWITHOUT=4 -DMIGRATORS=1 -DDEL                                only the owner answers a pull
fail    -DWITHOUT=5 -DSWITCHES=0 -DWRITES=1 -DPULLS=2                  apply refuses an old number
fail    -DWITHOUT=6 -DMIGRATORS=1 -DDEL                                ack keeps elements written since the pull
fail    -DWITHOUT=7 -DMIGRATORS=1 -DDEL                                give checks the journal, not the freeze
fail    -DWITHOUT=8 -DMIGRATORS=1 -DWRITES=1 -DPULLS=1 -DSWITCHES=2    take refuses an old number
fail  * -DWITHOUT=9 -DHALT -DDEL -DSWITCHES=1 -DWRITES=1 -DPULLS=1     give uses a fresh number
fail    -DWITHOUT=10 -DHALT -DDEL -DSWITCHES=1 -DWRITES=1 -DPULLS=1    give compares the plan
fail    -DWITHOUT=11 -DSWITCHES=0 -DWRITES=1 -DRESIZE                  push refuses an old plan
fail    -DWITHOUT=12 -DHALT -DDEL -DSWITCHES=1 -DWRITES=1 -DPULLS=1    cleanup sees the kept side own every lane
fail    -DWITHOUT=13 -DSWITCHES=0 -DWRITES=1 -DRESIZE                  an anchor edit compares the plan
fail    -DWITHOUT=14 -DHALT -DDEL -DSWITCHES=1 -DWRITES=1 -DPULLS=1    a missing control key is never created again
fail    -DWITHOUT=15 -DMIGRATORS=1 -DSCAN                              a whole-key read catches the follower up
fail    -DWITHOUT=16 -DMIGRATORS=1 -DDEL                               DEL drops the control keys before the anchor
fail    -DWITHOUT=17 -DMIGRATORS=1 -DDEL                               DEL's last step deletes only its own anchor
fail    -DWITHOUT=18 -DHALT -DDEL -DSWITCHES=1 -DWRITES=1 -DPULLS=1    DEL first marks the anchor dying
fail    -DWITHOUT=19 -DHALT -DDEL -DSWITCHES=1 -DWRITES=1 -DPULLS=1    clients call take themselves
fail    -DWITHOUT=20 -DHALT -DDEL -DSWITCHES=1 -DWRITES=1 -DPULLS=1    a freeze has a deadline
fail    -DWITHOUT=21 -DMIGRATORS=1 -DSWITCHES=0 -DWRITES=1 -DRESIZE    dual write is pushed before the backfill
fail    -DWITHOUT=22 -DMIGRATORS=1 -DDEL                               the read switch waits for the backfill
fail    -DWITHOUT=23 -DHALT -DDEL -DSWITCHES=1 -DWRITES=1 -DPULLS=1    keep is final
*/

#ifndef LANES
#define LANES 1
#endif
#ifndef ELEMS
#define ELEMS LANES     /* 1 or 2; element e lives in lane e % LANES */
#endif
#ifndef WRITES
#define WRITES 2        /* increments and removals, both clients together; reads are unbounded */
#endif
#ifndef PULLS
#define PULLS 3         /* copies of one element, all processes together */
#endif
#ifndef SWITCHES
#define SWITCHES 3      /* moves of the read switch: flip, rollback, flip */
#endif
#ifndef MIGRATORS
#define MIGRATORS 2
#endif
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define HAS(safeguard) (WITHOUT != safeguard)

#ifdef HALT
#define UNTIL(c) provided (!(c))
#else
#define UNTIL(c)
#endif

#define WHOLE 0         /* layouts: 0 the renamed key, 1 buckets, 2 buckets after a resize */
#define NONE  3
#define LANE(e) ((e) % LANES)
#define G(s,l)  control[(s)*LANES + (l)]
#define V(s,e)  value[(s)*ELEMS + (e)]      /* 0: absent */
#define J(s,e)  journal[(s)*ELEMS + (e)]    /* 0: not listed, otherwise stamp + 1 */
#define EACH(i,n) for (i : 0 .. (n)-1)
#define PICK(x,n) if :: x = 0 :: n > 1 -> x = 1 fi

typedef Control  { bit live; bit own; bit dual; bit frozen; byte seq; byte plan }
typedef Anchor { bit split; bit copied; bit dying; byte old; byte new; byte keep; byte onNew; byte plan }

Anchor A;
Control  control[3*LANES];
byte   value[3*ELEMS], journal[3*ELEMS];
byte   plain[ELEMS];        /* the key while it is not split */
byte   truth[ELEMS];        /* what one ordinary Redis key would hold */
byte   watched, seen;       /* a whole-key read: its element, and the values that has had since */
byte   writes, pulls, tries;
bit    deleted, halted;
hidden byte i, k, tmp;

/* ---- The specification: a command acts on the value an ordinary key would hold. ---- */

inline become(el, x) {
    truth[el] = x;
    if :: seen && watched == el -> seen = seen | (1 << truth[el]) :: else fi
}
inline write(cell, el) {
    assert(cell == truth[el]);
    writes++;
    if :: cell++ :: cell > 0 -> cell = 0 fi;    /* HINCRBY or HDEL */
    become(el, cell)
}

/* ---- Scripts. Each runs inside one atomic step. ---- */

inline create(s, owner) {
    EACH(i, LANES) { G(s,i).live = 1; G(s,i).own = owner; G(s,i).dual = 1 }
}
inline push(s, l) {
    if :: s != NONE && (G(s,l).live || !HAS(14)) && (rPlan > G(s,l).plan || !HAS(11)) ->
          G(s,l).live = 1; G(s,l).plan = rPlan; G(s,l).dual = (rNew != NONE)
       :: else
    fi
}
#define CAN_PULL(s) (pulls < PULLS && G(s,LANE(e)).live && (G(s,LANE(e)).own || !HAS(4)))
inline pull(s) {
    pulls++; G(s,LANE(e)).seq++; n = G(s,LANE(e)).seq; v = V(s,e)
}
inline apply(s) {
    if :: G(s,LANE(e)).live && (n > G(s,LANE(e)).seq || !HAS(5)) ->
          assert(!clean || V(s,e) == v || WITHOUT);     /* verify raises no false alarm */
          G(s,LANE(e)).seq = n; V(s,e) = v
       :: else -> n = 0
    fi;
    v = 0; clean = 0
}
inline ack(s) {
    if :: J(s,e) <= n || !HAS(6) -> J(s,e) = 0 :: else fi;
    n = 0
}
inline give(s, l) {
    tmp = G(s,l).own && (G(s,l).plan == rPlan || !HAS(10));
    EACH(i, ELEMS) { if :: LANE(i) == l && J(s,i) && HAS(7) -> tmp = 0 :: else fi }
    if :: tmp -> G(s,l).own = 0; G(s,l).frozen = 0; G(s,l).seq = G(s,l).seq + HAS(9) :: else fi
}
/* A take that is refused now is refused for ever, so the search skips it. */
#define MAY_TAKE(s,from) (G(from,LANE(e)).seq > G(s,LANE(e)).seq && G(s,LANE(e)).live || WITHOUT)
inline take(s, l) {
    if :: G(s,l).live && (n > G(s,l).seq || !HAS(8)) -> G(s,l).seq = n; G(s,l).own = 1 :: else fi;
    n = 0
}
inline drop(s, l) {
    if :: s != NONE ->
          G(s,l).live = 0; G(s,l).own = 0; G(s,l).dual = 0; G(s,l).frozen = 0; G(s,l).seq = 0; G(s,l).plan = 0;
          EACH(i, ELEMS) { if :: LANE(i) == l -> V(s,i) = 0; J(s,i) = 0 :: else fi }
       :: else
    fi
}
inline clearAnchor() {
    A.split = 0; A.copied = 0; A.dying = 0; A.old = 0; A.new = 0; A.keep = 0; A.onNew = 0; A.plan = 0
}

/* ---- Clients cache the layouts a and b for any length of time, and try either one first. ---- */

#define second (_pid == 4)
#define AT(s)  G(s,LANE(e))
#define SWAP   tmp = a; a = b; b = tmp
#define NEXT   if :: !tries && a > b -> SWAP :: else fi; e = 0; goto next

/* A refused command changes nothing, so the refusal and this read of the anchor are one step. */
inline resolve() {
    e = 0; complete = 0;
    if :: !A.split -> a = NONE; b = NONE
       :: A.dying -> a = A.old; b = A.new; goto destroy
       :: else ->
          if :: A.keep != NONE && A.keep == A.new -> a = A.new; b = A.old :: else -> a = A.old; b = A.new fi;
#ifdef SCAN
          complete = second && A.copied
#endif
    fi
}

proctype Client() UNTIL(halted && second) {
    byte a = NONE, b = NONE, e, n, v, l;
    bit clean, complete;
next:
    atomic {
        PICK(e, ELEMS);
        if :: !tries && b != NONE -> SWAP :: true fi;
        if :: halted -> tries++; assert(tries <= 5); e = 0 :: else fi;     /* a lone client gets through */
        if
        :: a == NONE && (!A.split || !HAS(1)) ->
            if :: assert(plain[e] == truth[e]) :: writes < WRITES -> write(plain[e], e) fi;
            tries = 0
        :: a == NONE && A.split -> resolve()                                    /* WRONGTYPE */
        :: a != NONE && !HAS(2) -> assert(V(a,e) == truth[e])
        :: a != NONE && !AT(a).live -> resolve()                                /* GONE */
        :: a != NONE && AT(a).live && !AT(a).own ->                             /* NOTOWNER seq */
            if :: b == NONE -> resolve()
               :: b != NONE && MAY_TAKE(b, a) -> n = AT(a).seq; goto redirect
               :: else -> SWAP
            fi
        :: a != NONE && AT(a).own ->
            if
            :: assert(V(a,e) == truth[e]); tries = 0
            :: writes < WRITES && !AT(a).frozen ->
                if :: AT(a).dual && (HAS(3) || a == WHOLE) -> J(a,e) = AT(a).seq + 1 :: else fi;
                write(V(a,e), e); tries = 0
            :: halted && AT(a).frozen -> AT(a).frozen = !HAS(20)                /* waits out the deadline */
            fi
#ifdef DEL
        :: !second && !deleted && !halted && A.split ->
            deleted = 1; A.dying = HAS(18); a = A.old; b = A.new; e = 0; goto destroy
#endif
#ifdef SCAN     /* a whole-key read on side a, which does not own this element's lane */
        :: complete && b != NONE && AT(a).live && !AT(a).own -> watched = e; seen = 1 << truth[e]; goto catchUp
#endif
        fi;
        NEXT
    }
redirect:
    atomic {
        if :: HAS(19) -> take(b, LANE(e)) :: else -> n = 0 fi;
        SWAP; NEXT
    }
destroy:
    atomic {
        if
        :: l < 2*LANES ->
            if :: HAS(16) -> tmp = (l < LANES -> a : b); drop(tmp, l % LANES) :: else fi;
            l++; goto destroy
        :: else ->
            if :: A.split && (A.dying || !HAS(18)) -> clearAnchor(); EACH(k, ELEMS) { become(k, 0) }
               :: !A.split && !HAS(17) -> EACH(k, ELEMS) { plain[k] = 0 }
               :: else
            fi;
            l = 0; a = NONE; b = NONE; goto next
        fi
    }
#ifdef SCAN
catchUp:
    atomic {
        if :: !AT(b).live -> seen = 0; watched = 0; resolve(); NEXT
           :: AT(b).live && (!J(b,e) || !HAS(15)) -> goto readFollower
           :: CAN_PULL(b) -> pull(b)
        fi
    }
    atomic { apply(a); if :: n == 0 -> goto catchUp :: else fi }
    atomic { ack(b) }
readFollower:
    atomic {
        assert(!AT(a).live || seen & (1 << V(a,e)));
        seen = 0; watched = 0; NEXT
    }
#endif
}

/* ---- Migrators hold no lock and may stall at any step for ever. After reading the anchor and
        pushing it, one may copy, freeze, give and take in any order, any number of times. ---- */

#define MINE     (A.split && !A.dying && (A.plan == rPlan || !HAS(13) && A.plan < 6))
#define PUSHED   (2*LANES)
#define WORKING  (rNew != NONE && step >= PUSHED && step < PUSHED + LANES + (BACKFILL -> ELEMS : 0))
#define BACKFILL (!rCopied && rKeep == NONE)
#define DONE     (step - PUSHED)    /* elements backfilled, or lanes seen on the kept side and then dropped */
#define OTHER(s) (rOld + rNew - (s))
#define TARGET   (rKeep != NONE -> rKeep : (rOnNew > LANE(e) -> rNew : rOld))

proctype Migrator() UNTIL(halted) {
    byte rOld, rNew = NONE, rKeep = NONE, rOnNew, rPlan;    /* the anchor as last read */
    byte step = PUSHED, s, e, n, v;
    bit rCopied, clean;
work:
    atomic {
        if
        :: A.split && !A.dying && (A.plan != rPlan || A.copied != rCopied) ->
            rOld = A.old; rNew = A.new; rKeep = A.keep; rOnNew = A.onNew; rPlan = A.plan; rCopied = A.copied;
            step = (BACKFILL && rNew != NONE && !HAS(21) -> PUSHED : 0)
        :: step < PUSHED -> tmp = (step < LANES -> rOld : rNew); push(tmp, step % LANES); step++
        :: WORKING ->
            PICK(e, ELEMS);
            if :: s = rOld :: s = rNew fi;
            if :: CAN_PULL(s) -> pull(s); clean = rCopied && !J(s,e); goto applying
               :: !BACKFILL && s != TARGET && AT(s).own -> AT(s).frozen = 1
               :: !BACKFILL && s != TARGET && AT(s).own -> give(s, LANE(e))
               :: AT(s).live && !AT(s).own && MAY_TAKE(OTHER(s), s) -> n = AT(s).seq; goto taking
               :: true
            fi
        :: WORKING && BACKFILL && DONE < ELEMS && !V(rOld,DONE) -> step++       /* the scan does not return it */
        :: WORKING && BACKFILL && DONE == ELEMS && MINE -> A.copied = 1
        :: WORKING && rKeep != NONE && (G(rKeep,DONE).own || !HAS(12)) -> step++
        :: rKeep != NONE && DONE >= LANES && DONE < 2*LANES -> tmp = OTHER(rKeep); k = DONE - LANES; drop(tmp, k); step++
        :: rKeep == WHOLE && DONE == 2*LANES && MINE ->                         /* restore */
            EACH(k, ELEMS) { plain[k] = V(WHOLE,k) }
            EACH(k, LANES) { drop(WHOLE, k) }
            clearAnchor()
        :: rKeep != NONE && rKeep != WHOLE && DONE == 2*LANES && MINE ->
            A.old = rKeep; A.new = NONE; A.keep = NONE; A.copied = 0; A.onNew = 0; A.plan++
        fi;
        s = 0; e = 0; goto work
    }
applying:
    atomic { tmp = OTHER(s); apply(tmp); if :: n == 0 -> s = 0; e = 0; goto work :: else fi }
    atomic { ack(s); if :: BACKFILL && DONE == e -> step++ :: else fi; s = 0; e = 0; goto work }
taking:
    atomic { tmp = OTHER(s); take(tmp, LANE(e)); s = 0; e = 0; goto work }
}

/* ---- The operator edits only the anchor, and never waits for the migrators to catch up. ---- */

#define OPEN (A.split && !A.dying && A.new != NONE && (A.keep == NONE || !HAS(23)) && A.plan < 12)

proctype Operator() UNTIL(halted) {
    byte switches;
    atomic {    /* start */
        create(1, 0); create(WHOLE, 1);
        EACH(k, ELEMS) { V(WHOLE,k) = plain[k]; plain[k] = 0 }
        A.split = 1; A.old = WHOLE; A.new = 1; A.keep = NONE; A.plan = 1
    }
    do
    :: atomic { OPEN && (A.copied || !HAS(22)) && switches < SWITCHES ->
           switches++; A.plan++; A.copied = 1;
           if :: A.onNew != 0 -> A.onNew = 0
              :: A.onNew != LANES -> A.onNew = LANES
              :: LANES > 1 && A.onNew != 1 -> A.onNew = 1
           fi
       }
    :: atomic { OPEN && A.keep != A.new && A.copied -> A.keep = A.new; A.onNew = 0; A.plan++ }    /* finish */
    :: atomic { OPEN && A.keep != A.old -> A.keep = A.old; A.onNew = 0; A.plan++ }                /* abort */
#ifdef RESIZE
    :: atomic { A.split && !A.dying && A.new == NONE && switches != 255 ->
           create(2, 0); A.new = 2; A.plan++; switches = 255
       }
#endif
    od
}

/* A freeze deadline passes at any time. With HALT, everything but one client may stop for ever. */
#define THAW(x) :: atomic { !halted && control[(x) % (3*LANES)].frozen -> control[(x) % (3*LANES)].frozen = 0 }

proctype World() {
    do
    THAW(0) THAW(1) THAW(2) THAW(3) THAW(4) THAW(5)
#ifdef HALT
    :: atomic { !halted -> halted = 1 }
#endif
    od
}

init {
    atomic {
        plain[0] = 1; truth[0] = 1;
        run Operator(); run World(); run Client(); run Client();
        EACH(k, MIGRATORS) { run Migrator() }
    }
}
