/* .npy, IDX and gzip files. NumPy wrote the samples: see tests/data/make_files.py. */
#include "base/layout.h"
#include "formats/array.h"
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#define SAMPLES "tests/fuzz/"

static const struct {
    const char *path;
    ferry_type type;
} samples[] = {{SAMPLES "npy/f4.npy", FERRY_F32},
               {SAMPLES "npy/f2_big.npy", FERRY_F16},
               {SAMPLES "npy/u2_big.npy", FERRY_U16},
               {SAMPLES "npy/c16_big.npy", FERRY_C64},
               {SAMPLES "npy/i8_fortran.npy", FERRY_I64},
               {SAMPLES "npy/f8_big_fortran.npy", FERRY_F64},
               {SAMPLES "npy/u1_version3.npy", FERRY_U8},
               {SAMPLES "idx/u1.idx", FERRY_U8},
               {SAMPLES "idx/i2.idx", FERRY_I16},
               {SAMPLES "idx/f8.idx", FERRY_F64},
               {SAMPLES "gzip/two_members.idx.gz", FERRY_U8},
               {SAMPLES "gzip/stored.npy.gz", FERRY_I64}};

static void assert_counts_to_24(const ferry_array *array) {
    ck_assert(shape_equal(&array->info.shape, &FERRY_SHAPE(2, 3, 4)));
    float all[24];
    int32_t swapped[24];
    ASSERT_OK(ferry_array_read(array, FERRY_F32, all, sizeof all, &error));
    ASSERT_OK(ferry_array_read_rows(array, (int64_t[]){1, 0}, 2, FERRY_I32, swapped, sizeof swapped,
                                    &error));
    for (int index = 0; index < 24; index++) {
        ck_assert_float_eq(all[index], (float)index);
        ck_assert_int_eq(swapped[index], (index + 12) % 24);
    }
}

START_TEST(every_form_gives_the_same_elements) {
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_open(samples[_i].path, NULL, NULL, &array, &error));
    ck_assert_int_eq(ferry_array_describe(array)->type, samples[_i].type);
    assert_counts_to_24(array);
    ferry_array_close(array);
}
END_TEST

START_TEST(a_file_cut_anywhere_or_extended_is_refused) {
    contents whole = read_contents(samples[_i].path);
    ferry_array *array = NULL;
    for (size_t size = 3; size < whole.size; size++) {
        ASSERT_FAILS(array_open_memory("cut", whole.bytes, size, NULL, NULL, &array, &error),
                     FERRY_ERROR_FILE, "cut is truncated");
    }
    ASSERT_FAILS(array_open_memory("long", whole.bytes, whole.size + 1, NULL, NULL, &array, &error),
                 FERRY_ERROR_FILE, "long is ");
    ck_assert_ptr_null(array);
}
END_TEST

START_TEST(each_allocation_may_fail) {
    for (long failing = 1;; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_array *array = NULL;
        ferry_status status = ferry_array_open(samples[_i].path, NULL, &hooks.hooks, &array, NULL);
        ferry_array_close(array);
        ck_assert_int_eq(hooks.live, 0);
        ck_assert_int_eq(status, hooks.allocations < failing ? FERRY_OK : FERRY_ERROR_MEMORY);
        if (status == FERRY_OK) {
            break;
        }
    }
}
END_TEST

static const char *write_npy(const char *dictionary, const void *data, size_t size) {
    size_t length = strlen(dictionary);
    const char *path = scratch_path("made.npy");
    FILE *file = fopen(path, "wb");
    fprintf(file, "\x93NUMPY\1%c%c%c%s", 0, (int)length, 0, dictionary);
    ck_assert(fwrite(data, 1, size, file) == size && fclose(file) == 0);
    return path;
}

START_TEST(a_bad_header_is_named) {
    static const char *const cases[][2] = {
        {"{'descr':'<f4','fortran_order':False,'shape':(4294967296,4294967296)}",
         "beyond the limits"},
        {"{'descr':'<f4','fortran_order':False,'shape':(0,99999999999999999999999)}",
         "beyond the limits"},
        {"{'descr':'<f4','fortran_order':False,'shape':(1,1,1,1,1,1,1,1,1)}", "rank 9"},
        {"{'descr':'<f4','fortran_order':False,'shape':(-1,)}", "damaged .npy header"},
        {"{'descr':'<f4','fortran_order':Maybe,'shape':(1,)}", "damaged .npy header"},
        {"{'descr':'<f4','shape':(1,)}", "damaged .npy header"},
        {"{'descr':'|O','fortran_order':False,'shape':(1,)}", "'|O', which is not a number"}};
    ferry_array *array = NULL;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        ASSERT_FAILS(
            ferry_array_open(write_npy(cases[index][0], "1234", 4), NULL, NULL, &array, &error),
            FERRY_ERROR_FILE, cases[index][1]);
    }
}
END_TEST

START_TEST(what_is_not_an_array_is_named) {
    contents damaged = read_contents(SAMPLES "gzip/stored.npy.gz");
    damaged.bytes[damaged.size - 20] ^= 1;
    const char *const cases[][2] = {
        {"tests/absent.npy", "tests/absent.npy: cannot open: no such file"},
        {"tests/data/labels", "is a folder with no JPEG or PNG"},
        {scratch_text("empty", ""), "is empty"},
        {scratch_text("book.xlsx", "PK\3\4...."), "zip archive"},
        {scratch_text("noise", "\1\2\3\4\5\6"), "is not a .npy, .npz, IDX, CSV or JSON Lines file"},
        {scratch_write("deep.idx", "\0\0\x08\x09", 4), "rank 9"},
        {scratch_write("flipped.gz", damaged.bytes, damaged.size), "damaged gzip file"},
        {SAMPLES "npy/words.npy", "'<U3'"},
        {SAMPLES "npy/records.npy", "holds records"}};
    ferry_array *array = NULL;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        ASSERT_FAILS(ferry_array_open(cases[index][0], NULL, NULL, &array, &error),
                     FERRY_ERROR_FILE, cases[index][1]);
    }
}
END_TEST

START_TEST(long_doubles_and_odd_bools_are_read) {
    ferry_array *array = NULL;
    double number = 0;
    if (sizeof(long double) == 16) {
        static const long double stored = 2.5L;
        const char *path =
            write_npy("{'descr':'<f16','fortran_order':False,'shape':()}", &stored, sizeof stored);
        ASSERT_OK(ferry_array_open(path, NULL, NULL, &array, &error));
        ASSERT_OK(ferry_array_read(array, FERRY_F64, &number, sizeof number, &error));
        ck_assert_double_eq(number, 2.5);
        ferry_array_close(array);
    }
    const char *path =
        write_npy("{\"descr\": \"|b1\", \"shape\": (1L,), \"fortran_order\": True}", "\7", 1);
    ASSERT_OK(ferry_array_open(path, NULL, NULL, &array, &error));
    ASSERT_OK(ferry_array_read(array, FERRY_F64, &number, sizeof number, &error));
    ck_assert_double_eq(number, 1);
    ferry_array_close(array);
}
END_TEST

START_TEST(a_value_that_an_integer_cannot_hold_is_an_error) {
    const double numbers[] = {1, 2, 300, 2.5};
    ferry_array *array = NULL;
    ASSERT_OK(
        ferry_array_wrap("numbers", FERRY_F64, FERRY_SHAPE(4), numbers, NULL, &array, &error));
    int64_t wide[4];
    uint8_t narrow[4];
    ASSERT_FAILS(ferry_array_read(array, FERRY_I64, wide, sizeof wide, &error), FERRY_ERROR_DATA,
                 "row 4 holds 2.5");
    ASSERT_FAILS(ferry_array_read(array, FERRY_U8, narrow, sizeof narrow, &error), FERRY_ERROR_DATA,
                 "row 3 holds 300");
    ASSERT_FAILS(ferry_array_read(array, FERRY_I64, wide, 8, &error), FERRY_ERROR_ARGUMENT,
                 "do not fill");
    ASSERT_FAILS(ferry_array_read_rows(array, (int64_t[]){4}, 1, FERRY_I64, wide, 8, &error),
                 FERRY_ERROR_ARGUMENT, "no row with the index 4");
    ferry_array_close(array);
}
END_TEST

START_TEST(writing_gives_the_bytes_that_numpy_writes) {
    contents expected = read_contents(SAMPLES "npy/f4.npy");
    const char *path = scratch_path("written.npy");
    ASSERT_OK(ferry_write_npy(path, FERRY_F32, FERRY_SHAPE(2, 3, 4), expected.bytes + 128, &error));
    ck_assert(file_holds(path, expected));

    const ferry_shape shapes[] = {FERRY_SCALAR, FERRY_SHAPE(1), FERRY_SHAPE(3, 0)};
    for (size_t index = 0; index < COUNT_OF(shapes); index++) {
        ferry_array *array = NULL;
        ASSERT_OK(ferry_write_npy(path, FERRY_BOOL, shapes[index], "\1", &error));
        ASSERT_OK(ferry_array_open(path, NULL, NULL, &array, &error));
        ck_assert(array->info.type == FERRY_BOOL &&
                  shape_equal(&array->info.shape, &shapes[index]));
        ferry_array_close(array);
    }
}
END_TEST

START_TEST(a_pipe_is_read) {
    contents whole = read_contents(SAMPLES "gzip/stored.npy.gz");
    int ends[2];
    ck_assert(pipe(ends) == 0 && write(ends[1], whole.bytes, whole.size) == (ssize_t)whole.size);
    close(ends[1]);
    char path[32];
    (void)snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_open(path, NULL, NULL, &array, &error));
    assert_counts_to_24(array);
    ferry_array_close(array);
}
END_TEST

START_TEST(a_file_that_shrinks_in_use_is_an_error) {
    contents whole = read_contents(SAMPLES "npy/f4.npy");
    const char *path = scratch_write("shrinking.npy", whole.bytes, whole.size);
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_open(path, NULL, NULL, &array, &error));
    ck_assert_int_eq(truncate(path, 150), 0);
    float all[24];
    ASSERT_FAILS(ferry_array_read(array, FERRY_F32, all, sizeof all, &error), FERRY_ERROR_FILE,
                 "truncated while it was in use");
    ferry_array_close(array);
}
END_TEST

/* ---- Large files ---- */

/* Gzipped and in Fortran's order, with the row's index plus the column's in each element. */
static const char *write_large(int rows, int columns) {
    char dictionary[96];
    (void)snprintf(dictionary, sizeof dictionary,
                   "{'descr':'<i4','fortran_order':True,'shape':(%d,%d)}", rows, columns);
    contents header = read_contents(write_npy(dictionary, "", 0));
    const char *path = scratch_path("large.npy.gz");
    gzFile file = gzopen(path, "wb0");
    gzwrite(file, header.bytes, (unsigned)header.size);
    int32_t *values = malloc((size_t)(rows + columns) * sizeof *values);
    for (int index = 0; index < rows + columns; index++) {
        values[index] = index;
    }
    for (int column = 0; column < columns; column++) {
        gzwrite(file, values + column, (unsigned)rows * sizeof *values);
    }
    free(values);
    ck_assert_int_eq(gzclose(file), Z_OK);
    return path;
}

static void *allocate_and_add(void *total, size_t size, size_t alignment) {
    *(size_t *)total += size;
    return aligned_alloc(alignment, align_up(size, alignment));
}

static void release(void *total, void *memory) {
    (void)total;
    free(memory);
}

static size_t bytes_allocated_for(int rows) {
    size_t total = 0;
    ferry_hooks hooks =
        FERRY_HOOKS(.context = &total, .allocate = allocate_and_add, .free = release);
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_open(write_large(rows, 100), NULL, &hooks, &array, &error));
    for (int64_t row = rows - 1; row >= 0; row -= 97) {
        int32_t values[100];
        ASSERT_OK(ferry_array_read_rows(array, &row, 1, FERRY_I32, values, sizeof values, &error));
        ck_assert(values[0] == row && values[99] == row + 99);
    }
    ferry_array_close(array);
    return total;
}

START_TEST(a_file_ten_times_larger_takes_no_more_memory) {
    setenv("TMPDIR", scratch_path("."), 1);
    ck_assert_uint_eq(bytes_allocated_for(20000), bytes_allocated_for(2000));
    ck_assert_uint_eq(scratch_count(), 2); /* no temporary file is left */
}
END_TEST

START_TEST(a_missing_temporary_folder_is_named) {
    setenv("TMPDIR", scratch_path("absent"), 1);
    ferry_array *array = NULL;
    ASSERT_FAILS(ferry_array_open(write_large(2000, 100), NULL, NULL, &array, &error),
                 FERRY_ERROR_FILE, "TMPDIR");
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, every_form_gives_the_same_elements, 0, COUNT_OF(samples));
    tcase_add_loop_test(tests, a_file_cut_anywhere_or_extended_is_refused, 0, COUNT_OF(samples));
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, COUNT_OF(samples));
    tcase_add_test(tests, a_bad_header_is_named);
    tcase_add_test(tests, what_is_not_an_array_is_named);
    tcase_add_test(tests, long_doubles_and_odd_bools_are_read);
    tcase_add_test(tests, a_value_that_an_integer_cannot_hold_is_an_error);
    tcase_add_test(tests, writing_gives_the_bytes_that_numpy_writes);
    tcase_add_test(tests, a_pipe_is_read);
    tcase_add_test(tests, a_file_that_shrinks_in_use_is_an_error);
    tcase_add_test(tests, a_file_ten_times_larger_takes_no_more_memory);
    tcase_add_test(tests, a_missing_temporary_folder_is_named);
}
