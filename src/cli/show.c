#include "cli/show.h"

#include "base/utf8.h"

#include <math.h>
#include <string.h>

#define MAX_COLUMNS 24
#define KEY_LENGTH 64

const cJSON *node_at(const cJSON *object, const char *path) {
    size_t length = strcspn(path, ".");
    const cJSON *member;
    cJSON_ArrayForEach (member, object) {
        if (member->string && strncmp(member->string, path, length) == 0 && !member->string[length])
            return path[length] ? node_at(member, path + length + 1) : member;
    }
    return NULL;
}

const char *text_at(const cJSON *object, const char *path) {
    const char *text = cJSON_GetStringValue(node_at(object, path));
    return text ? text : "";
}

double number_at(const cJSON *object, const char *path) {
    const cJSON *node = node_at(object, path);
    return cJSON_IsNumber(node) ? node->valuedouble : cJSON_IsTrue(node);
}

/* Text */

static void put_safely(struct bytes *out, const char *text, size_t size) {
    for (size_t at = 0, length; at < size; at += length ? length : 1) {
        unsigned char byte = (unsigned char)text[at];
        length = utf8_length(text + at, size - at);
        if (!length || (byte < 0x20 && byte != '\t') || byte == 0x7f ||
            (byte == 0xc2 && (unsigned char)text[at + 1] < 0xa0))
            bytes_put(out, "\xef\xbf\xbd");
        else
            bytes_append(out, text + at, length);
    }
}

static void write_and_free(FILE *file, struct bytes *text) {
    if (text->size)
        fputs(text->data, file);
    bytes_free(text);
}

void show_text(FILE *file, const char *text) {
    struct bytes safe = {0};
    put_safely(&safe, text, strlen(text));
    write_and_free(file, &safe);
}

void show_lines(FILE *file, const char *indent, const char *text) {
    struct bytes safe = {0};
    for (size_t length; *text; text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        bytes_put(&safe, indent);
        put_safely(&safe, text, length - (length && text[length - 1] == '\r'));
        bytes_put(&safe, "\n");
    }
    write_and_free(file, &safe);
}

void show_bar(FILE *file, double fraction, int width) {
    for (int i = 0; i < width; i++)
        fputc(i < lround(fraction * width) ? '#' : '.', file);
}

void show_messages(const cJSON *result) {
    fflush(stdout);
    const cJSON *warning;
    cJSON_ArrayForEach (warning, json_get(result, "warnings")) {
        show_lines(stderr, "warning: ",
                   cJSON_IsString(warning) ? warning->valuestring : text_at(warning, "message"));
    }
    show_lines(stdout, "", text_at(result, "stdout"));
}

/* Values */

static void put_number(struct bytes *out, const char *key, double number) {
    bool counts_bytes = key && strstr(key, "bytes");
    if (counts_bytes && number >= GIB)
        bytes_printf(out, "%.1f GiB", number / GIB);
    else if (counts_bytes && number >= MIB)
        bytes_printf(out, "%.1f MiB", number / MIB);
    else
        bytes_printf(out, number == floor(number) || fabs(number) >= 1000 ? "%.0f" : "%.4g",
                     number);
}

static void put_value(struct bytes *out, const cJSON *node, bool nested) {
    if (cJSON_IsString(node)) {
        const char *text = node->valuestring;
        bool key = strlen(text) == KEY_LENGTH && strspn(text, "0123456789abcdef") == KEY_LENGTH;
        put_safely(out, text, key && nested ? SHORT_KEY_LENGTH : strlen(text));
    } else if (cJSON_IsNumber(node)) {
        put_number(out, node->string, node->valuedouble);
    } else if (cJSON_IsBool(node)) {
        bytes_put(out, cJSON_IsTrue(node) ? "yes" : "no");
    } else if (!node || !node->child) {
        bytes_put(out, "-");
    } else {
        for (const cJSON *child = node->child; child; child = child->next) {
            if (child->string) {
                put_safely(out, child->string, strlen(child->string));
                bytes_put(out, "=");
            }
            bool bracketed = child->child;
            bytes_put(out, bracketed ? "(" : "");
            put_value(out, child, true);
            bytes_put(out, bracketed ? ")" : "");
            bytes_put(out, child->next ? ", " : "");
        }
    }
}

void show_value(FILE *file, const cJSON *node) {
    struct bytes text = {0};
    put_value(&text, node, false);
    write_and_free(file, &text);
}

/* Tables */

static int display_width(const char *text) {
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

struct column {
    const char *key;
    int width;
    bool numeric;
};

static size_t measure_columns(const cJSON *rows, const char *const *wanted,
                              struct column *columns) {
    size_t count = 0;
    for (; wanted && wanted[count]; count++)
        columns[count].key = wanted[count];
    const cJSON *row, *member;
    cJSON_ArrayForEach (row, rows) {
        cJSON_ArrayForEach (member, row) {
            size_t at = 0;
            while (at < count && strcmp(columns[at].key, member->string) != 0)
                at++;
            if (at == count && (wanted || count == MAX_COLUMNS))
                continue;
            struct bytes text = {0};
            bytes_put(&text, "");
            put_value(&text, member, true);
            columns[at].key = member->string;
            columns[at].width = (int)max_u64(columns[at].width, display_width(text.data));
            columns[at].numeric |= cJSON_IsNumber(member);
            count += at == count;
            bytes_free(&text);
        }
    }
    for (size_t at = 0; at < count; at++)
        columns[at].width = (int)max_u64(columns[at].width, strlen(columns[at].key));
    return count;
}

/* A NULL row is the heading. */
static void show_row(const cJSON *row, const struct column *columns, size_t count, int indent) {
    printf("%*s", indent, "");
    for (const struct column *column = columns; column < columns + count; column++) {
        struct bytes text = {0};
        put_safely(&text, column->key, row ? 0 : strlen(column->key));
        if (row)
            put_value(&text, json_get(row, column->key), true);
        const char *cell = text.size ? text.data : "";
        int padding = column->width - display_width(cell);
        bool last = column == columns + count - 1;
        printf("%*s%s%*s%s", column->numeric ? padding : 0, "", cell,
               column->numeric || last ? 0 : padding, "", last ? "\n" : "  ");
        bytes_free(&text);
    }
}

void show_table(const cJSON *rows, const char *const *wanted, int indent) {
    if (!rows || !rows->child)
        return;
    struct column columns[MAX_COLUMNS] = {0};
    size_t count = measure_columns(rows, wanted, columns);
    show_row(NULL, columns, count, indent);
    for (const cJSON *row = rows->child; row; row = row->next)
        show_row(row, columns, count, indent);
}

static bool is_table(const cJSON *node) {
    for (const cJSON *row = cJSON_IsArray(node) ? node->child : NULL; row && cJSON_IsObject(row);
         row = row->next)
        if (!row->next)
            return true;
    return false;
}

static void show_members(const cJSON *object, int indent) {
    size_t width = 0;
    const cJSON *member;
    cJSON_ArrayForEach (member, object) {
        width = max_u64(width, strlen(member->string));
    }
    cJSON_ArrayForEach (member, object) {
        printf("%*s", indent, "");
        show_text(stdout, member->string);
        if (is_table(member)) {
            putchar('\n');
            show_table(member, NULL, indent + 2);
        } else if (cJSON_IsObject(member) && member->child) {
            putchar('\n');
            show_members(member, indent + 2);
        } else {
            printf("%*s", (int)(width - strlen(member->string)) + 2, "");
            show_value(stdout, member);
            putchar('\n');
        }
    }
}

void show_object(cJSON *object) {
    show_members(object, 0);
}
