/* Plain TCP streams that carry the bytes of a collective between all pairs at once. Nothing is reduced, and nothing waits
 * for the data that it would have to forward, so no library can be faster by more than noise.
 *
 * Rank r listens at 10.0.0.<r + 1>. RANK and WORLD_SIZE describe the job.
 */
#include "backend.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum { PORT = 7001, FIRST_HOST = 0x0a000001, RETRY_MICROSECONDS = 10000 };

static int sockets[MAX_RANKS];

typedef struct {
    char *next;
    size_t left;
} Stream;

static struct sockaddr_in address_of(int peer) {
    struct in_addr host = {htonl((unsigned)(FIRST_HOST + peer))};
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr = host};
}

/* Accepted sockets inherit the options. */
static int new_socket(void) {
    int on = 1, made = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return made;
}

void start(void) {
    if (!getenv("RANK") || !getenv("WORLD_SIZE")) die("set RANK and WORLD_SIZE");
    rank = atoi(getenv("RANK"));
    ranks = atoi(getenv("WORLD_SIZE"));
    struct sockaddr_in address = address_of(rank);
    int listener = new_socket();
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, ranks)) die("cannot listen");
    for (int peer = 0; peer < rank; peer++) {
        address = address_of(peer);
        sockets[peer] = new_socket();
        while (connect(sockets[peer], (struct sockaddr *)&address, sizeof address)) usleep(RETRY_MICROSECONDS);
    }
    for (int later = rank + 1; later < ranks; later++) {
        socklen_t length = sizeof address;
        int accepted = accept(listener, (struct sockaddr *)&address, &length);
        if (accepted < 0) die("cannot accept");
        sockets[ntohl(address.sin_addr.s_addr) - FIRST_HOST] = accepted;
    }
    close(listener);
}

void finish(void) {}

static void advance(Stream *stream, ssize_t moved) {
    if (moved == 0 || (moved < 0 && errno != EAGAIN)) die("a connection has broken");
    if (moved > 0) {
        stream->next += moved;
        stream->left -= (size_t)moved;
    }
}

/* Runs a stream to and from each peer, until all have ended. */
static void run_streams(Stream *outgoing, Stream *incoming) {
    for (;;) {
        struct pollfd waiting[MAX_RANKS];
        nfds_t count = 0;
        for (int step = 1; step < ranks; step++) {
            int peer = (rank + step) % ranks;
            Stream *out = &outgoing[peer], *in = &incoming[peer];
            if (out->left) advance(out, send(sockets[peer], out->next, out->left, MSG_DONTWAIT));
            if (in->left) advance(in, recv(sockets[peer], in->next, in->left, MSG_DONTWAIT));
            short events = (short)((out->left ? POLLOUT : 0) | (in->left ? POLLIN : 0));
            if (events) waiting[count++] = (struct pollfd){.fd = sockets[peer], .events = events};
        }
        if (count == 0) return;
        poll(waiting, count, -1);
    }
}

void share(double value, double *all) {
    Stream outgoing[MAX_RANKS], incoming[MAX_RANKS];
    all[rank] = value;
    for (int peer = 0; peer < ranks; peer++) {
        outgoing[peer] = (Stream){(char *)&value, sizeof value};
        incoming[peer] = (Stream){(char *)&all[peer], sizeof value};
    }
    run_streams(outgoing, incoming);
}

/* What one rank sends another, in the algorithm that keeps the busiest link shortest. */
static size_t bytes_between(Op op, size_t bytes, int root, int from, int to) {
    size_t block = bytes / (size_t)ranks;
    switch (op) {
    case ALL_REDUCE: return 2 * block;
    case ALL_GATHER:
    case REDUCE_SCATTER:
    case ALL_TO_ALL: return block;
    case BROADCAST: return to == root ? 0 : bytes / (size_t)(ranks - 1);
    case REDUCE: return from == root ? 0 : bytes / (size_t)(ranks - 1);
    case GATHER: return to == root ? block : 0;
    case SCATTER: return from == root ? block : 0;
    default: die("this operation is not timed on plain TCP");
    }
}

void collective(Op op, void *input, void *output, size_t bytes, int root) {
    Stream outgoing[MAX_RANKS], incoming[MAX_RANKS];
    for (int peer = 0; peer < ranks; peer++) {
        outgoing[peer] = (Stream){input, bytes_between(op, bytes, root, rank, peer)};
        incoming[peer] = (Stream){output, bytes_between(op, bytes, root, peer, rank)};
    }
    run_streams(outgoing, incoming);
}

void send_to(int peer, const void *data, size_t bytes) {
    if (send(sockets[peer], data, bytes, 0) != (ssize_t)bytes) die("cannot send");
}

void receive_from(int peer, void *data, size_t bytes) {
    if (recv(sockets[peer], data, bytes, MSG_WAITALL) != (ssize_t)bytes) die("cannot receive");
}
