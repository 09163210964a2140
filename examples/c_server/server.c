/* An echo server written on ae. One feature, its status port, is a Rust task: see lib.rs. */

#include <ae.h>
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SET_SIZE = 1024, CRON_MS = 100 };

struct Counters {
    uint64_t connections, bytes;
};

/* In lib.rs. */
int startStatus(aeEventLoop *el, uint16_t port, const struct Counters *counters);

/* The server reads from a client only when it has echoed all that it read before. */
typedef struct {
    ssize_t sent, length;
    char bytes[16384];
} Client;

static struct Counters counters;
static volatile sig_atomic_t is_stopping;

static aeFileProc onReadable, onAccept;

static void closeClient(aeEventLoop *el, int fd, Client *client) {
    aeDeleteFileEvent(el, fd, AE_READABLE | AE_WRITABLE);
    close(fd);
    free(client);
}

static void onWritable(aeEventLoop *el, int fd, void *data, int mask) {
    Client *client = data;
    AE_NOTUSED(mask);
    ssize_t count = write(fd, client->bytes + client->sent, client->length - client->sent);
    if (count < 0 && errno != EAGAIN) {
        closeClient(el, fd, client);
        return;
    }
    if (count > 0) client->sent += count;

    int is_done = client->sent == client->length;
    int wanted = is_done ? AE_READABLE : AE_WRITABLE, had = aeGetFileEvents(el, fd);
    if (wanted == had) return;
    if (aeCreateFileEvent(el, fd, wanted, is_done ? onReadable : onWritable, client) == AE_OK) {
        aeDeleteFileEvent(el, fd, had);
    } else {
        closeClient(el, fd, client);
    }
}

static void onReadable(aeEventLoop *el, int fd, void *data, int mask) {
    Client *client = data;
    client->sent = 0;
    client->length = read(fd, client->bytes, sizeof client->bytes);
    if (client->length > 0) {
        counters.bytes += client->length;
        onWritable(el, fd, client, mask);
    } else if (client->length == 0 || errno != EAGAIN) {
        closeClient(el, fd, client);
    }
}

static void onAccept(aeEventLoop *el, int listener, void *data, int mask) {
    AE_NOTUSED(data), AE_NOTUSED(mask);
    int fd = accept(listener, NULL, NULL);
    if (fd < 0) {
        /* With no descriptor left, the listener would stay ready and the loop would spin. So it is
         * taken off the loop, and onCron adds it again. */
        if (errno == EMFILE || errno == ENFILE) aeDeleteFileEvent(el, listener, AE_READABLE);
        return;
    }
    counters.connections++;
    Client *client = malloc(sizeof *client);
    if (!client || fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ||
        aeCreateFileEvent(el, fd, AE_READABLE, onReadable, client) == AE_ERR) {
        perror("cannot take a client");
        closeClient(el, fd, client);
    }
}

static int onCron(aeEventLoop *el, long long id, void *data) {
    int listener = *(int *)data;
    AE_NOTUSED(id);
    if (is_stopping) aeStop(el);
    if (aeGetFileEvents(el, listener) == AE_NONE &&
        aeCreateFileEvent(el, listener, AE_READABLE, onAccept, NULL) == AE_ERR) {
        perror("cannot accept");
    }
    return CRON_MS;
}

static void onSignal(int number) {
    AE_NOTUSED(number);
    is_stopping = 1;
}

/* Returns the socket, or -1. A `port` of 0 is replaced with the one that was taken. */
static int listenOn(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(*port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    int on = 1, fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, 511) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0 ||
        fcntl(fd, F_SETFL, O_NONBLOCK) < 0) {
        return -1;
    }
    *port = ntohs(address.sin_port);
    return fd;
}

static int parsePort(const char *text) {
    char *end;
    long port = strtol(text, &end, 10);
    return end != text && *end == '\0' && port >= 0 && port <= 65535 ? (int)port : -1;
}

int main(int argc, char **argv) {
    int echo_port = argc == 3 ? parsePort(argv[1]) : -1;
    int status_port = argc == 3 ? parsePort(argv[2]) : -1;
    if (echo_port < 0 || status_port < 0) {
        fprintf(stderr, "usage: %s ECHO_PORT STATUS_PORT (up to 65535; 0 takes a free one)\n", argv[0]);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGINT, onSignal);
    signal(SIGTERM, onSignal);

    int listener = listenOn(&echo_port);
    aeEventLoop *el = listener < 0 ? NULL : aeCreateEventLoop(SET_SIZE);
    if (!el || aeCreateTimeEvent(el, 0, onCron, &listener, NULL) == AE_ERR) {
        fprintf(stderr, "cannot serve on port %d: ", echo_port);
        perror(NULL);
        return 1;
    }
    if ((status_port = startStatus(el, status_port, &counters)) < 0) return 1;
    printf("echo on 127.0.0.1:%d, status on 127.0.0.1:%d\n", echo_port, status_port);
    fflush(stdout);

    aeMain(el);

    for (int fd = 0; fd < SET_SIZE; fd++) {
        if (aeGetFileEvents(el, fd) != AE_NONE) closeClient(el, fd, aeGetFileClientData(el, fd));
    }
    aeDeleteEventLoop(el);
    return is_stopping ? 0 : 1;
}
