#include "base/log.h"

#include "base/system.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static _Atomic enum log_level threshold = LOG_LEVEL_INFO;

bool log_level_parse(const char *name, enum log_level *level) {
    for (size_t i = 0; i < COUNT_OF(level_names); i++) {
        if (strcmp(name, level_names[i]) == 0) {
            *level = (enum log_level)i;
            return true;
        }
    }
    return false;
}

void log_set_level(enum log_level level) {
    threshold = level;
}

void log_line(enum log_level level, const char *format, ...) {
    if (level > threshold)
        return;
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    struct bytes line = {0};
    bytes_printf(&line, "kjitd: %s: ", level_names[level]);
    for (const char *c = text; *c; c++) {
        if ((unsigned char)*c < 0x20 || *c == 0x7f)
            bytes_printf(&line, "\\x%02x", (unsigned)*c);
        else
            bytes_append(&line, c, 1);
    }
    bytes_put(&line, "\n");
    fd_write_all(STDERR_FILENO, line.data, line.size);
    bytes_free(&line);
}
