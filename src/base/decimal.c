#include "base/decimal.h"

#include "base/memory.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64, "19 digits and the powers below must be exact");

#define LAST_POWER 27
static const long double powers[LAST_POWER + 1] = {1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,
                                                   1e7L,  1e8L,  1e9L,  1e10L, 1e11L, 1e12L, 1e13L,
                                                   1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L, 1e20L,
                                                   1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L};

static long double scaled(long double value, int exponent) {
    return exponent < 0 ? value / powers[-exponent] : value * powers[exponent];
}

/* digits × 10^exponent, correctly rounded. */
static double compose(uint64_t digits, int exponent) {
    if (digits < (uint64_t)1 << 53 && abs(exponent) <= 22) {
        double power = (double)powers[abs(exponent)];
        return exponent < 0 ? (double)digits / power : (double)digits * power;
    }
    if (abs(exponent) <= LAST_POWER) {
        /* Rounding twice is harmless unless the wide result lies next to a tie. */
        long double wide = scaled((long double)digits, exponent), slack = wide * 0x1p-62L;
        if ((double)(wide - slack) == (double)(wide + slack))
            return (double)wide;
    }
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", digits, exponent);
    return strtod(text, NULL);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* Appends a run of digits to *digits, and counts those after the leading zeros. */
static const char *scan_digits(const char *text, uint64_t *digits, size_t *significant) {
    const char *next = text;
    for (; is_digit(*next); next++) {
        *digits = *digits * 10 + (uint64_t)(*next - '0');
        *significant += *digits || *significant;
    }
    return next == text ? NULL : next;
}

const char *decimal_scan(const char *text, double *value) {
    uint64_t digits = 0, power = 0;
    size_t significant = 0, power_digits = 0;
    ptrdiff_t exponent = 0;
    const char *next = scan_digits(text + (*text == '-'), &digits, &significant);
    if (next && *next == '.') {
        const char *fraction = next + 1;
        next = scan_digits(fraction, &digits, &significant);
        exponent = next ? fraction - next : 0;
    }
    if (next && (*next == 'e' || *next == 'E')) {
        bool negative = next[1] == '-';
        next = scan_digits(next + 1 + (negative || next[1] == '+'), &power, &power_digits);
        if (power_digits <= 4)
            exponent += negative ? -(ptrdiff_t)power : (ptrdiff_t)power;
    }
    if (!next)
        return NULL;
    if (significant > 19 || power_digits > 4 || exponent < -9999)
        *value = strtod(text, NULL);
    else
        *value = copysign(compose(digits, (int)exponent), *text == '-' ? -1 : 1);
    return next;
}

/* The positive value's neighbour in its own type, one step up or down. */
static double neighbour(double value, bool single, int step) {
    union {
        float value;
        int32_t bits;
    } narrow = {(float)value};
    union {
        double value;
        int64_t bits;
    } wide = {value};
    narrow.bits += step;
    wide.bits += step;
    return single ? narrow.value : wide.value;
}

/* Finds *digits × 10^result, with few digits, between the midpoints to the value's neighbours. */
static int shorten(double value, bool single, uint64_t *digits) {
    int binary;
    frexp(value, &binary);
    /* 1233 / 4096 is just under log10(2). This scales the value to 10 or 18 digits, or one fewer.
     */
    int exponent = (binary * 1233 + 4096 * 400) / 4096 - 400 - (single ? 9 : 17);
    long double scale = abs(exponent) <= LAST_POWER ? scaled(1, -exponent) : powl(10, -exponent);
    long double below = value - neighbour(value, single, -1),
                above = neighbour(value, single, 1) - value;
    long double middle = value * scale, slack = middle * (single ? 0x1p-50L : 0x1p-61L);
    uint64_t low = (uint64_t)(int64_t)(middle - below * scale / 2 + slack) + 1;
    uint64_t high =
        (uint64_t)(int64_t)(middle + (isinf(above) ? below : above) * scale / 2 - slack);
    uint64_t nearest = (uint64_t)(int64_t)middle, rounding = 0;
    for (; (low + 9) / 10 <= high / 10; exponent++) {
        low = (low + 9) / 10;
        high /= 10;
        rounding = nearest % 10 >= 5;
        nearest /= 10;
    }
    *digits = min_u64(max_u64(nearest + rounding, low), high);
    return exponent;
}

static size_t lay_out(uint64_t digits, int exponent, char *text) {
    char figures[20], *next = text;
    int count = (int)format_u64(digits, figures), point = count + exponent;
    if (point <= 0 && point > -4) {
        next = mempcpy(next, "0.000", (size_t)(2 - point));
        return (size_t)((char *)mempcpy(next, figures, (size_t)count) - text);
    }
    int whole = point > 0 && point < count ? point : 1;
    next = mempcpy(next, figures, (size_t)whole);
    if (count > whole) {
        *next++ = '.';
        next = mempcpy(next, figures + whole, (size_t)(count - whole));
    }
    if (whole != point) {
        next = mempcpy(next, "e-", point < 1 ? 2 : 1);
        next = mempcpy(next, figures, format_u64((uint64_t)abs(point - 1), figures));
    }
    return (size_t)(next - text);
}

size_t decimal_print(double value, bool single, char *text) {
    size_t sign = signbit(value) != 0;
    text[0] = '-';
    value = fabs(value);
    if (sign && value == 0) /* many readers take "-0" for the integer 0 */
        return (size_t)((char *)mempcpy(text, "-0.0", 4) - text);
    if (value < 0x1p53 && value == (double)(int64_t)value)
        return sign + format_u64((uint64_t)value, text + sign);
    uint64_t digits;
    int exponent = shorten(value, single, &digits);
    return sign + lay_out(digits, exponent, text + sign);
}
