/* Doubles to and from decimal text. strtod() and printf() would cost ten times as much. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Reads one JSON number and returns its end, or NULL. The text must end in a byte that is no part
 * of a number. */
const char *decimal_scan(const char *text, double *value);

/* Writes a finite value in few digits that read back to it, as a float if `single`. Takes at most
 * 25 bytes, adds no NUL and returns the length. */
size_t decimal_print(double value, bool single, char *text);
