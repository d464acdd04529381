/* The bytes that a client puts in its ring. */
#include "../fuzz.h"

#include <unistd.h>

#define RING_BYTES 4096

static void no_bell(struct channel *channel) {
    (void)channel;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct channel client, daemon;
    struct error error = {0};
    int fd = channel_create(RING_BYTES, &error);
    assert(channel_attach(&client, fd, CHANNEL_CREATOR, no_bell, &error));
    assert(channel_attach(&daemon, fd, CHANNEL_PEER, no_bell, &error));
    close(fd);

    bytes_append(&client.outbox, data, size);
    while (channel_flush(&client))
        for (struct frame frame; channel_receive(&daemon, MIB, &frame);)
            fuzz_message(&(struct message){frame.kind == WIRE_RUN ? FROM_RING_BINARY : FROM_RING,
                                           frame.data, .size = frame.size});
    assert(daemon.broken || daemon.consumed == size);
    channel_close(&client);
    channel_close(&daemon);
    return 0;
}
