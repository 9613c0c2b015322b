/* Tables as people save them: each gives the clean file's result, or says where the fault is. */
#include "base/random.h"
#include "formats/array.h"
#include "formats/csv_number.h"
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

static ferry_status open_text(const char *text, ferry_array_options options,
                              const ferry_hooks *hooks, ferry_array **array, ferry_error *error) {
    return array_open_memory("t.csv", text, strlen(text), &options, hooks, array, error);
}

static ferry_array_options labelled(const char *column) {
    return FERRY_ARRAY_OPTIONS(.label_column = column);
}

/* Compares with "1 2 3", the elements in order. */
static void assert_elements(const ferry_array *array, const char *expected) {
    double values[16];
    size_t count = (size_t)ferry_shape_count(&array->info.shape);
    ck_assert_uint_le(count, COUNT_OF(values));
    ASSERT_OK(ferry_array_read(array, FERRY_F64, values, count * sizeof *values, &error));
    char text[256] = "";
    for (size_t index = 0, length = 0; index < count; index++) {
        length += (size_t)sprintf(text + length, "%s%.17g", index ? " " : "", values[index]);
    }
    ck_assert_str_eq(text, expected);
}

#define CLEAN "x,y,kind\n1.5,-2,dog\n1200.25,4,cat\n5,0.125,dog\n"
#define ROWS "1.5,-2,dog\n1200.25,4,cat\n5,0.125,dog\n"

static void assert_clean(const ferry_array *array) {
    ck_assert_int_eq(array_rows(array), 3);
    assert_elements(array, "1.5 -2 1200.25 4 5 0.125");
    const ferry_array *labels = ferry_array_labels(array);
    assert_elements(labels, "1 0 1");
    ck_assert_uint_eq(labels->info.class_count, 2);
    ck_assert_str_eq(labels->info.class_names[0], "cat");
}

static const char *const same[][2] = {
    {CLEAN, "kind"},
    {CLEAN, "3"},
    {ROWS, "-1"},
    {"\xef\xbb\xbfKind ,X,Y\r\ndog,1.5,-2\r\ncat,1200.25,4\r\ndog,5,.125", "kind"},
    {"x,y,kind\r1.5,-2,dog\r1200.25,4,cat\r5,0.125,dog\r", "kind"},
    {"x;y;kind\n1,5;-2;dog\n1200,25;4;cat\n5;0,125;dog\n", "kind"},
    {"x;y;kind\n1.5;-2;dog\n1200.25;4;cat\n5;0.125;dog\n", "kind"},
    {"sep=;\nx;y;kind\n1,5;\xe2\x88\x92"
     "2;dog\n1.200,25;4;cat\n5;0,125;dog\n",
     "kind"},
    {"x\ty\tkind\n1,5\t-2\tdog\n1\xc2\xa0"
     "200,25\t4\tcat\n5\t0,125\tdog\n",
     "kind"},
    {"\"x\",\"y\",\"kind\"\n\"1,5\",\"-2\",\"dog\"\n\"1200,25\",4,cat\n5,\"0,125\",dog\n", "kind"},
    {"x, y, kind\n15e-1, -2.0, dog \n\"1,200.25\", +4, \"cat\"\n5., 1.25E-1, dog\n", "kind"},
    {"Trial 7, of 2024\n\n,,\n" CLEAN, "kind"},
    {"\"Pets\" by size\nRows,3\nExported,2024\n\n" CLEAN, "3"},
    {"Pets\n" ROWS, "3"},
    {"size,,\nx,y,kind\ncm,kg,\n" ROWS, "kind"},
    {"x,y,kind,\n\n1.5,-2,dog,\n  \n,,,\n1200.25,4,cat,\n5,0.125,dog,\n,,,\n\n", "kind"},
    {",,,\n,x,y,kind\n,1.5,-2,dog\n,1200.25,4,cat\n,5,0.125,dog\n", "kind"},
    {",x,y,kind\n0,1.5,-2,dog\n1,1200.25,4,cat\n2,5,0.125,dog\n", "kind"},
    {"\"x\n(cm)\",\"y, in \"\"kg\"\"\",kind\n" ROWS, "kind"},
    {",0,1,2\n7,1.5,-2,dog\n3,1200.25,4,cat\n9,5,0.125,dog\n", "-1"},
    {",0,1,2\n7,dog,1.5,-2\n3,cat,1200.25,4\n9,dog,5,0.125\n", "0"},
    {",Unnamed: 0,x,y,kind\n0,7,1.5,-2,dog\n1,3,1200.25,4,cat\n2,9,5,0.125,dog\n", "kind"},
    {",,x,y,kind\n0,0,1.5,-2,dog\n0,1,1200.25,4,cat\n1,0,5,0.125,dog\n", "kind"},
    {"x,y,kind\n1,1.5,-2,dog\n2,1200.25,4,cat\n3,5,0.125,dog\n", "kind"},
    {"x,y,kind\n-,-,\n" ROWS, "kind"},
    {"x,y,kind\nm2,-,name\n" ROWS, "kind"},
    {"0,1,2\n" ROWS, "-1"},
    {"0,1,kind\n" ROWS, "kind"}};

START_TEST(each_spelling_gives_the_clean_result) {
    ferry_array *array = NULL;
    ASSERT_OK(open_text(same[_i][0], labelled(same[_i][1]), NULL, &array, &error));
    assert_clean(array);
    ferry_array_close(array);
}
END_TEST

START_TEST(utf16_is_read_in_either_order) {
    unsigned char text[2 * sizeof CLEAN] = {0};
    text[_i] = 0xff;
    text[1 - _i] = 0xfe;
    for (size_t index = 0; index + 1 < sizeof CLEAN; index++) {
        text[2 + 2 * index + (size_t)_i] = (unsigned char)CLEAN[index];
    }
    ferry_array *array = NULL;
    ferry_array_options options = labelled("kind");
    ASSERT_OK(ferry_array_open(scratch_write("t.txt", text, sizeof text), &options, NULL, &array,
                               &error));
    assert_clean(array);
    ferry_array_close(array);

    text[9 - _i] = 0xd8; /* half of a pair */
    ASSERT_FAILS(
        ferry_array_open(scratch_write("t.txt", text, sizeof text), &options, NULL, &array, &error),
        FERRY_ERROR_FILE, "UTF-16 is damaged at byte 8");
}
END_TEST

static const char *const unlabelled[][2] = {{"1\n2\n3", "1 2 3"},
                                            {"label\n1\n2\n", "1 2"},
                                            {"1,2\n", "1 2"},
                                            {"0\n1\n2\n", "0 1 2"},
                                            {"1,2,3\n4,5,6\n", "1 2 3 4 5 6"},
                                            {",0\n5,1\n2,0\n", "1 0"},
                                            {",0\n0,dog\n1,cat\n", "1 0"},
                                            {",kind\n0,dog\n1,cat\n", "1 0"},
                                            {",kind\nRex,dog\nTom,cat\n", "1 0"},
                                            {"0\ndog\ncat\n", "1 0"},
                                            {",400.5,410\nfirst,1,2\nsecond,3,4\n", "1 2 3 4"},
                                            {"0,1,2\n0.5,1.0,2.0\n", "0.5 1 2"},
                                            {"0,1,y\n5,6,0\n", "5 6 0"},
                                            {"0,1,2,0\n0.5,1.5,2.5,1\n", "0.5 1.5 2.5 1"},
                                            {"0,0,0\n0.5,1.5,2.5\n", "0 0 0 0.5 1.5 2.5"},
                                            {"0,1,0,1\n1,1,0,0\n", "0 1 0 1 1 1 0 0"},
                                            {"# a b\n1.0e+00 2\n  3\t 4 \n", "1 2 3 4"},
                                            {"1,250;2,500\n3,750;4\n", "1.25 2.5 3.75 4"},
                                            {"1.250\t2\n", "1.25 2"},
                                            {"1.250;2\n3;0,5\n", "1250 2 3 0.5"},
                                            {"on,off\nTRUE,false\n", "1 0"},
                                            {"kind\ndog\ncat\ndog\n", "1 0 1"},
                                            {"dog\ncat\ndog\n", "1 0 1"},
                                            {"class 2\nclass 1\nclass 2\n", "1 0 1"}};

START_TEST(a_table_without_a_label_column_is_read) {
    ferry_array *array = NULL;
    ASSERT_OK(open_text(unlabelled[_i][0], labelled(NULL), NULL, &array, &error));
    assert_elements(array, unlabelled[_i][1]);
    ferry_array_close(array);
}
END_TEST

START_TEST(the_row_count_settles_whether_a_word_is_a_heading) {
    static const char *const expected[] = {"0 0", "1 0 0", "0 2 1 1"};
    ferry_array *array = NULL;
    ASSERT_OK(open_text("ant\ncow\nbee\nbee\n", FERRY_ARRAY_OPTIONS(.rows = 2 + _i), NULL, &array,
                        &error));
    assert_elements(array, expected[_i]);
    ferry_array_close(array);
}
END_TEST

static const char *const faulty[][3] = {
    {"x,y\nn/a,2\n3,4\n", NULL, "line 2, column 1: 'n/a' is not a finite number"},
    {"Pets\nx,y,kind\nn/a,,emu\n" ROWS, "kind", "line 3, column 1: 'n/a'"},
    {"x,y,kind\nlost,lost,cat\n" ROWS, "kind", "line 2, column 1: 'lost'"},
    {"x,y\ncm,kg\n12%,#DIV/0!\n3,4\n", NULL, "line 3, column 1: '12%'"},
    {"y\nNaN\n3\n4\n", NULL, "but that on line 2 is not"},
    {"0,n/a\n3,4\n", NULL, "line 1, column 2: 'n/a'"},
    {"x,y\n,2\n3,4\n5,6\n", NULL, "line 2, column 1: a value is missing"},
    {"1,2\n3\n5,6\n", NULL, "line 2, column 2: a value is missing"},
    {"1\n3,4\n5,6\n", NULL, "line 2, column 2: '4' stands in a column where line 1 has nothing"},
    {"1,2\r\n\r\n3,NaN\r\n", NULL, "line 3, column 2: 'NaN'"},
    {"1,2\n3,1e999\n", NULL, "line 2, column 2: '1e999'"},
    {"1,2\n3,(4)\n", NULL, "line 2, column 2: '(4)'"},
    {"1,2\n3,4%\n", NULL, "line 2, column 2: '4%'"},
    {"\"a\nb\",c\n1,2\n3,\"4\n", NULL, "line 4, column 2: the quote is never closed"},
    {"1,5;2\n3.5;4\n", NULL, "line 2, column 1: '3.5' does not fit the decimal comma"},
    {"1;2\n3;4.500\n", NULL, "line 2, column 2: '4.500' may have decimals or thousands"},
    {"1,\"4,500\"\n", NULL, "line 1, column 2: '4,500' may have decimals or thousands"},
    {CLEAN, NULL, "line 2, column 3: 'dog' is not a finite number; if the column holds labels"},
    {CLEAN, "kidn", "no column headed 'kidn'; did you mean 'kind'?"},
    {CLEAN, "0", "count from 1 to 3"},
    {CLEAN, "-4", "count from 1 to 3"},
    {ROWS, "kind", "with no header"},
    {",x,y\n0,1,2\n", "1", "column 1 holds the rows' names"},
    {",0,1,2\n0,1,2,3\n", "2", "--label-column -1 for the one or --label-column -3 for the other"},
    {"a,a\n1,2\n", "a", "2 columns headed 'a'"},
    {"1,0\n2,?\n", "2", "line 2, column 2: the label '?' is a word"},
    {"x,y,kind\n", "kind", "no rows of numbers"},
    {"\n \n", NULL, "no rows of numbers"}};

START_TEST(a_fault_is_placed) {
    ferry_array *array = NULL;
    ASSERT_FAILS(open_text(faulty[_i][0], labelled(faulty[_i][1]), NULL, &array, &error),
                 FERRY_ERROR_FILE, faulty[_i][2]);
}
END_TEST

START_TEST(test_data_follows_the_training_data) {
    ferry_array *training = NULL;
    ferry_array *test = NULL;
    ASSERT_OK(open_text(CLEAN, labelled("kind"), NULL, &training, &error));
    ferry_array_options options = FERRY_ARRAY_OPTIONS(.label_column = "kind", .like = training);
    ASSERT_OK(open_text("kind,Y,x\ndog,2,1\n", options, NULL, &test, &error));
    assert_elements(test, "1 2");
    assert_elements(ferry_array_labels(test), "1");
    ferry_array_close(test);
    ASSERT_FAILS(open_text("x,y,kind\n1,2,dog\n3,4,emu\n", options, NULL, &test, &error),
                 FERRY_ERROR_FILE, "line 3, column 3: the training data has no label 'emu'");
    ferry_array_close(training);
}
END_TEST

#define LONG "the mean of the readings that the sensor gave during the hour before "

START_TEST(test_columns_go_by_their_whole_headings) {
    /* The training table, the test table, the label column, and the elements or the complaint. */
    static const char *const cases[][4] = {
        {LONG "noon," LONG "dusk,y\n1,2,0\n", LONG "dusk," LONG "noon,y\n2,1,0\n", "y", "1 2"},
        {"x," LONG "a," LONG "b\n1,2,0\n", LONG "b,x," LONG "a\n0,1,2\n", LONG "b", "1 2"},
        {"a,A,y\n1,2,0\n", "A,a,y\n2,1,0\n", "y", "1 2"},
        {"a,a,y\n1,2,0\n", "a,a,y\n1,2,0\n", "y", "1 2"},
        {"a,b,y\n1,2,0\n", "y,b,a\n0,2,1\n", "-1", "1 2"},
        {"a,b,y\n1,2,0\n", "1,2,0\n", "-1", "1 2"},
        {"# a b y\n1 2 0\n", "# b a y\n2 1 0\n", "y", "1 2"},
        {"# a,b\n1,2\n", "# b,a\n2,1\n", NULL, "1 2"},
        {",0,1\n0,1,2\n", ",1,0\n0,2,1\n1,4,3\n", NULL, "1 2 3 4"},
        {"0,1,y\n1,2,0\n", "1,0,y\n2,1,0\n", "-1", "1 2"},
        {"y_train\n1\n", "y_test\n1\n", NULL, "1"},
        {"a,b,y\n1,2,0\n", "b,c,y\n2,1,0\n", "y", "has a column headed 'c', where t.csv has 'a'"},
        {"a,b,c\n1,2,3\n", "b,,a\n2,3,1\n", NULL, "has a column headed '', where t.csv has 'c'"},
        {"a,b,y\n1,2,0\n", "id,a,b,y\n7,1,2,0\n", "y", "1 2"},
        {"a,b,y\n1,2,0\n", "b,y\n2,0\n", "y", "headed 'a', and t.csv has none"},
        {"a,a,b\n1,2,3\n", "a,b,a\n1,3,2\n", NULL, "a heading is repeated"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        const char *const *row = cases[index];
        ferry_array *training = NULL;
        ferry_array *test = NULL;
        ASSERT_OK(open_text(row[0], labelled(row[2]), NULL, &training, &error));
        ferry_array_options options = FERRY_ARRAY_OPTIONS(.label_column = row[2], .like = training);
        if (row[3][0] == '1') {
            ASSERT_OK(open_text(row[1], options, NULL, &test, &error));
            assert_elements(test, row[3]);
        } else {
            ASSERT_FAILS(open_text(row[1], options, NULL, &test, &error), FERRY_ERROR_FILE, row[3]);
        }
        ferry_array_close(test);
        ferry_array_close(training);
    }
}
END_TEST

/* The text, and its elements with and without its first row. */
static const char *const doubtful[][3] = {
    {"0,1,2\n5,3,1\n", "0 1 2 5 3 1", "5 3 1"},
    {"0,1\n0.5,1.5\n", "0 1 0.5 1.5", "0.5 1.5"},
    {"0,1,2,0\n5,3,1,1\n", "0 1 2 0 5 3 1 1", "5 3 1 1"},
    {"3,0,4\n0.5,1.5,2\n", "3 0 4 0.5 1.5 2", "0.5 1.5 2"},
    {"0\n0.5\n", "0 0.5", "0.5"},
    {"2019,2020,2021\n0.5,1,2\n", "2019 2020 2021 0.5 1 2", "0.5 1 2"}};

START_TEST(a_first_row_in_doubt_is_settled_by_the_option_or_the_rows) {
    const char *const *row = doubtful[_i];
    ferry_array *array = NULL;
    ASSERT_FAILS(open_text(row[0], labelled(NULL), NULL, &array, &error), FERRY_ERROR_FILE,
                 "line 1: these numbers may be a header or a row of data; give --header yes");
    const ferry_array_options settled[] = {
        FERRY_ARRAY_OPTIONS(.header = FERRY_HEADER_NO),
        FERRY_ARRAY_OPTIONS(.header = FERRY_HEADER_YES),
        FERRY_ARRAY_OPTIONS(.rows = 2, .header = FERRY_HEADER_YES), FERRY_ARRAY_OPTIONS(.rows = 1)};
    for (size_t index = 0; index < COUNT_OF(settled); index++) {
        ASSERT_OK(open_text(row[0], settled[index], NULL, &array, &error));
        assert_elements(array, row[1 + index % 2]);
        ferry_array_close(array);
    }
}
END_TEST

START_TEST(labels_that_look_alike_are_noted) {
    static const char *const tables[] = {"1,cat\n2,Cat\n",
                                         "1,cat\n2,cat.\n",
                                         "1,caf\xc3\xa9\n2,cafe\xcc\x81\n",
                                         "1,Ox\n2,\xef\xbc\xaf\xef\xbd\x98\n",
                                         "1,\u043a\u043e\u0442\n2,\u041a\u043e\u0442\n",
                                         "1,a\n2,A\n",
                                         "1,p\u00e2te\n2,p\u00e4te\n"};
    ferry_array *array = NULL;
    ASSERT_OK(open_text(tables[_i], labelled("2"), NULL, &array, &error));
    const char *note = array->labels->look_alikes;
    ck_assert_int_eq(note && strstr(note, "line 2, column 2: the label"), _i < 5);
    ferry_array_close(array);
}
END_TEST

START_TEST(numbers_are_rounded_as_strtod_rounds_them) {
    for (uint64_t index = 0; index < 20000; index++) {
        char text[400];
        int digits = (int)(random_bits(1, index) % 24);
        double value = random_normal(2, index) * (index % 3 ? 1000 : 1e-200);
        int length = snprintf(text, sizeof text, index % 2 ? "%.*e" : "%.*f", digits, value);
        double read = 0;
        if (!csv_number((csv_cell){text, (size_t)length}, '.', &read) ||
            read != strtod(text, NULL)) {
            ck_abort_msg("%s was read as %.17g", text, read);
        }
    }
}
END_TEST

START_TEST(the_locale_plays_no_part) {
    if (!setlocale(LC_ALL, "de_DE.UTF-8") && !setlocale(LC_ALL, "fr_FR.UTF-8")) {
        puts("skipped: reading CSV under a locale with a decimal comma, as none is installed");
        return;
    }
    ferry_array *array = NULL;
    ASSERT_OK(open_text("1.5000000000000000000,2.5e1\n", labelled(NULL), NULL, &array, &error));
    ck_assert_ptr_nonnull(setlocale(LC_ALL, "C"));
    assert_elements(array, "1.5 25");
    ferry_array_close(array);
}
END_TEST

START_TEST(each_allocation_may_fail) {
    ferry_array *training = NULL;
    ASSERT_OK(open_text(CLEAN, labelled("kind"), NULL, &training, &error));
    ferry_array_options options =
        FERRY_ARRAY_OPTIONS(.label_column = "kind", .like = _i ? training : NULL);
    ferry_status status = FERRY_ERROR_MEMORY;
    for (long failing = 1; status != FERRY_OK; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_array *array = NULL;
        status = open_text(CLEAN, options, &hooks.hooks, &array, NULL);
        ck_assert_int_eq(status, hooks.allocations < failing ? FERRY_OK : FERRY_ERROR_MEMORY);
        ferry_array_close(array);
        ck_assert_int_eq(hooks.live, 0);
    }
    ferry_array_close(training);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, each_spelling_gives_the_clean_result, 0, COUNT_OF(same));
    tcase_add_loop_test(tests, utf16_is_read_in_either_order, 0, 2);
    tcase_add_loop_test(tests, a_table_without_a_label_column_is_read, 0, COUNT_OF(unlabelled));
    tcase_add_loop_test(tests, the_row_count_settles_whether_a_word_is_a_heading, 0, 3);
    tcase_add_loop_test(tests, a_fault_is_placed, 0, COUNT_OF(faulty));
    tcase_add_test(tests, test_data_follows_the_training_data);
    tcase_add_test(tests, test_columns_go_by_their_whole_headings);
    tcase_add_loop_test(tests, a_first_row_in_doubt_is_settled_by_the_option_or_the_rows, 0,
                        COUNT_OF(doubtful));
    tcase_add_loop_test(tests, labels_that_look_alike_are_noted, 0, 7);
    tcase_add_test(tests, numbers_are_rounded_as_strtod_rounds_them);
    tcase_add_test(tests, the_locale_plays_no_part);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, 2);
}
