#include "formats/csv_number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    KEPT_DIGITS = 64,  /* far more than a double holds */
    EXACT_DIGITS = 15, /* a double holds every integer of so many digits */
    LARGEST_EXPONENT = 100000
};

/* The value is the digits, as an integer, times ten to the exponent. */
typedef struct numeral {
    const char *at, *end;
    char digits[KEPT_DIGITS + 24];
    size_t count;
    int64_t exponent;
} numeral;

static bool skip(numeral *numeral, const char *word) {
    const char *at = numeral->at;
    for (; *word; word++, at++) {
        if (at == numeral->end || *at != *word) {
            return false;
        }
    }
    numeral->at = at;
    return true;
}

static bool at_digit(const numeral *numeral) {
    return numeral->at < numeral->end && *numeral->at >= '0' && *numeral->at <= '9';
}

/* True for a minus, which may be the typographic one. */
static bool read_sign(numeral *numeral) {
    return !skip(numeral, "+") && (skip(numeral, "-") || skip(numeral, "\xe2\x88\x92"));
}

static size_t read_digits(numeral *numeral, bool fraction) {
    const char *start = numeral->at;
    for (; at_digit(numeral); numeral->at++) {
        numeral->exponent -= fraction;
        if (numeral->count == KEPT_DIGITS) {
            numeral->exponent++;
        } else if (numeral->count || *numeral->at != '0') {
            numeral->digits[numeral->count++] = *numeral->at;
        }
    }
    return (size_t)(numeral->at - start);
}

static bool skip_thousands_mark(numeral *numeral, char decimal) {
    return skip(numeral, decimal == '.' ? "," : ".") || skip(numeral, "'") || skip(numeral, " ") ||
           skip(numeral, "\xc2\xa0") || skip(numeral, "\xe2\x80\xaf") ||
           skip(numeral, "\xe2\x80\x99");
}

static bool read_mantissa(numeral *numeral, char decimal) {
    size_t whole = read_digits(numeral, false);
    bool may_group = whole >= 1 && whole <= 3 && numeral->count == whole;
    while (may_group && skip_thousands_mark(numeral, decimal)) {
        if (read_digits(numeral, false) != 3) {
            return false;
        }
    }
    size_t fraction = skip(numeral, decimal == '.' ? "." : ",") ? read_digits(numeral, true) : 0;
    return whole + fraction > 0;
}

static bool read_exponent(numeral *numeral) {
    if (!skip(numeral, "e") && !skip(numeral, "E")) {
        return true;
    }
    bool negative = read_sign(numeral);
    bool has_digits = at_digit(numeral);
    int64_t exponent = 0;
    for (; at_digit(numeral); numeral->at++) {
        exponent = exponent < LARGEST_EXPONENT ? exponent * 10 + (*numeral->at - '0') : exponent;
    }
    numeral->exponent += negative ? -exponent : exponent;
    return has_digits;
}

static double value_of(numeral *numeral) {
    static const double powers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    if (numeral->count <= EXACT_DIGITS && numeral->exponent <= 0 &&
        -numeral->exponent < (int64_t)COUNT_OF(powers)) {
        /* Both are exact, so their quotient is rounded once, as strtod's result is. */
        int64_t whole = 0;
        for (size_t index = 0; index < numeral->count; index++) {
            whole = whole * 10 + (numeral->digits[index] - '0');
        }
        return (double)whole / powers[-numeral->exponent];
    }
    /* With no decimal mark in the text, strtod's locale plays no part. */
    (void)snprintf(numeral->digits + numeral->count, sizeof numeral->digits - numeral->count,
                   "e%lld", (long long)numeral->exponent);
    return numeral->count ? strtod(numeral->digits, NULL) : 0;
}

bool csv_number(csv_cell cell, char decimal, double *number) {
    numeral numeral = {.at = cell.text, .end = cell.text + cell.length};
    bool negative = read_sign(&numeral);
    if (!read_mantissa(&numeral, decimal) || !read_exponent(&numeral) ||
        numeral.at != numeral.end) {
        *number = csv_cell_is(cell, "true");
        return *number == 1 || csv_cell_is(cell, "false");
    }
    double magnitude = value_of(&numeral);
    *number = negative ? -magnitude : magnitude;
    return isfinite(magnitude);
}

bool csv_is_number(csv_cell cell) {
    double number = 0;
    return csv_number(cell, '.', &number) || csv_number(cell, ',', &number);
}
