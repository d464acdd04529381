/* What the contestants written in C share: the commands that drive them, their inputs and their
 * checks. report.py's Contestant describes the commands. */
#pragma once

#include "base/memory.h"
#include "base/spin.h"
#include "base/system.h"

#include <err.h>
#include <inttypes.h>
#include <kjit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNTERS 64
#define FIRST_STAGE 10
#define MOST_STAGES 30
#define JOBS_IN_FLIGHT 3 /* one each uploading, computing and downloading */

struct terms {
    uint64_t size;  /* elements, or stages of a frame */
    uint64_t count; /* jobs in one run */
    uint64_t runs;  /* finished since the workload was set up */
};

struct state; /* each contestant's own */
typedef void phase(struct state *state, const struct terms *terms);

struct workload {
    const char *name;
    phase *set_up, *run, *check;
};

static inline char *read_whole(const char *path) {
    struct bytes contents = {0};
    if (!file_read(path, GIB, &contents))
        err(1, "%s", path);
    return contents.data;
}

static inline void must_succeed(kjit_client *client, kjit_status status) {
    const kjit_error *error = status ? kjit_last_error(client) : NULL;
    if (error)
        errx(1, "%s: %s %s\n%s", kjit_status_name(status), error->field, error->message,
             error->log);
}

static inline kjit_client *connect_client(void) {
    kjit_client *client;
    kjit_status status = kjit_connect(NULL, &client);
    must_succeed(client, status);
    return client;
}

static inline void start_counters(uint32_t *x) {
    for (uint32_t i = 0; i < COUNTERS; i++)
        x[i] = i;
}

static inline void expect_counters(const uint32_t *x, uint32_t factor, uint32_t added) {
    for (uint32_t i = 0; i < COUNTERS; i++)
        if (x[i] != factor * i + added)
            errx(1, "counter %u is %u, not %u", i, x[i], factor * i + added);
}

/* In frame f, stage s was given f + s. */
static inline void expect_frames(const uint32_t *x, const struct terms *terms) {
    uint32_t factor = 1, added = 0;
    for (uint32_t frame = 0; frame < terms->runs; frame++) {
        for (uint32_t stage = 0; stage < terms->size; stage++) {
            factor *= 2 * (FIRST_STAGE + stage) + 1;
            added = added * (2 * (FIRST_STAGE + stage) + 1) + frame + stage;
        }
    }
    expect_counters(x, factor, added);
}

static inline void fill_input(float *x, uint64_t size) {
    for (uint64_t i = 0; i < size; i++)
        x[i] = (float)((uint32_t)i * 2654435761U >> 8) / (1 << 24);
}

/* Spoils the output afterwards, so that the next runs must write it again. */
static inline void expect_affine(const float *x, float *y, uint64_t size) {
    for (uint64_t i = 0; i < size; i++)
        if (y[i] != 2 * x[i] + 1)
            errx(1, "element %" PRIu64 " is %g, not %g", i, y[i], 2 * x[i] + 1);
    memset(y, 0xff, size * sizeof *y);
}

static inline unsigned affine_block(const struct terms *terms) {
    return (unsigned)min_u64(terms->size, 256);
}

static inline void take_samples(const struct workload *workload, struct state *state,
                                struct terms *terms, uint64_t duration, uint64_t pause) {
    struct bytes samples = {0};
    uint64_t began = clock_ns(), ended;
    do {
        if (pause)
            nanosleep(&(struct timespec){(time_t)(pause / SECONDS), (long)(pause % SECONDS)}, NULL);
        uint64_t start = clock_ns();
        workload->run(state, terms);
        ended = clock_ns();
        terms->runs++;
        bytes_append(&samples, &(uint64_t){ended - start}, sizeof(uint64_t));
    } while (ended - began < duration);
    workload->check(state, terms);
    printf("%" PRIu64 " %" PRIu64, began, ended);
    for (size_t i = 0; i < samples.size / sizeof(uint64_t); i++)
        printf(" %" PRIu64, ((uint64_t *)samples.data)[i]);
    bytes_free(&samples);
}

static inline void serve(const struct workload *workloads, size_t count, struct state *state) {
    const struct workload *workload = NULL;
    struct terms terms;
    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        char *rest;
        const char *command = strtok_r(line, " ", &rest);
        uint64_t first = strtoull(rest, &rest, 10), second = strtoull(rest, NULL, 10);
        if (workload && strcmp(command, "time") == 0) {
            take_samples(workload, state, &terms, first, second);
        } else {
            for (workload = workloads; strcmp(workload->name, command) != 0;)
                if (++workload == workloads + count)
                    errx(1, "no workload is called %s", command);
            terms = (struct terms){.size = first, .count = second};
            workload->set_up(state, &terms);
        }
        putchar('\n');
        fflush(stdout);
    }
}
