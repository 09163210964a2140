/* Cancels a thread that is inside aeMain, as Redis's crash handler does. That aborts the process,
 * unless the thread has turned cancellation off, which any argument makes it do. */

#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>

#include "check.h"

static sem_t is_running;
static int cancel_state;

static void announce(aeEventLoop *el) { CHECK(sem_post(&is_running) == 0); }

static void *runMain(void *el) {
    CHECK(pthread_setcancelstate(cancel_state, NULL) == 0);
    aeMain(el);
    return NULL;
}

int main(int argc, char **argv) {
    alarm(60);
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0 && sem_init(&is_running, 0, 0) == 0);
    cancel_state = argc > 1 ? PTHREAD_CANCEL_DISABLE : PTHREAD_CANCEL_ENABLE;
    aeEventLoop *el = newLoop();
    Pair pair = openPair();
    add(el, pair.ours, AE_READABLE, takeByteAndStop, NULL);
    aeSetBeforeSleepProc(el, announce);

    pthread_t runner;
    CHECK(pthread_create(&runner, NULL, runMain, el) == 0 && sem_wait(&is_running) == 0);
    CHECK(pthread_cancel(runner) == 0);
    if (cancel_state == PTHREAD_CANCEL_DISABLE) sendByte(pair.theirs);
    CHECK(pthread_join(runner, NULL) == 0);
    aeDeleteEventLoop(el);
    return 0;
}
