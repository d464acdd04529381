/* Numbers, JSON and base64, against the C library as the reference. */
#include "base/base64.h"
#include "base/decimal.h"
#include "base/json_write.h"
#include "base/value.h"

#include <ctype.h>
#include <math.h>
#include <openssl/evp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return *state ^ *state >> 32;
}

static void assert_reads_back(kjit_type type, uint64_t bits) {
    if (isnan(number_as_double(number_load(type, &bits))))
        return;
    char text[NUMBER_TEXT_MAX + 1] = {0};
    text[number_print(type, &bits, text)] = '\0';
    struct error error = {0};
    struct value value;
    cJSON *node = json_parse(text, strlen(text), JSON_PLAIN, &error);
    uint64_t read = 0;
    assert_true(node && value_parse(node, NULL, NULL, &value, &error));
    assert_true(number_store(value.number, type, &read, &error));
    assert_memory_equal(&read, &bits, type_size(type));
    cJSON_Delete(node);
}

static void every_type_prints_what_reads_back(void **unused) {
    (void)unused;
    uint64_t state = 1;
    for (kjit_type type = KJIT_I8; type <= KJIT_F64; type++)
        for (uint64_t i = 0; i < 65536; i++)
            assert_reads_back(type, type_size(type) <= 2 ? i : next_random(&state));
    for (int i = 0; i < 200000; i++) {
        double everyday = ldexp((double)(next_random(&state) >> 11), -53 + i % 120 - 60);
        uint64_t bits;
        memcpy(&bits, &everyday, sizeof bits);
        assert_reads_back(KJIT_F64, bits);
    }
}

static void decimals_are_short(void **unused) {
    (void)unused;
    static const char *const texts[] = {"0.1",
                                        "0.30000000000000004",
                                        "-0.0",
                                        "40",
                                        "1e22",
                                        "1e-7",
                                        "0.00025",
                                        "1234.5",
                                        "5e-324",
                                        "0.3333333333333333",
                                        "1.7976931348623157e308"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        char text[NUMBER_TEXT_MAX] = {0};
        text[decimal_print(strtod(texts[i], NULL), false, text)] = '\0';
        assert_string_equal(text, texts[i]);
    }
}

static void scanning_agrees_with_strtod(void **unused) {
    (void)unused;
    uint64_t state = 2;
    for (int i = 0; i < 300000; i++) {
        char text[80];
        unsigned long long whole = next_random(&state) >> next_random(&state) % 64;
        unsigned long long fraction = next_random(&state) >> next_random(&state) % 64;
        snprintf(text, sizeof text, "%s%llu.%llue%d", i % 2 ? "-" : "", whole % 100000, fraction,
                 i % 81 - 40);
        double scanned, expected = strtod(text, NULL);
        assert_ptr_equal(decimal_scan(text, text + strlen(text), &scanned), text + strlen(text));
        assert_memory_equal(&scanned, &expected, sizeof scanned);
    }
}

static void halves_round_to_even(void **unused) {
    (void)unused;
    static const struct {
        double value;
        kjit_type type;
        uint16_t bits;
    } cases[] = {{2049, KJIT_F16, 0x6800}, {2051, KJIT_F16, 0x6802}, {65519, KJIT_F16, 0x7bff},
                 {0x1p-25, KJIT_F16, 0},   {0x3p-25, KJIT_F16, 2},   {257, KJIT_BF16, 0x4380}};
    struct error error = {0};
    uint16_t bits;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(number_store((struct number){NUMBER_REAL, .real = cases[i].value},
                                 cases[i].type, &bits, &error));
        assert_int_equal(bits, cases[i].bits);
    }
    assert_false(
        number_store((struct number){NUMBER_REAL, .real = 65520}, KJIT_F16, &bits, &error));
}

static void packed_lists_keep_their_place(void **unused) {
    (void)unused;
    struct bytes text = {0};
    bytes_put(&text, "{\"short\":[[1],\"[\"],\"long\":[");
    for (int i = 0; i < 1000; i++)
        bytes_printf(&text, "%d.5, ", i);
    bytes_put(&text, "-1],\n\"after\":[2]}");
    struct error error = {0};
    cJSON *root = json_parse(text.data, text.size, JSON_PACK_NUMBERS, &error);
    struct shape shape = {0};
    const double *numbers = json_packed(json_get(root, "long"), &shape);
    assert_int_equal(shape_count(&shape), 1001);
    assert_true(numbers && numbers[999] == 999.5 && cJSON_IsArray(json_get(root, "after")));
    cJSON_Delete(root);

    text.data[text.size - 3] = '?';
    assert_null(json_parse(text.data, text.size, JSON_PACK_NUMBERS, &error));
    assert_non_null(strstr(error.message, "line 2, column 10"));
    bytes_free(&text);
}

static void scanning_is_exact_at_ties_and_extremes(void **unused) {
    (void)unused;
    static const char *const texts[] = {"9007199254740993",
                                        "9007199254740993.0001",
                                        "9007199254740995",
                                        "1e23",
                                        "2.2250738585072011e-308",
                                        "4.9e-324",
                                        "2e-324",
                                        "1.7976931348623158e308",
                                        "1.8e308",
                                        "0.000000000000000000000000123",
                                        "-0",
                                        "0e99999",
                                        "1e-00007",
                                        "18446744073709551616",
                                        "1E+2"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        const char *end = strchr(texts[i], '\0');
        double scanned, expected = strtod(texts[i], NULL);
        assert_ptr_equal(decimal_scan(texts[i], end, &scanned), end);
        assert_memory_equal(&scanned, &expected, sizeof scanned);
    }
    static const char *const broken[] = {
        "", "-", "1.", ".5", "1e", "1e+", "-e5", "1.e5", "12345678.,1234567"};
    for (size_t i = 0; i < COUNT_OF(broken); i++)
        assert_null(decimal_scan(broken[i], strchr(broken[i], '\0'), &(double){0}));
}

static void integers_print_as_printf_does(void **unused) {
    (void)unused;
    for (uint64_t power = 1, i = 0; i < 20; i++, power *= 10)
        for (uint64_t value = power - 2, count = 0; count < 4; count++, value++) {
            char text[U64_DIGITS + 1] = {0}, expected[U64_DIGITS + 1];
            assert_int_equal(format_u64(value, text), sprintf(expected, "%lu", value));
            assert_string_equal(text, expected);
        }
}

/* Gives the elements of an array as f32, or else the error. */
static struct error store(const char *text, enum json_mode mode, struct shape *shape,
                          float *elements) {
    struct error error = {0};
    struct value value = {0};
    cJSON *root = json_parse(text, strlen(text), mode, &error);
    if (root && value_parse(root, NULL, NULL, &value, &error) &&
        array_settle(&value.array, KJIT_F32, &error))
        array_store(&value.array, elements, &error);
    *shape = value.array.shape;
    cJSON_Delete(root);
    return error;
}

static void nested_lists_read_the_same_packed_or_not(void **unused) {
    (void)unused;
    static const char *const oddities[] = {"7",     "\"nan\"", "\"-inf\"", "\"12\"", "true", "1e39",
                                           "1e999", "1,2",     "[1]",      "",       "\"x\""};
    for (size_t odd = 0; odd < COUNT_OF(oddities); odd++) {
        struct bytes text = {0};
        bytes_put(&text, "[");
        for (int row = 0; row < 300; row++)
            bytes_printf(&text, "%s[%d, %s ,-0.5]%s",
                         row % 100 ? ","
                         : row     ? ",\n["
                                   : " [",
                         row, row == 157 ? oddities[odd] : "2", row % 100 == 99 ? "]" : "");
        bytes_put(&text, "]");
        struct shape shapes[2];
        float elements[2][900] = {{0}};
        struct error plain = store(text.data, JSON_PLAIN, &shapes[0], elements[0]);
        struct error packed = store(text.data, JSON_PACK_NUMBERS, &shapes[1], elements[1]);
        assert_int_equal(plain.kind == KJIT_OK, odd < 5);
        assert_string_equal(packed.message, plain.message);
        assert_string_equal(packed.field, plain.field);
        assert_memory_equal(shapes[1].dims, shapes[0].dims, sizeof shapes->dims);
        assert_memory_equal(elements[1], elements[0], sizeof *elements);
        bytes_free(&text);
    }
}

/* Long enough for several rounds of threads, with a list after it that they will look into. */
static void long_lists_are_written_and_read_in_pieces(void **unused) {
    (void)unused;
    enum { COUNT = 600000 };
    static const uint64_t widths[] = {COUNT, 3, 1000, 30000, COUNT / 2};
    double *numbers = xcalloc(COUNT, sizeof *numbers);
    for (size_t i = 0; i < COUNT; i++)
        numbers[i] = (double)i / 8 - 1000;
    for (size_t w = 0; w < COUNT_OF(widths); w++) {
        struct bytes text = {0};
        bytes_put(&text, "{\"x\":");
        for (size_t at = 0; at < COUNT; at += widths[w]) {
            bytes_put(&text, !w ? "" : at ? " ,\n" : "[");
            json_put_elements(&text, KJIT_F64, numbers + at, widths[w]);
        }
        size_t late = text.size - 5000;
        bytes_put(&text, w ? "],\"y\":" : ",\"y\":");
        json_put_elements(&text, KJIT_F64, numbers, COUNT / 2);
        bytes_put(&text, "}");
        struct error error = {0};
        struct shape shape = {0};
        cJSON *root = json_parse(text.data, text.size, JSON_PACK_NUMBERS, &error);
        const double *read = json_packed(json_get(root, "x"), &shape);
        assert_true(read && shape_count(&shape) == COUNT && shape.dims[w != 0] == widths[w]);
        assert_memory_equal(read, numbers, COUNT * sizeof *numbers);
        assert_true(json_packed(json_get(root, "y"), &shape) && shape.dims[0] == COUNT / 2);
        cJSON_Delete(root);

        *strchr(text.data + late, '.') = w ? ',' : '?'; /* a ragged row, or no number */
        root = json_parse(text.data, text.size, JSON_PACK_NUMBERS, &error);
        assert_true(
            w ? root && !value_parse(json_get(root, "x"), NULL, NULL, &(struct value){0}, &error)
              : !root);
        cJSON_Delete(root);
        bytes_free(&text);
    }
    free(numbers);
}

static void long_strings_read_as_cjson_reads_them(void **unused) {
    (void)unused;
    static const char *const middles[] = {"", "\\n\\t\\r\\b\\f\\/\\\"\\\\", "\xc3\xa9",
                                          "\\u00e9\\n", "\\q"};
    for (size_t i = 0; i < COUNT_OF(middles); i++) {
        char *string = xasprintf("\"%150s%s%7s\\\\\"", "a", middles[i], "z");
        char *text = xasprintf("{\"a\":[\"\",%s,[]],%s:%s,\"b\":\"\"}", string, string, string);
        cJSON *expected = cJSON_Parse(text),
              *read = json_parse(text, strlen(text), JSON_PLAIN, &(struct error){0});
        assert_true(i == 4 ? !read : cJSON_Compare(read, expected, true));
        cJSON_Delete(expected);
        cJSON_Delete(read);
        free(text);
        free(string);
    }
}

static void base64_agrees_with_openssl(void **unused) {
    (void)unused;
    uint8_t data[600], decoded[sizeof data + 2], text[sizeof data / 3 * 4 + 1];
    uint64_t state = 3;
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (uint8_t)next_random(&state);
    for (int length = 0; length <= (int)sizeof data; length++) {
        struct bytes ours = {0};
        base64_put(&ours, data, (size_t)length);
        EVP_EncodeBlock(text, data, length);
        assert_string_equal(ours.data, text);
        bytes_free(&ours);
    }
    for (int c = 0; c < 256; c++) {
        text[21] = (uint8_t)c;
        bool allowed = isalnum(c) || c == '+' || c == '/' || c == '\n' || c == '\r';
        assert_int_equal(base64_decode((char *)text, sizeof text - 1, decoded, &(size_t){0}),
                         allowed);
    }
}

static void base64_round_trips(void **unused) {
    (void)unused;
    uint8_t data[64], decoded[66];
    size_t size;
    for (size_t length = 0; length < sizeof data; length++) {
        data[length] = (uint8_t)(length * 37 + 200);
        struct bytes text = {0};
        base64_put(&text, data, length);
        assert_true(base64_decode(text.data, text.size, decoded, &size));
        assert_int_equal(size, length);
        assert_memory_equal(decoded, data, length);
        bytes_free(&text);
    }
    assert_true(base64_decode("a2\r\nppdA", 8, decoded, &size));
    assert_memory_equal(decoded, "kjit", 4);
    assert_false(base64_decode("a2p*", 4, decoded, &size));
    assert_false(base64_decode("YQ==YQ==", 8, decoded, &size));
    assert_false(base64_decode("a2ppd", 5, decoded, &size));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_prints_what_reads_back),
        cmocka_unit_test(decimals_are_short),
        cmocka_unit_test(scanning_agrees_with_strtod),
        cmocka_unit_test(halves_round_to_even),
        cmocka_unit_test(packed_lists_keep_their_place),
        cmocka_unit_test(base64_round_trips),
        cmocka_unit_test(long_lists_are_written_and_read_in_pieces),
        cmocka_unit_test(scanning_is_exact_at_ties_and_extremes),
        cmocka_unit_test(integers_print_as_printf_does),
        cmocka_unit_test(nested_lists_read_the_same_packed_or_not),
        cmocka_unit_test(long_strings_read_as_cjson_reads_them),
        cmocka_unit_test(base64_agrees_with_openssl),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
