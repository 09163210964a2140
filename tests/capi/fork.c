/* A forked child that leaves the loop alone, deletes it, or takes it over. */

#include "check.h"

static aeEventLoop *loop;
static Pair pair;
static int events, turns;

static void leaveChild(void) {
    aeDeleteEventLoop(loop);
    _exit(0);
}

static void countTurn(aeEventLoop *el) { turns++; }

static void setUp(void) {
    loop = newLoop();
    pair = readablePair();
    events = turns = 0;
    add(loop, pair.ours, AE_READABLE, countEvent, &events);
    aeSetAfterSleepProc(loop, countTurn);
}

static void checkParentIsIntact(void) {
    events = 0;
    CHECK(aeProcessEvents(loop, FILES_NOW) == 1 && events == 1);
    aeDeleteEventLoop(loop);
    closePair(pair);
}

static void checkSleeps(void) {
    turns = 0;
    aeCreateTimeEvent(loop, 20, stopTimer, NULL, NULL);
    aeMain(loop);
    CHECK(turns == 1);
}

static void nothingThatAChildDoesReachesItsParent(void) {
    setUp();
    if (inChild()) _exit(0);
    if (inChild()) leaveChild();
    if (inChild()) {
        aeDeleteFileEvent(loop, pair.ours, AE_READABLE);
        leaveChild();
    }
    if (inChild()) {
        add(loop, pair.theirs, AE_WRITABLE, countEvent, &events);
        CHECK(aeProcessEvents(loop, FILES_NOW) == 2);
        leaveChild();
    }
    checkParentIsIntact();
}

static void aDaemonTakesOverEventsAndTimers(void) {
    int fired = 0, before = openDescriptors();
    setUp();
    Pair closed = openPair();
    add(loop, closed.ours, AE_READABLE, countEvent, &events);
    aeCreateTimeEvent(loop, 0, countTimer, &fired, NULL);
    if (inChild()) {
        /* An add between the two forks gives the middle process a queue too. */
        add(loop, pair.ours, AE_READABLE, countEvent, &events);
        if (!inChild()) leaveChild();
        closePair(closed);
        CHECK(aeProcessEvents(loop, AE_ALL_EVENTS) == 2 && events == 1 && fired == 1);
        CHECK(openDescriptors() == before + 3);
        aeDeleteFileEvent(loop, pair.ours, AE_READABLE);
        checkSleeps();
        add(loop, pair.ours, AE_READABLE, countEvent, &events);
        CHECK(aeProcessEvents(loop, AE_ALL_EVENTS) == 1 && events == 2);
        leaveChild();
    }
    checkParentIsIntact();
    closePair(closed);
}

static int is_child;

static void forkInHook(aeEventLoop *el) {
    aeSetBeforeSleepProc(el, NULL);
    is_child = inChild();
    if (is_child) add(el, pair.ours, AE_READABLE, takeByteAndStop, NULL);
    else aeStop(el);
}

static void forkInHandler(aeEventLoop *el, int fd, void *data, int mask) { forkInHook(el); }

static void aChildForkedByACallbackGoesOnWithAeMain(void) {
    for (int from_hook = 0; from_hook < 2; from_hook++) {
        setUp();
        if (from_hook) aeSetBeforeSleepProc(loop, forkInHook);
        else add(loop, pair.ours, AE_READABLE, forkInHandler, NULL);
        aeMain(loop);
        CHECK(aeWait(pair.ours, AE_READABLE, 0) == 0);
        if (is_child) leaveChild();
        sendByte(pair.theirs);
        add(loop, pair.ours, AE_READABLE, countEvent, &events);
        checkParentIsIntact();
    }
}

int main(void) {
    RUN(nothingThatAChildDoesReachesItsParent);
    RUN(aDaemonTakesOverEventsAndTimers);
    RUN(aChildForkedByACallbackGoesOnWithAeMain);
    return 0;
}
