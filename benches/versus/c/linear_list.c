/* The part of ae.h that timers.c calls, on an unsorted list. This is not Redis's code: it was
 * written for this benchmark, from ae's rules. A new timer goes to the front; finding the nearest
 * deadline, deleting and the timer pass each walk the list; the pass frees what was deleted. */

#include <limits.h>
#include <sys/epoll.h>
#include <time.h>

#include "ae.h"
#include "check.h"

struct timer {
    long long id, due_us;
    aeTimeProc *proc;
    void *data;
    struct timer *next;
};

struct list_loop {
    aeEventLoop header;
    int queue;
    long long next_id;
    struct timer *newest;
};

static struct list_loop *list_of(aeEventLoop *el) {
    return (struct list_loop *)el;
}

static long long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

aeEventLoop *aeCreateEventLoop(int setsize) {
    struct list_loop *list = calloc(1, sizeof *list);
    CHECK(list && (list->queue = epoll_create1(EPOLL_CLOEXEC)) >= 0);
    return &list->header;
}

long long aeCreateTimeEvent(aeEventLoop *el, long long milliseconds, aeTimeProc *proc, void *data,
                            aeEventFinalizerProc *finalizer) {
    struct timer *timer = malloc(sizeof *timer);
    CHECK(timer && !finalizer);
    struct list_loop *list = list_of(el);
    long long due_us = now_us() + milliseconds * 1000;
    *timer = (struct timer){list->next_id++, due_us, proc, data, list->newest};
    list->newest = timer;
    return timer->id;
}

int aeDeleteTimeEvent(aeEventLoop *el, long long id) {
    struct timer *timer = list_of(el)->newest;
    while (timer && timer->id != id) {
        timer = timer->next;
    }
    if (!timer) {
        return AE_ERR;
    }
    timer->id = AE_DELETED_EVENT_ID;
    return AE_OK;
}

static void wait_for_nearest(aeEventLoop *el) {
    long long nearest_us = LLONG_MAX;
    for (struct timer *timer = list_of(el)->newest; timer; timer = timer->next) {
        if (timer->id != AE_DELETED_EVENT_ID && timer->due_us < nearest_us) {
            nearest_us = timer->due_us;
        }
    }
    CHECK(nearest_us != LLONG_MAX);
    long long wait_us = nearest_us - now_us();
    struct epoll_event event;
    epoll_wait(list_of(el)->queue, &event, 1, wait_us > 0 ? (wait_us + 999) / 1000 : 0);
}

/* A timer that a callback creates goes in front of the walk, so it waits for the next pass. */
int aeProcessEvents(aeEventLoop *el, int flags) {
    wait_for_nearest(el);
    int ran = 0;
    long long now = now_us();
    for (struct timer **link = &list_of(el)->newest, *timer; (timer = *link);) {
        if (timer->id == AE_DELETED_EVENT_ID) {
            *link = timer->next;
            free(timer);
            continue;
        }
        if (timer->due_us <= now) {
            int delay = timer->proc(el, timer->id, timer->data);
            ran++;
            now = now_us();
            timer->due_us = now + delay * 1000LL;
            timer->id = delay == AE_NOMORE ? AE_DELETED_EVENT_ID : timer->id;
        }
        link = &timer->next;
    }
    return ran;
}
