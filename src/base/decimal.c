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

/* The positive value to `count` or one more digits, as *digits × 10^result. */
static int approximate(double value, int count, uint64_t *digits) {
    int exponent = (int)floor(log10(value)) - (count - 1);
    if (abs(exponent) <= LAST_POWER) {
        *digits = (uint64_t)(scaled(value, -exponent) + 0.5L);
        return exponent;
    }
    char text[48];
    snprintf(text, sizeof text, "%.*e", count - 1, value);
    const char *next = text;
    for (*digits = 0; *next != 'e'; next++)
        if (is_digit(*next))
            *digits = *digits * 10 + (uint64_t)(*next - '0');
    return (int)strtol(next + 1, NULL, 10) - (count - 1);
}

static size_t lay_out(uint64_t digits, int exponent, char *text) {
    for (; digits % 10 == 0; digits /= 10)
        exponent++;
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
    for (int count = single ? FLT_DIG : DBL_DIG;; count++) {
        uint64_t digits;
        int exponent = approximate(value, count, &digits);
        double read_back = compose(digits, exponent);
        if (single ? (float)read_back == (float)value : read_back == value)
            return sign + lay_out(digits, exponent, text + sign);
    }
}
