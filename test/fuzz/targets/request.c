/* A line from the socket. */
#include "../fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes line = {0};
    bytes_append(&line, data, size);
    fuzz_message(&(struct message){FROM_SOCKET, line.data, .size = size});
    bytes_free(&line);
    return 0;
}
