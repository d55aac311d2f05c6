/* The short cuts on a key at rest. scripts/check-model runs the lines below.

A key of two lanes, with one element each, is at rest. Then it is resized, with flips and rollbacks, to a finish or an abort,
and it may be deleted and written again. Control keys are pushed and dropped one at a time. Clients keep a resting anchor for
any length of time. A copy is one step here, and no server fails.

  A plain read takes an element from its bucket, and looks at the control key of either lane, before or after.
  What it returns must be a value that the element has had since the read began.
  A write lets the control key of either lane speak for its own, and journals nothing. It must not be lost.

pass  * -DWRITES=1 -DSWITCHES=2          1,167,858  a flip and a rollback
pass    -DWRITES=1 -DSWITCHES=1 -DDEL    3,485,432  DEL at any time

The safeguards:

fail  * -DWITHOUT=1    a plain read has a look
fail    -DWITHOUT=2    which compares the plan, and not only the write switch
fail    -DWITHOUT=3    a plain read that finds nothing does not count
fail    -DWITHOUT=4    the backfill waits until every control key has been pushed
fail    -DWITHOUT=5    a control key speaks for another only without dual write
*/

#ifndef WRITES
#define WRITES 1
#endif
#ifndef SWITCHES
#define SWITCHES 2
#endif
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define HAS(safeguard) (WITHOUT != safeguard)

#define OLD  0
#define NEW  1
#define NONE 2
#define G(s,l)  control[(s)*2 + (l)]
#define V(s,l)  value[(s)*2 + (l)]      /* 0: absent */
#define EITHER(x) if :: x = 0 :: x = 1 fi
#define TARGET  (keep != NONE -> keep : onNew)

typedef Control { bit live; bit own; bit dual; bit listed; byte plan }

Control control[4];
byte value[4], truth[2];
bit  moving, moved, onNew, dying, copied[2];     /* the anchor, and the backfill's progress */
byte resting, keep = NONE, plan = 1;
byte watched, seen;                                     /* the plain read's lane, and the values that its element has had */
byte writes, switches;
byte s, l, k;                                           /* 0 between two steps */

inline become(lane, x) {
    truth[lane] = x;
    if :: seen && watched == lane -> seen = seen | (1 << truth[lane]) :: else fi
}
inline write() {
    assert(V(s,l) == truth[l]);
    writes++;
    if :: V(s,l) = writes + 1 :: V(s,l) = 0 fi;
    become(l, V(s,l))
}

/* A control key speaks for its own lane. That of the other lane does if the client's anchor rests on this side. */
proctype Writer() {
    do :: atomic {
        writes < WRITES -> EITHER(s); EITHER(l);
        if :: G(s,l).own -> G(s,l).listed = G(s,l).listed || G(s,l).dual; write()
           :: (s == OLD || resting == NEW) && G(s,1 - l).own && (!G(s,1 - l).dual || !HAS(5)) && G(s,l).live -> write()
           :: else
        fi;
        s = 0; l = 0
    } od
}

#define LOOK EITHER(k); proven = !HAS(1) || G(side,k).own && (HAS(2) -> G(side,k).plan == myPlan : !G(side,k).dual); k = 0

proctype Reader() {
    byte side = OLD, myPlan = 1, got;
    bit proven;
    do
    :: atomic { !moving && !dying && myPlan != plan -> side = resting; myPlan = plan }
    :: atomic { EITHER(watched); seen = 1 << truth[watched] }
       if :: got = V(side,watched); atomic { LOOK }
          :: atomic { LOOK } got = V(side,watched)
       fi;
       atomic {
           assert(!proven || !got && HAS(3) || seen & (1 << got));
           seen = 0; watched = 0; got = 0; proven = 0
       }
    od
}

#define PUSHED(lane) (G(OLD,lane).plan > 1)
#define OTHER        (1 - keep)

/* A push may carry any earlier plan, but a control key takes only a later one than its own. */
proctype Migrator() {
    do :: atomic {
        !dying -> EITHER(s); EITHER(l);
        if
        :: G(s,l).live && G(s,l).plan < plan && (moving || s == resting) -> G(s,l).plan = plan; G(s,l).dual = moving
        :: moving && !copied[l] && keep == NONE && PUSHED(l) && (PUSHED(1 - l) || !HAS(4)) -> V(NEW,l) = V(OLD,l); copied[l] = 1
        :: moving && G(s,l).own && G(s,l).listed && G(1 - s,l).live -> V(1 - s,l) = V(s,l); G(s,l).listed = 0
        :: moving && G(s,l).own && s != TARGET && G(s,l).plan == plan && !G(s,l).listed && G(1 - s,l).live ->
           assert(V(1 - s,l) == truth[l]); G(s,l).own = 0; G(1 - s,l).own = 1
        :: keep != NONE && G(keep,0).own && G(keep,1).own && G(keep,0).plan == plan && G(keep,1).plan == plan ->
           if :: G(OTHER,l).live -> G(OTHER,l).live = 0
              :: !G(OTHER,0).live && !G(OTHER,1).live && V(OTHER,l) -> V(OTHER,l) = 0
              :: !G(OTHER,0).live && !G(OTHER,1).live && !V(OTHER,0) && !V(OTHER,1) -> resting = keep; keep = NONE; moving = 0; plan++
              :: else
           fi
        :: else
        fi;
        s = 0; l = 0
    } od
}

#define OPEN  (moving && !dying && keep == NONE)
#define READY (copied[0] && copied[1])

proctype Operator() {
    do
    :: atomic { !moved && !dying -> moved = 1; moving = 1; plan++; G(NEW,0).live = 1; G(NEW,0).dual = 1; G(NEW,1).live = 1; G(NEW,1).dual = 1 }
    :: atomic { OPEN && READY && switches < SWITCHES -> switches++; onNew = !onNew; plan++ }
    :: atomic { OPEN && READY -> keep = NEW; plan++ }
    :: atomic { OPEN -> keep = OLD; plan++ }
    od
}

/* The control keys go first and the anchor last. Then the name is free for an ordinary key. */
proctype Deleter() {
    byte next;
    dying = 1;
    do :: atomic { next < 4 -> control[next].live = 0; control[next].own = 0; next++ }
       :: atomic { next == 4 -> become(0, 0); become(1, 0); break }
    od;
    atomic { become(0, 7); become(1, 7) }
}

init {
    atomic {
        for (l : 0 .. 1) { G(OLD,l).live = 1; G(OLD,l).own = 1; G(OLD,l).plan = 1; V(OLD,l) = 1; truth[l] = 1 }
        l = 0;
        run Writer(); run Reader(); run Migrator(); run Operator();
#ifdef DEL
        run Deleter()
#endif
    }
}
