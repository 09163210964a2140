/* The main thread edits a loop whose own thread waits inside a callback, as Redis 8 does with its
 * I/O threads. */

#include <pthread.h>
#include <semaphore.h>

#include "check.h"

enum { HIGH_FD = 200 };

typedef enum { BEFORE_SLEEP, AFTER_SLEEP, HANDLER, TIMER, FINALIZER, PLACES } Place;

static aeEventLoop *loop;
static sem_t has_parked, may_leave;

static void park(void) {
    CHECK(sem_post(&has_parked) == 0 && sem_wait(&may_leave) == 0);
}

static void parkInHook(aeEventLoop *el) {
    aeSetBeforeSleepProc(el, NULL);
    aeSetAfterSleepProc(el, NULL);
    park();
}

static void parkInHandler(aeEventLoop *el, int fd, void *data, int mask) { park(); }

static int parkInTimer(aeEventLoop *el, long long id, void *data) {
    park();
    return AE_NOMORE;
}

static void parkInFinalizer(aeEventLoop *el, void *data) { park(); }

static void *runMain(void *unused) {
    aeMain(loop);
    return NULL;
}

/* Runs the loop on a new thread, and returns once that thread is parked. */
static pthread_t runUntilParked(void) {
    pthread_t runner;
    CHECK(pthread_create(&runner, NULL, runMain, NULL) == 0 && sem_wait(&has_parked) == 0);
    return runner;
}

static void resumeUntilStopped(pthread_t runner) {
    CHECK(sem_post(&may_leave) == 0 && pthread_join(runner, NULL) == 0);
}

static void stopOnEvent(aeEventLoop *el, int fd, void *data, int mask) {
    CHECK(fd == HIGH_FD && el->privdata[0] == data);
    aeStop(el);
}

static void growAndEditWhileParkedIn(Place place) {
    int fired = 0, finalized = 0, stale = 0;
    Pair ready = readablePair(), idle = openPair(), added = readablePair();
    CHECK((loop = aeCreateEventLoop(64)) != NULL);
    add(loop, ready.ours, AE_READABLE, place == HANDLER ? parkInHandler : countEvent, &stale);
    add(loop, idle.ours, AE_READABLE, countEvent, &stale);
    long long late = aeCreateTimeEvent(loop, LATE, countTimer, &finalized, countFinalizer);
    if (place == BEFORE_SLEEP) aeSetBeforeSleepProc(loop, parkInHook);
    if (place == AFTER_SLEEP) aeSetAfterSleepProc(loop, parkInHook);
    if (place == TIMER) aeCreateTimeEvent(loop, 0, parkInTimer, NULL, NULL);
    if (place == FINALIZER) {
        aeDeleteTimeEvent(loop, aeCreateTimeEvent(loop, LATE, stopTimer, NULL, parkInFinalizer));
    }
    pthread_t runner = runUntilParked();

    /* After these deletes neither handler may run, not even for an event that is polled already. */
    stale = 0;
    aeDeleteFileEvent(loop, ready.ours, AE_READABLE);
    aeDeleteFileEvent(loop, idle.ours, AE_READABLE);
    sendByte(idle.theirs);
    CHECK(dup2(added.ours, HIGH_FD) == HIGH_FD);
    CHECK_FAILS(aeCreateFileEvent(loop, HIGH_FD, AE_READABLE, stopOnEvent, NULL), AE_ERR, ERANGE);
    CHECK(aeResizeSetSize(loop, 100000) == AE_OK && aeGetSetSize(loop) == 100000);
    loop->privdata[0] = &added;
    add(loop, HIGH_FD, AE_READABLE, stopOnEvent, &added);
    CHECK(aeDeleteTimeEvent(loop, late) == AE_OK);
    aeCreateTimeEvent(loop, 0, countTimer, &fired, NULL);
    resumeUntilStopped(runner);

    CHECK(stale == 0 && fired == 1 && finalized == 1);
    aeDeleteEventLoop(loop);
    close(HIGH_FD), closePair(ready), closePair(idle), closePair(added);
}

static void theLoopGrowsAndChangesWhereverItsThreadIsParked(void) {
    for (Place place = 0; place < PLACES; place++) growAndEditWhileParkedIn(place);
}

/* All the descriptors are in the turn's batch when the first handler parks. */
static void theLoopShrinksBelowEventsThatItHasPolled(void) {
    enum { COUNT = 20 };
    int written = 0;
    Pair pair = readablePair();
    loop = newLoop();
    for (int fd = HIGH_FD; fd < HIGH_FD + COUNT; fd++) {
        CHECK(dup2(pair.ours, fd) == fd);
        add(loop, fd, AE_READABLE, parkInHandler, &written);
        add(loop, fd, AE_WRITABLE, countEvent, &written);
    }
    pthread_t runner = runUntilParked();

    CHECK_FAILS(aeResizeSetSize(loop, 1), AE_ERR, ERANGE);
    for (int fd = HIGH_FD; fd < HIGH_FD + COUNT; fd++) {
        aeDeleteFileEvent(loop, fd, AE_READABLE | AE_WRITABLE);
        close(fd);
    }
    CHECK(aeResizeSetSize(loop, 1) == AE_OK);
    aeStop(loop);
    resumeUntilStopped(runner);

    CHECK(written == 0);
    aeDeleteEventLoop(loop);
    closePair(pair);
}

int main(void) {
    CHECK(sem_init(&has_parked, 0, 0) == 0 && sem_init(&may_leave, 0, 0) == 0);
    RUN(theLoopGrowsAndChangesWhereverItsThreadIsParked);
    RUN(theLoopShrinksBelowEventsThatItHasPolled);
    return 0;
}
