/* The interface of Redis's ae event loop, as aeloop provides it. docs/c-api.md is the manual.
 *
 * Where a function returns AE_ERR or NULL, errno says why. A null loop is EINVAL everywhere.
 * A callback must return: no longjmp, C++ exception or thread cancellation may leave it. */

#ifndef AELOOP_AE_H
#define AELOOP_AE_H

/* Redis 6.2 and later get the declarations of their clock through this header. */
#ifdef __has_include
#if __has_include("monotonic.h")
#include "monotonic.h"
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Results. */
#define AE_OK 0
#define AE_ERR -1
#define AE_NOMORE -1 /* from a timer: do not run again */
#define AE_DELETED_EVENT_ID -1 /* no timer has this id */

/* Masks. */
#define AE_NONE 0
#define AE_READABLE 1
#define AE_WRITABLE 2
#define AE_BARRIER 4 /* run the write handler ahead of the read handler */

/* Flags of aeProcessEvents. */
#define AE_FILE_EVENTS 1
#define AE_TIME_EVENTS 2
#define AE_ALL_EVENTS (AE_FILE_EVENTS | AE_TIME_EVENTS)
#define AE_DONT_WAIT 4
#define AE_CALL_BEFORE_SLEEP 8
#define AE_CALL_AFTER_SLEEP 16

#define AE_NOTUSED(x) ((void)(x))

/* The start of a loop, which belongs to the program. It is zero in a new loop, and the library never
 * reads, writes or moves it. The rest is opaque, so only aeCreateEventLoop can make a loop. */
typedef struct aeEventLoop {
    /* Puts `privdata` where Redis 8 has it: at byte 88, or at byte 52 on a 32-bit system. */
    void *reserved[sizeof(void *) == 8 ? 11 : 13];
    void *privdata[2];
} aeEventLoop;

/* `mask` is all that the poll reported. An error or a hang-up is both directions. */
typedef void aeFileProc(aeEventLoop *el, int fd, void *data, int mask);
/* Returns the milliseconds until its next call, or AE_NOMORE. */
typedef int aeTimeProc(aeEventLoop *el, long long id, void *data);
typedef void aeEventFinalizerProc(aeEventLoop *el, void *data);
typedef void aeBeforeSleepProc(aeEventLoop *el);

/* Makes a loop for the descriptors below `setsize`. */
aeEventLoop *aeCreateEventLoop(int setsize);
/* Finalizes the timers and frees the loop, which must be idle. It closes nothing of yours. */
void aeDeleteEventLoop(aeEventLoop *el);

/* Takes whole turns until aeStop. Cancelling a thread that is inside it aborts the process. */
void aeMain(aeEventLoop *el);
/* Ends aeMain after this turn. Safe in a signal handler. It does not end another thread's wait. */
void aeStop(aeEventLoop *el);
/* Takes one turn. Returns how many descriptors were reported and timers ran, or AE_ERR. */
int aeProcessEvents(aeEventLoop *el, int flags);
/* While it is on, no turn sleeps. */
void aeSetDontWait(aeEventLoop *el, int on);
/* Each hook has one slot, which NULL clears. */
void aeSetBeforeSleepProc(aeEventLoop *el, aeBeforeSleepProc *proc);
void aeSetAfterSleepProc(aeEventLoop *el, aeBeforeSleepProc *proc);

/* Adds `mask` to the descriptor's, with `proc` for its directions. Both share the latest `data`. */
int aeCreateFileEvent(aeEventLoop *el, int fd, int mask, aeFileProc *proc, void *data);
/* Takes `mask` away. Delete every direction before you close the descriptor. */
void aeDeleteFileEvent(aeEventLoop *el, int fd, int mask);
/* AE_NONE, or NULL, if the descriptor has nothing registered. */
int aeGetFileEvents(aeEventLoop *el, int fd);
void *aeGetFileClientData(aeEventLoop *el, int fd);
int aeGetSetSize(aeEventLoop *el);
/* Fails with ERANGE if a registered descriptor would no longer fit. */
int aeResizeSetSize(aeEventLoop *el, int setsize);

/* Returns the timer's id. `finalizer` may be NULL, or else runs once, after the timer has ended. */
long long aeCreateTimeEvent(aeEventLoop *el, long long milliseconds, aeTimeProc *proc, void *data,
                            aeEventFinalizerProc *finalizer);
/* Ends the timer at once. Its finalizer runs in the next timer pass. */
int aeDeleteTimeEvent(aeEventLoop *el, long long id);

/* Blocks on one descriptor, without limit if the time is negative. Returns the ready directions,
 * 0 on timeout, or -1. An error or a hang-up counts as AE_WRITABLE. */
int aeWait(int fd, int mask, long long milliseconds);
/* "epoll" or "kqueue". Do not change or free it. */
char *aeGetApiName(void);

#ifdef __cplusplus
}
#endif

#endif
