/* Results laid out for a person. Users' text never reaches the terminal as control codes. */
#pragma once

#include "base/json.h"

#include <stdio.h>

#define SHORT_KEY_LENGTH 12

void show_text(FILE *file, const char *text);
/* Indents each line, and ends the last. */
void show_lines(FILE *file, const char *indent, const char *text);

/* Any object: a line for each member, and a table for each list of objects. */
void show_object(cJSON *object);
/* `wanted` are members' keys, NULL-ended; NULL shows all. Prints nothing for an empty list. */
void show_table(const cJSON *rows, const char *const *wanted, int indent);
/* One value on one line. */
void show_value(FILE *file, const cJSON *node);
void show_bar(FILE *file, double fraction, int width);

/* What a kernel printed, and on standard error the warnings. */
void show_messages(const cJSON *result);

/* For reading the daemon's replies: a dotted path, and "" or 0 for what is not there. */
const cJSON *node_at(const cJSON *object, const char *path);
const char *text_at(const cJSON *object, const char *path);
double number_at(const cJSON *object, const char *path);
