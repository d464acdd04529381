#include "cli/arrays.h"

#include "base/base64.h"
#include "base/json_write.h"
#include "base/number.h"
#include "base/system.h"
#include "cli/npy.h"
#include "cli/show.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define EDGE_ROWS 4
#define EDGE_COLUMNS 4
#define EDGE_OF_LIST 8

static struct shape array_shape(const kjit_array *array) {
    struct shape shape = {.rank = array->rank};
    memcpy(shape.dims, array->shape, sizeof shape.dims);
    return shape;
}

uint64_t array_count(const kjit_array *array) {
    struct shape shape = array_shape(array);
    return shape_count(&shape);
}

static void *map_private(size_t size, int fd) {
    void *memory = mmap(NULL, size ? size : 1, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

bool array_allocate(struct cli *cli, kjit_array *array) {
    size_t size = array_count(array) * type_size(array->type);
    if (!(array->data = map_private(size, -1)))
        return fail(&cli->error, KJIT_OUT_OF_MEMORY, NULL, "cannot allocate %zu bytes", size);
    madvise(array->data, size, MADV_HUGEPAGE);
    return true;
}

/* Files */

static bool adopt(struct cli *cli, const char *path, const void *bytes, size_t size, bool lasting,
                  kjit_array *array) {
    struct npy npy;
    if (!npy_parse(bytes, size, &npy, &cli->error))
        return fail(&cli->error, cli->error.kind, NULL, "%s: %s", path, cli->error.message);
    *array = array_of(npy.type, &npy.shape, npy.elements);
    if (lasting && npy_is_plain(&npy))
        return true;
    if (!array_allocate(cli, array))
        return false;
    npy_copy_plain(&npy, array->data);
    return true;
}

bool array_load(struct cli *cli, const char *path, kjit_array *array) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat file;
    struct bytes piped = {0};
    void *mapped = NULL;
    bool ok = fd >= 0 && fstat(fd, &file) == 0 &&
              (S_ISREG(file.st_mode) ? (mapped = map_private((size_t)file.st_size, fd)) != NULL
                                     : fd_read_all(fd, SIZE_MAX / 2, &piped));
    if (!ok)
        fail(&cli->error, KJIT_NOT_FOUND, NULL, "cannot read %s: %m", path);
    else if (mapped)
        ok = adopt(cli, path, mapped, (size_t)file.st_size, true, array);
    else
        ok = adopt(cli, path, piped.data, piped.size, false, array);
    bytes_free(&piped);
    if (fd >= 0)
        close(fd);
    return ok;
}

bool array_save(struct cli *cli, const char *path, const kjit_array *array) {
    kjit_array saved = *array;
    uint64_t count = array_count(array);
    if (array->type == KJIT_BF16) { /* which is the upper half of an f32 */
        saved.type = KJIT_F32;
        if (!array_allocate(cli, &saved))
            return false;
        for (uint64_t i = 0; i < count; i++)
            memcpy((char *)saved.data + 4 * i + 2, (const char *)array->data + 2 * i, 2);
    }
    struct bytes header = {0};
    struct shape shape = array_shape(array);
    npy_put_header(&header, saved.type, &shape);
    bool ok = cli_write_file(cli, path, header.data, header.size, saved.data,
                             count * type_size(saved.type));
    bytes_free(&header);
    return ok;
}

/* Printing */

/* The index after `index`, leaving out all but `edge` at each end. */
static uint64_t next_shown(uint64_t index, uint64_t count, uint64_t edge) {
    return index + 1 == edge && count > 2 * edge + 1 ? count - edge : index + 1;
}

static void show_elements(const kjit_array *array) {
    uint64_t columns = array->rank ? array->shape[array->rank - 1] : 1;
    uint64_t rows = columns ? array_count(array) / columns : 0;
    uint64_t edge = rows == 1 ? EDGE_OF_LIST : EDGE_COLUMNS;
    int width = 0;
    for (int printing = 0; printing < 2; printing++) /* the first pass measures */
        for (uint64_t row = 0, next_row; row < rows; row = next_row) {
            for (uint64_t column = 0, next; column < columns; column = next) {
                char text[NUMBER_TEXT_MAX];
                size_t at = (row * columns + column) * type_size(array->type);
                int length = (int)number_print(array->type, (const char *)array->data + at, text);
                int quoted = *text == '"';
                length -= 2 * quoted;
                next = next_shown(column, columns, edge);
                if (printing)
                    printf("  %*.*s%s", width, length, text + quoted,
                           next > column + 1 ? "  ..." : "");
                else if (rows > 1 && length > width)
                    width = length;
            }
            next_row = next_shown(row, rows, EDGE_ROWS);
            if (printing)
                fputs(next_row > row + 1 ? "\n  ...\n" : "\n", stdout);
        }
}

static void show_array(const char *name, const kjit_array *array, const char *path) {
    if (name) {
        show_text(stdout, name);
        fputs(": ", stdout);
    }
    fputs(type_name(array->type), stdout);
    for (uint32_t axis = 0; axis < array->rank; axis++)
        printf("[%llu]", (unsigned long long)array->shape[axis]);
    if (path) {
        fputs(", saved as ", stdout);
        show_lines(stdout, "", path);
        return;
    }
    if (array->rank)
        putchar('\n');
    show_elements(array);
}

static void add_raw(cJSON *object, const char *key, struct bytes *text) {
    cJSON_AddRawToObject(object, key, text->data);
    bytes_free(text);
}

void array_add_form(cJSON *object, const kjit_array *array) {
    struct bytes text = {0};
    json_put_elements(&text, KJIT_U64, array->shape, array->rank);
    cJSON_AddStringToObject(object, "type", type_name(array->type));
    add_raw(object, "shape", &text);
}

cJSON *array_present(struct cli *cli, const char *name, const kjit_array *array, const char *path,
                     bool base64) {
    cJSON *object = cJSON_CreateObject();
    if (cli->readable) {
        show_array(name, array, path);
        return object;
    }
    struct bytes text = {0};
    array_add_form(object, array);
    if (path) {
        json_put_string(&text, path);
    } else if (base64) {
        bytes_put(&text, "\"");
        base64_put(&text, array->data, array_count(array) * type_size(array->type));
        bytes_put(&text, "\"");
    } else {
        json_put_elements(&text, array->type, array->data, array_count(array));
    }
    add_raw(object, path ? "file" : base64 ? "base64" : "data", &text);
    return object;
}

/* Words */

static cJSON *scalar_of(const char *word) {
    struct number exact;
    if (number_from_string(word, &exact)) {
        double value = number_as_double(exact);
        return fabs(value) < 0x1p53 ? cJSON_CreateNumber(copysign(value, *word == '-' ? -1 : 1))
                                    : cJSON_CreateString(word);
    }
    char *end;
    double value = strtod(word, &end);
    if (end != word && !*end && isfinite(value))
        return cJSON_CreateNumber(value);
    if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0)
        return cJSON_CreateBool(*word == 't');
    return cJSON_CreateString(word);
}

static cJSON *list_of(struct cli *cli, const char *word) {
    cJSON *list = cJSON_CreateArray();
    for (char *rest = arena_strdup(&cli->arena, word); rest && *rest;) {
        char *item = strsep(&rest, ",");
        cJSON_AddItemToArray(list, scalar_of(item + strspn(item, " ")));
    }
    return list;
}

static cJSON *object_of(const char *key, cJSON *value) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToObject(object, key, value);
    return object;
}

cJSON *word_parse(struct cli *cli, const char *word) {
    const char *rest;
    if (*word && strchr("[{\"", *word)) {
        cJSON *tree = json_parse(word, strlen(word), JSON_PLAIN, &cli->error);
        if (!tree)
            fail(&cli->error, KJIT_INVALID, NULL, "%.60s: %s", word, cli->error.message);
        return tree;
    }
    if ((rest = text_after(word, "@")))
        return object_of("npy",
                         cJSON_CreateString(arena_adopt(&cli->arena, path_beside(NULL, rest))));
    if ((rest = text_after(word, "buffer:")))
        return object_of("buffer", cJSON_CreateString(rest));
    if ((rest = text_after(word, "zeros:")))
        return object_of("shape", list_of(cli, rest));
    return strchr(word, ',') ? list_of(cli, word) : scalar_of(word);
}

const char *word_name(struct cli *cli, const char *word, const char **value) {
    size_t length = strcspn(word, "=/@[{\",");
    *value = word;
    if (!length || word[length] != '=')
        return NULL;
    *value = word + length + 1;
    return arena_printf(&cli->arena, "%.*s", (int)length, word);
}
