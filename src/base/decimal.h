/* Doubles to and from decimal text. strtod() and printf() would cost ten times as much. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Reads one JSON number and returns its end, or NULL. `*end` must be readable, and no part of a
 * number. */
const char *decimal_scan(const char *text, const char *end, double *value);

#define DECIMAL_ROOM 48 /* more than is kept, since digits are copied in whole blocks */

/* Writes a finite value in few digits that read back to it, as a float if `single`, and returns
 * the length. */
size_t decimal_print(double value, bool single, char text[DECIMAL_ROOM]);
