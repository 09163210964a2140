/* Refers to the three functions that Valkey 8 adds to ae, so it does not link. */

#include <ae.h>

void aePoll(void), aeSetCustomPollProc(void), aeSetPollProtect(void);

int main(void) {
    aeDeleteEventLoop(aeCreateEventLoop(1));
    aePoll();
    aeSetCustomPollProc();
    aeSetPollProtect();
    return 0;
}
