/* What the C tests share. A failed check ends the program, and names its line. */

#ifndef CHECK_H
#define CHECK_H

#include <ae.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
            _exit(1); \
        } \
    } while (0)

#define CHECK_FAILS(call, result, code) \
    do { \
        errno = 0; \
        CHECK((call) == (result) && errno == (code)); \
    } while (0)

/* Only a hang takes a minute, and then SIGALRM ends the program. */
#define RUN(test) (fprintf(stderr, "%s\n", #test), alarm(60), test())

#define HOOKS (AE_CALL_BEFORE_SLEEP | AE_CALL_AFTER_SLEEP)
#define FILES_NOW (AE_FILE_EVENTS | AE_DONT_WAIT)
#define TIMERS_NOW (AE_TIME_EVENTS | AE_DONT_WAIT)
#define LATE 3600000

typedef struct {
    int ours, theirs;
} Pair;

static inline Pair openPair(void) {
    int fds[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    return (Pair){fds[0], fds[1]};
}

static inline void sendByte(int fd) { CHECK(write(fd, "x", 1) == 1); }

static inline void takeByte(int fd) {
    char byte;
    CHECK(read(fd, &byte, 1) == 1);
}

static inline Pair readablePair(void) {
    Pair pair = openPair();
    sendByte(pair.theirs);
    return pair;
}

static inline void closePair(Pair pair) { CHECK(close(pair.ours) == 0 && close(pair.theirs) == 0); }

static inline aeEventLoop *newLoop(void) {
    aeEventLoop *el = aeCreateEventLoop(1024);
    CHECK(el != NULL);
    return el;
}

static inline void add(aeEventLoop *el, int fd, int mask, aeFileProc *proc, void *data) {
    CHECK(aeCreateFileEvent(el, fd, mask, proc, data) == AE_OK);
}

static inline double nowMs(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* Valgrind's own descriptors have higher numbers. */
static inline int openDescriptors(void) {
    int count = 0;
    for (int fd = 0; fd < 256; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

/* Returns true in a new child, and false in its parent once that child has passed. */
static inline int inChild(void) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        return 1;
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    return 0;
}

/* Each of these adds one to the int that `data` points to. */
static inline void countEvent(aeEventLoop *el, int fd, void *data, int mask) { ++*(int *)data; }

static inline void countFinalizer(aeEventLoop *el, void *data) { ++*(int *)data; }

static inline int countTimer(aeEventLoop *el, long long id, void *data) {
    ++*(int *)data;
    return AE_NOMORE;
}

static inline int stopTimer(aeEventLoop *el, long long id, void *data) {
    aeStop(el);
    return AE_NOMORE;
}

static inline void takeByteAndStop(aeEventLoop *el, int fd, void *data, int mask) {
    takeByte(fd);
    aeStop(el);
}

#endif
