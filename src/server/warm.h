/* Warming: the `warm` method, and the same at boot and on a reload. */
#pragma once

#include "server/server.h"

/* Warms the configuration's `list` (or NULL) and then the `recent` most used kernels. The list's
 * kernels stay pinned until the next such call has ended. */
void warming_start(struct server *server, const cJSON *list, uint64_t recent);
void warming_unpin(struct server *server);
void warming_free(struct server *server);

/* Adds `ready`, `warm` and `warm_failed`. */
void warming_add_info(const struct server *server, cJSON *info);

/* Checks the configuration's list as far as can be done without compiling. */
bool warm_check(const struct config *config, struct error *error);
