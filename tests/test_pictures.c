/* A step's drawing and its timeline. */
#include "formats/file.h"
#include "tests/support/nets.h"

static size_t occurrences(const mapped_file *file, const char *words) {
    size_t count = 0;
    for (size_t at = 0; at + strlen(words) <= file->size; at++) {
        count += memcmp(file->data + at, words, strlen(words)) == 0;
    }
    return count;
}

static mapped_file *draw(const ferry_executor *executor, const char *path) {
    mapped_file *file;
    ASSERT_OK(ferry_draw(executor, "train", path, &error));
    ASSERT_OK(file_map(path, false, NULL, &file, &error));
    return file;
}

START_TEST(the_drawing_marks_each_copy_and_each_way_back) {
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *executor = compile_for(program, "simnpu", NULL, "momentum");
    mapped_file *file = draw(executor, BUILD_DIRECTORY "/divnet.dot");
    ck_assert_uint_eq(occurrences(file, " B\""),
                      list_length(ferry_executor_report(executor, "train")->copies));
    ck_assert_uint_eq(occurrences(file, "style=dashed weight=0 color"), 4);
    ck_assert_uint_eq(occurrences(file, "barred by 'momentum'\" fillcolor=\"#ffe0b2\""), 4);
    ck_assert_uint_eq(occurrences(file, "simnpu (simulated)"), 1);
    ASSERT_FAILS(ferry_draw(executor, "train", BUILD_DIRECTORY "/absent/divnet.dot", &error),
                 FERRY_ERROR_FILE, "absent");
    mapped_file_release(file);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(names_stay_text_in_the_drawing) {
    ferry_program *program = ferry_program_create(0, NULL);
    const char *name = "\"] <b>&lt;\\N\n\xff\xc3\xa9";
    ferry_output(
        ferry_name(ferry_neg(scalar_parameter(ferry_entry_create(program, "train"), name, 1)),
                   name),
        name);
    ferry_executor *executor = compile_for(program, "cpu", NULL, NULL);
    mapped_file *file = draw(executor, BUILD_DIRECTORY "/names.dot");
    ck_assert_uint_eq(occurrences(file, "=\"\\\"] <b>&amp;lt;\\\\N??\xc3\xa9"), 3);
    mapped_file_release(file);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

typedef struct tally {
    size_t launches, bytes, awaited;
    uint64_t ends[2][3]; /* of the last span in each queue of the accelerator and the CPU */
    bool in_order;
} tally;

static void count_span(void *context, const ferry_span *span) {
    tally *tally = context;
    uint64_t *end = &tally->ends[strcmp(span->device, "cpu") == 0][span->queue];
    tally->in_order &= span->start >= *end && span->end >= span->start && *span->name && *span->op;
    *end = span->end;
    tally->launches += span->queue == FERRY_QUEUE_COMPUTE;
    tally->bytes += span->size;
    tally->awaited += span->awaited;
}

START_TEST(the_timeline_has_every_launch_and_every_byte) {
    enum {
        STEPS = 30
    };
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *executor =
        compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "momentum"));
    ferry_executor *cpu = compile_for(program, "cpu", NULL, NULL);
    tally tally = {.in_order = true};
    ferry_tracer *tracer = NULL;
    ferry_tracer *second = NULL;
    ASSERT_OK(ferry_trace_begin(executor, count_span, &tally, &tracer, &error));
    ASSERT_FAILS(ferry_trace_begin(executor, count_span, &tally, &second, &error),
                 FERRY_ERROR_ARGUMENT, "nothing else");
    for (int step = 0; step < STEPS; step++) {
        ck_assert_float_eq(net_step(executor, step), net_step(cpu, step));
    }
    ASSERT_OK(ferry_trace_end(tracer, &error));
    net_step(executor, 0);
    const ferry_report *report = ferry_executor_report(executor, "train");
    ck_assert(tally.in_order);
    ck_assert_uint_eq(tally.launches, STEPS * list_length(report->regions));
    ck_assert_uint_eq(tally.bytes, STEPS * (report->traffic.feed + report->traffic.fetch +
                                            report->traffic.internal));
    ck_assert((tally.awaited > 0) == (strcmp(setups[_i].first, "queued") == 0));
    ferry_executor_destroy(executor);
    ferry_executor_destroy(cpu);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_drawing_marks_each_copy_and_each_way_back);
    tcase_add_test(tests, names_stay_text_in_the_drawing);
    add_setup_test(tests, the_timeline_has_every_launch_and_every_byte);
}
