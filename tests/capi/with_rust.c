/* A loop to which the Rust half of examples/c_server has given its settings. Each kind of callback
 * stalls once, and the reports go to standard error. The test links it with -rdynamic, so that
 * dladdr knows the functions that are not static. It prints the address of the one that is. */

#include <stdint.h>

#include "privdata.h"

int startStatus(aeEventLoop *el, uint16_t port, const void *counters);

static const uint64_t counters[2];

/* The example's threshold is 100 ms. */
static void stall(void) { usleep(110 * 1000); }

void slowBeforeSleep(aeEventLoop *el) { stall(); }

void slowAfterSleep(aeEventLoop *el) { stall(); }

void slowReader(aeEventLoop *el, int fd, void *data, int mask) { stall(); }

static void slowWriter(aeEventLoop *el, int fd, void *data, int mask) { stall(); }

int slowTimer(aeEventLoop *el, long long id, void *data) {
    stall();
    aeStop(el);
    return AE_NOMORE;
}

void slowFinalizer(aeEventLoop *el, void *data) { stall(); }

int main(void) {
    alarm(60);
    aeEventLoop *el = newLoop();
    Pair pair = readablePair();
    fillStart(el);
    aeSetBeforeSleepProc(el, slowBeforeSleep);
    aeSetAfterSleepProc(el, slowAfterSleep);
    add(el, pair.ours, AE_READABLE, slowReader, NULL);
    add(el, pair.ours, AE_WRITABLE, slowWriter, NULL);
    aeCreateTimeEvent(el, 0, slowTimer, NULL, slowFinalizer);

    CHECK(startStatus(el, 0, counters) > 0 && startIsAll(el, PATTERN));
    aeMain(el);
    CHECK(startIsAll(el, PATTERN));
    /* A loop takes its settings only once. */
    CHECK(startStatus(el, 0, counters) == -1);

    printf("%p\n", (void *)slowWriter);
    aeDeleteEventLoop(el);
    closePair(pair);
    return 0;
}
