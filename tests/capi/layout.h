/* Checks that `privdata` is where Redis 8 expects it. It needs no C library, so that it can be
 * compiled for a 32-bit target on any machine. */

#include <ae.h>
#include <stddef.h>

/* The types of the fields in Redis 8's loop. */
typedef struct {
    int first[2];
    long long second;
    int third;
    void *fourth[3];
    int fifth;
    void *sixth[3];
    int seventh;
    void *privdata[2];
} RedisLoop;

_Static_assert(offsetof(aeEventLoop, privdata) == offsetof(RedisLoop, privdata), "as in Redis 8");
_Static_assert(offsetof(aeEventLoop, privdata) == (sizeof(void *) == 8 ? 88 : 52), "as documented");
_Static_assert(sizeof(((aeEventLoop *)0)->privdata) == 2 * sizeof(void *), "two pointers");
