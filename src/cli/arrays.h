/* Arrays in and out of the command: .npy files, words on the command line, and printing. */
#pragma once

#include "base/public_array.h"
#include "cli/cli.h"

uint64_t array_count(const kjit_array *array);

/* Each gives memory that the caller may write to, and that lasts until the process ends. */
bool array_allocate(struct cli *cli, kjit_array *array);
bool array_load(struct cli *cli, const char *path, kjit_array *array);

bool array_save(struct cli *cli, const char *path, const kjit_array *array);

/* Adds "type" and "shape". */
void array_add_form(cJSON *object, const kjit_array *array);

/* Prints the array for a person and returns an empty object, or else returns its JSON. `name` may
 * be NULL. With a `path`, that stands for the elements. */
cJSON *array_present(struct cli *cli, const char *name, const kjit_array *array, const char *path,
                     bool base64);

/* A VALUE of the command line, where "@FILE" becomes {"npy": FILE}. NULL on failure. */
cJSON *word_parse(struct cli *cli, const char *word);
/* Splits NAME=VALUE, or returns NULL for a word that has no name. */
const char *word_name(struct cli *cli, const char *word, const char **value);
