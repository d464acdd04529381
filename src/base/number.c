#include "base/number.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are little-endian");

/* f16 and bf16 differ only in how they divide their 15 bits. */
static int fraction_bits(kjit_type type) {
    return type == KJIT_F16 ? 10 : 7;
}

static int lowest_exponent(kjit_type type) {
    return type == KJIT_F16 ? -14 : -126;
}

static unsigned half_infinity(kjit_type type) {
    return 0x7fffU >> fraction_bits(type) << fraction_bits(type);
}

static uint16_t half_from_double(kjit_type type, double value) {
    int fraction = fraction_bits(type), lowest = lowest_exponent(type);
    unsigned bits = half_infinity(type) | (isnan(value) ? 1U << (fraction - 1) : 0);
    if (isfinite(value)) {
        int exponent = value == 0 || ilogb(value) < lowest ? lowest : ilogb(value);
        /* A carry out of the fraction lands in the exponent, as it should. */
        unsigned rounded = (unsigned)nearbyint(ldexp(fabs(value), fraction - exponent));
        bits = (unsigned)min_u64(((unsigned)(exponent - lowest) << fraction) + rounded, bits);
    }
    return (uint16_t)(bits | (signbit(value) ? 0x8000 : 0));
}

static double half_to_double(kjit_type type, unsigned bits) {
    int fraction = fraction_bits(type);
    unsigned magnitude = bits & 0x7fff, biased = magnitude >> fraction;
    unsigned above_lowest = biased ? biased - 1 : 0;
    double value = ldexp(magnitude - (above_lowest << fraction),
                         lowest_exponent(type) + (int)above_lowest - fraction);
    if (magnitude >= half_infinity(type))
        value = magnitude == half_infinity(type) ? INFINITY : NAN;
    return bits & 0x8000 ? -value : value;
}

double number_as_double(struct number number) {
    return number.kind == NUMBER_REAL     ? number.real
           : number.kind == NUMBER_SIGNED ? (double)number.i64
                                          : (double)number.u64;
}

static bool store_float(double value, kjit_type type, void *element, struct error *error) {
    bool infinite = false;
    if (type == KJIT_F64) {
        memcpy(element, &value, sizeof value);
    } else if (type == KJIT_F32) {
        float narrow = (float)value;
        infinite = isinf(narrow);
        memcpy(element, &narrow, sizeof narrow);
    } else {
        uint16_t bits = half_from_double(type, value);
        infinite = (bits & 0x7fff) == half_infinity(type);
        memcpy(element, &bits, sizeof bits);
    }
    if (infinite && isfinite(value))
        return fail(error, KJIT_INVALID, NULL,
                    "%.10g is too large for %s, and would become infinite", value, type_name(type));
    return true;
}

static bool store_integer(struct number number, kjit_type type, void *element,
                          struct error *error) {
    if (number.kind == NUMBER_REAL) {
        double real = number.real;
        if (isfinite(real) && fabs(real) >= EXACT_INTEGER_LIMIT)
            return fail(error, KJIT_INVALID, NULL,
                        "%.17g is 2^53 or more in size, so it may have been rounded; send it as a "
                        "decimal string",
                        real);
        if (!isfinite(real) || real != (double)(int64_t)real)
            return fail(error, KJIT_INVALID, NULL, "%.15g is not a whole number, which %s needs",
                        real, type_name(type));
        number = (struct number){NUMBER_SIGNED, .i64 = (int64_t)real};
    }
    size_t size = type_size(type);
    bool is_unsigned = type_is_unsigned(type);
    bool negative = number.kind == NUMBER_SIGNED && number.i64 < 0;
    uint64_t highest = UINT64_MAX >> (64 - 8 * size + !is_unsigned);
    int64_t lowest = is_unsigned ? 0 : -(int64_t)highest - 1;
    if (negative ? number.i64 < lowest : number.u64 > highest)
        return fail(error, KJIT_INVALID, NULL,
                    "%s%" PRIu64 " is outside the range of %s, %" PRId64 " to %" PRIu64,
                    negative ? "-" : "", negative ? -number.u64 : number.u64, type_name(type),
                    lowest, highest);
    element_copy(element, &number.u64, size);
    return true;
}

bool number_store(struct number number, kjit_type type, void *element, struct error *error) {
    return type_is_float(type) ? store_float(number_as_double(number), type, element, error)
                               : store_integer(number, type, element, error);
}

__attribute__((flatten)) size_t numbers_store(const double *numbers, size_t count, kjit_type type,
                                              void *elements, struct error *error) {
    size_t size = type_size(type), stored = 0;
    for (char *next = elements;
         stored < count &&
         number_store((struct number){NUMBER_REAL, .real = numbers[stored]}, type, next, error);
         next += size)
        stored++;
    return stored;
}

struct number number_load(kjit_type type, const void *element) {
    union {
        uint64_t bits;
        float f32;
        double f64;
    } raw = {0};
    element_copy(&raw, element, type_size(type));
    if (type_is_float(type))
        return (struct number){NUMBER_REAL, .real = type == KJIT_F64 ? raw.f64
                                                    : type == KJIT_F32
                                                        ? raw.f32
                                                        : half_to_double(type, (unsigned)raw.bits)};
    if (type_is_unsigned(type))
        return (struct number){NUMBER_UNSIGNED, .u64 = raw.bits};
    uint64_t sign = (uint64_t)1 << (8 * type_size(type) - 1);
    return (struct number){NUMBER_SIGNED, .u64 = (raw.bits ^ sign) - sign};
}

bool number_from_string(const char *text, struct number *number) {
    bool negative = text[0] == '-';
    const char *rest = text + negative;
    if (strcmp(rest, "inf") == 0 || strcmp(text, "nan") == 0) {
        *number = (struct number){NUMBER_REAL, .real = strtod(text, NULL)};
        return true;
    }
    if (!*rest || rest[strspn(rest, "0123456789")])
        return false;
    errno = 0;
    *number = negative ? (struct number){NUMBER_SIGNED, .i64 = strtoll(text, NULL, 10)}
                       : (struct number){NUMBER_UNSIGNED, .u64 = strtoull(text, NULL, 10)};
    return errno == 0;
}

size_t number_print(kjit_type type, const void *element, char text[NUMBER_TEXT_MAX]) {
    struct number number = number_load(type, element);
    if (number.kind == NUMBER_REAL) {
        if (isfinite(number.real))
            return decimal_print(number.real, type != KJIT_F64, text);
        const char *word = isnan(number.real) ? "\"nan\""
                           : number.real > 0  ? "\"inf\""
                                              : "\"-inf\"";
        return (size_t)(stpcpy(text, word) - text);
    }
    bool negative = number.kind == NUMBER_SIGNED && number.i64 < 0;
    uint64_t magnitude = negative ? -number.u64 : number.u64;
    bool quoted = magnitude >= (uint64_t)EXACT_INTEGER_LIMIT;
    char *next = text;
    if (quoted)
        *next++ = '"';
    *next = '-';
    next += negative;
    next += format_u64(magnitude, next);
    if (quoted)
        *next++ = '"';
    return (size_t)(next - text);
}
