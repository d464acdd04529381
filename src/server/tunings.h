/* The winners of `tune`, kept on disk for each model of GPU. */
#pragma once

#include "server/session.h"

struct tunings *tunings_open(const char *cache_dir);
void tunings_close(struct tunings *tunings);

/* The record of `values`, which it takes over, winning for the job that the request has run. */
cJSON *tuning_new(const struct request *request, cJSON *values, double microseconds);
void tunings_add(struct tunings *tunings, const cJSON *record);
/* Thread-safe. */
bool tunings_save(const struct tunings *tunings, const cJSON *record, struct error *error);

/* Replaces the request's job with one that has the winner's values, if there is a winner. */
bool tunings_apply(const struct tunings *tunings, struct request *request, const struct gpu *gpu);
