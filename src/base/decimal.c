#include "base/decimal.h"

#include "base/memory.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned __int128 wide;

#define LAST_POWER 330

/* 10^n is a little above `bits` × 2^`exponent`, by less than 2 in the last of 64 full bits. */
static struct power {
    uint64_t bits;
    int exponent;
} powers[2 * LAST_POWER + 1];

static void fill_powers(void) {
    for (int step = -1; step <= 1; step += 2) {
        wide bits = (wide)1 << 123; /* with room to multiply by 10 */
        for (int n = 0, exponent = -123; abs(n) <= LAST_POWER; n += step) {
            for (; bits >> 124; exponent++)
                bits >>= 1;
            for (; !(bits >> 123); exponent--)
                bits <<= 1;
            powers[LAST_POWER + n] = (struct power){(uint64_t)(bits >> 60), exponent + 60};
            bits = step > 0 ? bits * 10 : bits / 10;
        }
    }
}

static struct power power_of_ten(int n) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_powers);
    return powers[LAST_POWER + n];
}

/* Scanning */

/* The bits of digits × 10^exponent, or false if 64 bits of the product cannot settle them. */
static bool compose(uint64_t digits, ptrdiff_t exponent, uint64_t *bits) {
    *bits = 0;
    if (!digits || exponent < -LAST_POWER || exponent > LAST_POWER)
        return !digits;
    struct power power = power_of_ten((int)exponent);
    int zeros = __builtin_clzll(digits);
    uint64_t product = (uint64_t)((wide)(digits << zeros) * power.bits >> 64);
    int short_by = !(product >> 63), biased = power.exponent + 64 - zeros - short_by + 63 + 1023;
    product <<= short_by;
    /* The true product is at most 6 higher, so only one just under a tie is in doubt. */
    if (0x400 - (product & 0x7ff) <= 8 || biased < 1 || biased > 2045)
        return false;
    *bits = ((uint64_t)(biased - 1) << 52) + (product >> 11) + (product >> 10 & 1);
    return true;
}

/* Appends a run of digits to *digits, eight at a time, and returns its end. */
static inline const char *scan_digits(const char *text, const char *end, uint64_t *digits) {
    static const uint32_t shifts[] = {1,      10,      100,      1000,     10000,
                                      100000, 1000000, 10000000, 100000000};
    const uint64_t ones = 0x0101010101010101;
    for (; end - text >= 8; text += 8) {
        uint64_t word;
        memcpy(&word, text, sizeof word);
        word ^= ones * '0';
        uint64_t others = (word | (word + ones * (0x80 - 10))) & ones * 0x80;
        int count = others ? __builtin_ctzll(others) / 8 : 8;
        word = word << (32 - 4 * count) << (32 - 4 * count);
        word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
        word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
        *digits = *digits * shifts[count] + (uint32_t)(word * 10000 + (word >> 32));
        if (others)
            return text + count;
    }
    for (; *text >= '0' && *text <= '9'; text++)
        *digits = *digits * 10 + (uint64_t)(*text - '0');
    return text;
}

const char *decimal_scan(const char *text, const char *end, double *value) {
    bool negative = *text == '-';
    uint64_t digits = 0, power = 0, bits;
    const char *start = text + negative, *next = start + 1;
    /* One digit before the point is so usual that it pays to look for it. */
    if (*start >= '0' && *start <= '9' && *next == '.')
        digits = (uint64_t)(*start - '0');
    else
        next = scan_digits(start, end, &digits);
    ptrdiff_t count = next - start, exponent = 0;
    if (count && *next == '.') {
        start = next + 1;
        next = scan_digits(start, end, &digits);
        exponent = start - next;
        count -= exponent;
    }
    if (count > 19)
        for (const char *at = text + negative; at < next && (*at == '0' || *at == '.'); at++)
            count -= *at == '0';
    bool exact = count <= 19;
    if (next != start && (*next | 0x20) == 'e') {
        bool down = next[1] == '-';
        start = next + 1 + (down || next[1] == '+');
        next = scan_digits(start, end, &power);
        exact &= next - start <= 4;
        exponent += !exact ? 0 : down ? -(ptrdiff_t)power : (ptrdiff_t)power;
    }
    if (next == start)
        return NULL;
    if (exact && compose(digits, exponent, &bits)) {
        bits |= (uint64_t)negative << 63;
        memcpy(value, &bits, sizeof bits);
    } else {
        locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* the caller's may have a comma */
        *value = strtod_l(text, NULL, plain);
        freelocale(plain);
    }
    return next;
}

/* Printing */

/* Finds *digits × 10^result, with few digits, between the midpoints to the value's neighbours. */
static int shorten(double value, bool single, uint64_t *digits) {
    union {
        uint64_t bits;
        float f32;
        double f64;
    } raw = {0};
    if (single)
        raw.f32 = (float)value;
    else
        raw.f64 = value;
    int width = single ? 23 : 52, biased = (int)(raw.bits >> width);
    uint64_t fraction = raw.bits & (((uint64_t)1 << width) - 1);
    int step_exponent = biased + !biased - (single ? 150 : 1075);

    /* 315653 / 2^20 is log10(2). This scales the step between neighbours to from 10 to 100. */
    int exponent = (step_exponent * 315653 >> 20) - 1;
    struct power step = power_of_ten(-exponent);
    int point = -step.exponent - step_exponent;
    wide middle = (wide)(fraction | (uint64_t)(biased != 0) << width) * step.bits;
    /* A reader may round a float's digits twice, so they keep further from the midpoints. */
    wide slack = middle >> (single ? 50 : 61);
    uint64_t low = (uint64_t)((middle - (step.bits >> (fraction ? 1 : 2)) + slack) >> point) + 1;
    uint64_t high = (uint64_t)((middle + (step.bits >> 1) - slack) >> point);
    uint64_t nearest = (uint64_t)(middle >> point);
    if ((low + 9) / 10 > high / 10) {
        *digits = nearest;
        return exponent;
    }
    bool round = high / 100 * 100 >= low;
    *digits = round ? high / 100 : min_u64(max_u64((nearest + 5) / 10, (low + 9) / 10), high / 10);
    for (exponent += 1 + round; *digits % 10 == 0; exponent++)
        *digits /= 10;
    return exponent;
}

static size_t lay_out(uint64_t digits, int exponent, char *text) {
    char figures[2 * U64_DIGITS] = {0};
    int count = (int)format_u64(digits, figures), point = count + exponent;
    if (point <= 0 && point > -4) {
        memcpy(text, "0.00000", 8);
        memcpy(text + 2 - point, figures, U64_DIGITS);
        return (size_t)(2 - point) + (size_t)count;
    }
    int whole = point > 0 && point < count ? point : 1;
    memcpy(text, figures, U64_DIGITS);
    text[whole] = '.';
    memcpy(text + whole + 1, figures + whole, U64_DIGITS);
    char *next = text + count + (count > whole);
    if (whole != point) {
        next = mempcpy(next, "e-", point < 1 ? 2 : 1);
        next += format_u64((uint64_t)abs(point - 1), next);
    }
    return (size_t)(next - text);
}

size_t decimal_print(double value, bool single, char text[DECIMAL_ROOM]) {
    size_t sign = signbit(value) != 0;
    text[0] = '-';
    value = fabs(value);
    if (value == 0 && sign) /* many readers take "-0" for the integer 0 */
        return (size_t)((char *)mempcpy(text, "-0.0", 4) - text);
    if (value < 0x1p53 && value == (double)(int64_t)value)
        return sign + format_u64((uint64_t)value, text + sign);
    uint64_t digits;
    int exponent = shorten(value, single, &digits);
    return sign + lay_out(digits, exponent, text + sign);
}
