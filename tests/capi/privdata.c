/* The start of a loop belongs to the program. */

#include "privdata.h"

#include <pthread.h>
#include <stdatomic.h>

static int calls;

static void checkInHook(aeEventLoop *el) {
    CHECK(startIsAll(el, PATTERN));
    calls++;
}

static void checkInHandler(aeEventLoop *el, int fd, void *data, int mask) { checkInHook(el); }

static void checkInFinalizer(aeEventLoop *el, void *data) { checkInHook(el); }

static int checkInTimer(aeEventLoop *el, long long id, void *data) {
    checkInHook(el);
    aeStop(el);
    return AE_NOMORE;
}

/* Calls every function that changes a loop, and has each kind of callback check the pattern. */
static void useEveryPart(aeEventLoop *el) {
    Pair pair = readablePair();
    calls = 0;
    aeSetBeforeSleepProc(el, checkInHook);
    aeSetAfterSleepProc(el, checkInHook);
    aeSetDontWait(el, 1);
    add(el, pair.ours, AE_READABLE, checkInHandler, NULL);
    CHECK(aeResizeSetSize(el, 1 << 20) == AE_OK && aeResizeSetSize(el, 256) == AE_OK);
    aeCreateTimeEvent(el, 0, checkInTimer, NULL, checkInFinalizer);
    CHECK(aeDeleteTimeEvent(el, aeCreateTimeEvent(el, LATE, stopTimer, NULL, NULL)) == AE_OK);
    aeMain(el);
    aeDeleteFileEvent(el, pair.ours, AE_READABLE);
    closePair(pair);
    CHECK(calls == 5 && startIsAll(el, PATTERN));
}

static void itIsZeroThoughTheMemoryWasUsedBefore(void) {
    for (int round = 0; round < 10; round++) {
        aeEventLoop *el = newLoop();
        CHECK(startIsAll(el, 0) && el->privdata[0] == NULL && el->privdata[1] == NULL);
        fillStart(el);
        aeDeleteEventLoop(el);
    }
}

static void itKeepsItsBytesUntilTheLastFinalizer(void) {
    aeEventLoop *el = newLoop();
    fillStart(el);
    useEveryPart(el);
    aeCreateTimeEvent(el, LATE, stopTimer, NULL, checkInFinalizer);
    aeDeleteEventLoop(el);
    CHECK(calls == 6);
}

static void itSurvivesAFork(void) {
    aeEventLoop *el = newLoop();
    fillStart(el);
    int is_child = inChild();
    useEveryPart(el);
    aeDeleteEventLoop(el);
    if (is_child) _exit(0);
}

static atomic_int is_done;

static void *keepWriting(void *el) {
    while (!is_done) {
        fillStart(el);
        usleep(10);
    }
    return NULL;
}

/* ThreadSanitizer would call any read or write by the library a race. */
static void anotherThreadWritesItWhileTheLoopRuns(void) {
    aeEventLoop *el = newLoop();
    pthread_t writer;
    CHECK(pthread_create(&writer, NULL, keepWriting, el) == 0);
    for (int round = 0; round < 10; round++) {
        CHECK(aeResizeSetSize(el, 64 << round) == AE_OK);
        aeCreateTimeEvent(el, 1, stopTimer, NULL, NULL);
        aeMain(el);
    }
    is_done = 1;
    pthread_join(writer, NULL);
    aeDeleteEventLoop(el);
}

int main(void) {
    RUN(itIsZeroThoughTheMemoryWasUsedBefore);
    RUN(itKeepsItsBytesUntilTheLastFinalizer);
    RUN(itSurvivesAFork);
    RUN(anotherThreadWritesItWhileTheLoopRuns);
    return 0;
}
