/* Helpers for the start of a loop, which belongs to the program. */

#include "check.h"
#include "layout.h"

enum { PATTERN = 0xA5 };

static inline void fillStart(aeEventLoop *el) { memset(el, PATTERN, sizeof *el); }

static inline int startIsAll(aeEventLoop *el, unsigned char value) {
    const unsigned char *bytes = (const unsigned char *)el;
    for (size_t i = 0; i < sizeof *el; i++) {
        if (bytes[i] != value) return 0;
    }
    return 1;
}
