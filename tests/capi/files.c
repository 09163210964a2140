/* File events, the set size, nested calls and bad arguments. */

#include <limits.h>
#include <sys/resource.h>

#include "check.h"

static void constantsAreThoseOfRedis(void) {
    CHECK(AE_OK == 0 && AE_ERR == -1 && AE_NOMORE == -1 && AE_DELETED_EVENT_ID == -1);
    CHECK(AE_NONE == 0 && AE_READABLE == 1 && AE_WRITABLE == 2 && AE_BARRIER == 4);
    CHECK(AE_FILE_EVENTS == 1 && AE_TIME_EVENTS == 2 && AE_ALL_EVENTS == 3 && AE_DONT_WAIT == 4);
    CHECK(AE_CALL_BEFORE_SLEEP == 8 && AE_CALL_AFTER_SLEEP == 16);
    CHECK(strcmp(aeGetApiName(), "epoll") == 0);
}

static void aLoopHasOneDescriptor(void) {
    int before = openDescriptors();
    struct aeEventLoop *el = newLoop();
    aeCreateTimeEvent(el, 2, stopTimer, NULL, NULL);
    aeMain(el);
    CHECK(openDescriptors() == before + 1);
    aeDeleteEventLoop(el);
    CHECK(openDescriptors() == before);
}

static void withNoDescriptorLeftThereIsNoLoop(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, limit.rlim_max}) == 0);
    int hoard[64], count = 0;
    while ((hoard[count] = open("/dev/null", O_RDONLY)) >= 0) count++;
    CHECK_FAILS(aeCreateEventLoop(16), NULL, EMFILE);
    while (count > 0) close(hoard[--count]);
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

static void aRejectedAddSetsErrnoAndChangesNothing(void) {
    aeEventLoop *el = aeCreateEventLoop(100);
    Pair pair = readablePair();
    int calls = 0, file = open("/proc/self/exe", O_RDONLY);
    CHECK_FAILS(aeCreateFileEvent(el, 100, AE_READABLE, countEvent, NULL), AE_ERR, ERANGE);
    CHECK_FAILS(aeCreateFileEvent(el, 99, AE_READABLE, countEvent, NULL), AE_ERR, EBADF);
    CHECK_FAILS(aeCreateFileEvent(el, -1, AE_READABLE, countEvent, NULL), AE_ERR, EBADF);
    CHECK_FAILS(aeCreateFileEvent(el, file, AE_READABLE, countEvent, &calls), AE_ERR, EPERM);
    CHECK(aeGetFileEvents(el, file) == AE_NONE && aeGetFileClientData(el, file) == NULL);
    CHECK_FAILS(aeCreateFileEvent(el, pair.ours, AE_BARRIER, countEvent, NULL), AE_ERR, EINVAL);

    add(el, pair.ours, AE_READABLE, countEvent, &calls);
    CHECK_FAILS(aeCreateFileEvent(el, pair.ours, AE_WRITABLE, NULL, NULL), AE_ERR, EINVAL);
    CHECK_FAILS(aeCreateFileEvent(el, pair.ours, AE_NONE, countEvent, NULL), AE_ERR, EINVAL);
    CHECK_FAILS(aeCreateFileEvent(el, pair.ours, 8 | AE_WRITABLE, countEvent, NULL), AE_ERR, EINVAL);
    CHECK(aeGetFileEvents(el, pair.ours) == AE_READABLE);
    CHECK(aeProcessEvents(el, FILES_NOW) == 1 && calls == 1);
    aeDeleteEventLoop(el);
    close(file);
    closePair(pair);
}

static void aNullLoopIsAnError(void) {
    CHECK_FAILS(aeCreateEventLoop(-1), NULL, EINVAL);
    CHECK_FAILS(aeCreateFileEvent(NULL, 0, AE_READABLE, countEvent, NULL), AE_ERR, EINVAL);
    CHECK_FAILS(aeCreateTimeEvent(NULL, 0, countTimer, NULL, NULL), AE_ERR, EINVAL);
    CHECK_FAILS(aeDeleteTimeEvent(NULL, 0), AE_ERR, EINVAL);
    CHECK_FAILS(aeProcessEvents(NULL, AE_ALL_EVENTS), AE_ERR, EINVAL);
    CHECK_FAILS(aeGetSetSize(NULL), AE_ERR, EINVAL);
    CHECK_FAILS(aeResizeSetSize(NULL, 1), AE_ERR, EINVAL);
    CHECK_FAILS(aeGetFileEvents(NULL, 0), AE_NONE, EINVAL);
    CHECK_FAILS(aeGetFileClientData(NULL, 0), NULL, EINVAL);
    CHECK_FAILS((aeMain(NULL), 0), 0, EINVAL);
    CHECK_FAILS((aeStop(NULL), 0), 0, EINVAL);
    CHECK_FAILS((aeDeleteFileEvent(NULL, 0, AE_READABLE), 0), 0, EINVAL);
    CHECK_FAILS((aeSetBeforeSleepProc(NULL, NULL), 0), 0, EINVAL);
    CHECK_FAILS((aeSetAfterSleepProc(NULL, NULL), 0), 0, EINVAL);
    CHECK_FAILS((aeSetDontWait(NULL, 1), 0), 0, EINVAL);
    CHECK_FAILS((aeDeleteEventLoop(NULL), 0), 0, EINVAL);
}

static void bothDirectionsShareTheLatestData(void) {
    aeEventLoop *el = newLoop();
    Pair pair = readablePair();
    int first = 0, second = 0;
    add(el, pair.ours, AE_READABLE | AE_BARRIER, countEvent, &first);
    add(el, pair.ours, AE_WRITABLE, countEvent, &second);
    CHECK(aeGetFileClientData(el, pair.ours) == &second);
    /* It is one function, though it came in two calls. */
    CHECK(aeProcessEvents(el, FILES_NOW) == 1 && first == 0 && second == 1);
    aeDeleteFileEvent(el, pair.ours, AE_WRITABLE);
    add(el, pair.ours, AE_BARRIER, countEvent, &first);
    aeDeleteFileEvent(el, pair.ours, AE_READABLE);
    CHECK(aeGetFileEvents(el, pair.ours) == AE_NONE && aeGetFileClientData(el, pair.ours) == NULL);

    int absent[] = {pair.ours, pair.theirs, -1, 1023, 1024, INT_MAX, INT_MIN};
    for (int i = 0; i < 7; i++) {
        aeDeleteFileEvent(el, absent[i], AE_READABLE | AE_WRITABLE);
        CHECK(aeGetFileEvents(el, absent[i]) == AE_NONE && !aeGetFileClientData(el, absent[i]));
    }
    CHECK(aeProcessEvents(el, AE_FILE_EVENTS) == 0);
    aeDeleteEventLoop(el);
    closePair(pair);
}

static void growFromHandler(aeEventLoop *el, int fd, void *data, int mask) {
    CHECK(aeResizeSetSize(el, INT_MAX) == AE_OK && dup2(fd, 500) == 500);
    add(el, 500, AE_READABLE, countEvent, data);
}

static void theSetSizeBoundsNumbersAndChangesInsideAHandler(void) {
    Pair pair = readablePair();
    aeEventLoop *el = aeCreateEventLoop(pair.ours + 1);
    int calls = 0;
    CHECK(aeGetSetSize(el) == pair.ours + 1);
    CHECK_FAILS(aeCreateFileEvent(el, pair.theirs, AE_READABLE, countEvent, NULL), AE_ERR, ERANGE);
    add(el, pair.ours, AE_READABLE, growFromHandler, &calls);
    add(el, pair.ours, AE_WRITABLE, countEvent, &calls);
    CHECK(aeProcessEvents(el, FILES_NOW) == 1 && calls == 1 && aeGetSetSize(el) == INT_MAX);

    aeDeleteFileEvent(el, pair.ours, AE_READABLE | AE_WRITABLE);
    CHECK_FAILS(aeResizeSetSize(el, 500), AE_ERR, ERANGE);
    CHECK_FAILS(aeResizeSetSize(el, -1), AE_ERR, EINVAL);
    CHECK(aeResizeSetSize(el, 501) == AE_OK);
    CHECK(aeProcessEvents(el, FILES_NOW) == 1 && calls == 2);
    aeDeleteFileEvent(el, 500, AE_READABLE);
    CHECK(aeResizeSetSize(el, 0) == AE_OK && aeGetSetSize(el) == 0);
    aeDeleteEventLoop(el);
    close(500);
    closePair(pair);
}

static void oneTurnServesEveryReadyDescriptor(void) {
    aeEventLoop *el = newLoop();
    Pair pairs[300];
    int calls = 0;
    for (int i = 0; i < 300; i++) {
        pairs[i] = readablePair();
        add(el, pairs[i].ours, AE_READABLE, countEvent, &calls);
    }
    CHECK(aeProcessEvents(el, FILES_NOW) == 300 && calls == 300);
    aeDeleteEventLoop(el);
    for (int i = 0; i < 300; i++) closePair(pairs[i]);
}

static Pair rivals[2], quiet;
static int hookCalls, hookDepth, deepestHook, strayCalls;

static void replaceRival(aeEventLoop *el, int fd, void *data, int mask) {
    int rival = rivals[fd == rivals[0].ours].ours;
    aeDeleteFileEvent(el, rival, AE_READABLE);
    CHECK(dup2(quiet.ours, rival) == rival);
    add(el, rival, AE_READABLE, countEvent, &strayCalls);
}

static void aReusedNumberGetsNoStaleEvent(void) {
    aeEventLoop *el = newLoop();
    quiet = openPair();
    for (int i = 0; i < 2; i++) {
        rivals[i] = readablePair();
        add(el, rivals[i].ours, AE_READABLE, replaceRival, NULL);
    }
    CHECK(aeProcessEvents(el, FILES_NOW) == 2 && strayCalls == 0);
    aeDeleteEventLoop(el);

    /* Closed before its delete, with a duplicate open, it stays in the kernel. */
    el = newLoop();
    Pair old = readablePair();
    int duplicate = dup(old.ours);
    add(el, old.ours, AE_READABLE, countEvent, &strayCalls);
    CHECK(dup2(quiet.ours, old.ours) == old.ours);
    CHECK_FAILS(aeCreateFileEvent(el, old.ours, AE_READABLE, countEvent, NULL), AE_ERR, ENOENT);
    aeDeleteFileEvent(el, old.ours, AE_READABLE);
    add(el, old.ours, AE_READABLE, countEvent, &strayCalls);
    aeProcessEvents(el, FILES_NOW);
    CHECK(strayCalls == 0);
    aeDeleteEventLoop(el);
    close(duplicate);
    closePair(old), closePair(quiet), closePair(rivals[0]), closePair(rivals[1]);
}

static void nestingHook(aeEventLoop *el) {
    if (++hookDepth > deepestHook) deepestHook = hookDepth;
    if (++hookCalls == 1) CHECK(aeProcessEvents(el, FILES_NOW | HOOKS) == 1);
    hookDepth--;
}

static void nestingHandler(aeEventLoop *el, int fd, void *data, int mask) {
    int *depth = data;
    if (++*depth < 3) CHECK(aeProcessEvents(el, FILES_NOW) == 1 && *depth == 3);
}

static void aNestedCallRunsTheRunningHookOrHandlerAgain(void) {
    aeEventLoop *el = newLoop();
    Pair pair = readablePair();
    int calls = 0, depth = 0;
    add(el, pair.ours, AE_READABLE, countEvent, &calls);
    for (int after = 0; after < 2; after++) {
        calls = hookCalls = deepestHook = 0;
        aeSetBeforeSleepProc(el, after ? NULL : nestingHook);
        aeSetAfterSleepProc(el, after ? nestingHook : NULL);
        CHECK(aeProcessEvents(el, FILES_NOW | HOOKS) == 1 && deepestHook == 2 && calls == 2);
    }
    add(el, pair.ours, AE_READABLE, nestingHandler, &depth);
    CHECK(aeProcessEvents(el, FILES_NOW) == 1 && depth == 3);
    aeDeleteEventLoop(el);
    closePair(pair);
}

static void timeOnlyCallsDoNotSpinOnAReadyDescriptor(void) {
    aeEventLoop *el = newLoop();
    Pair pair = readablePair();
    int events = 0, fired = 0, turns = 0;
    add(el, pair.ours, AE_READABLE, countEvent, &events);
    aeCreateTimeEvent(el, 30, countTimer, &fired, NULL);
    for (; !fired; turns++) aeProcessEvents(el, AE_TIME_EVENTS);
    CHECK(turns <= 2 && events == 0 && aeGetFileEvents(el, pair.ours) == AE_READABLE);
    CHECK(aeProcessEvents(el, FILES_NOW) == 1 && events == 1);
    aeDeleteEventLoop(el);
    closePair(pair);
}

static void deleteLoop(aeEventLoop *el, int fd, void *data, int mask) {
    CHECK_FAILS((aeDeleteEventLoop(el), 0), 0, EBUSY);
}

static void aRunningLoopIsNotDeleted(void) {
    aeEventLoop *el = newLoop();
    Pair pair = readablePair();
    add(el, pair.ours, AE_READABLE, deleteLoop, NULL);
    CHECK(aeProcessEvents(el, FILES_NOW) == 1 && aeProcessEvents(el, FILES_NOW) == 1);
    aeDeleteEventLoop(el);
    closePair(pair);
}

/* Two tests need more descriptors than a soft limit of 256 allows. */
static void raiseDescriptorLimit(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    if (limit.rlim_cur >= 1024) return;
    limit.rlim_cur = limit.rlim_max < 1024 ? limit.rlim_max : 1024;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

int main(void) {
    raiseDescriptorLimit();
    RUN(constantsAreThoseOfRedis);
    RUN(aLoopHasOneDescriptor);
    RUN(withNoDescriptorLeftThereIsNoLoop);
    RUN(aRejectedAddSetsErrnoAndChangesNothing);
    RUN(aNullLoopIsAnError);
    RUN(bothDirectionsShareTheLatestData);
    RUN(theSetSizeBoundsNumbersAndChangesInsideAHandler);
    RUN(oneTurnServesEveryReadyDescriptor);
    RUN(aReusedNumberGetsNoStaleEvent);
    RUN(aNestedCallRunsTheRunningHookOrHandlerAgain);
    RUN(timeOnlyCallsDoNotSpinOnAReadyDescriptor);
    RUN(aRunningLoopIsNotDeleted);
    return 0;
}
