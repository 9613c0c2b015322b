/* Seeded random programs, placements and sequences of calls, against a simple interpreter. */
#include "base/element.h"
#include "tests/support/gpu_checks.h"
#include "tests/support/script.h"

#include <stdlib.h>

static const char *const state_names[] = {"s0", "s1", "s2"};

typedef struct packed {
    _Alignas(8) char bytes[MOST_ELEMENTS * 8];
    size_t size;
} packed;

static packed pack(const line *line, const numbers *numbers) {
    packed packed = {.size = (size_t)ferry_shape_count(&line->shape) * ferry_type_size(line->type)};
    for (int64_t at = 0; numbers && at < ferry_shape_count(&line->shape); at++) {
        element_set_real(line->type, packed.bytes, at, numbers->at[at]);
    }
    return packed;
}

static void assert_holds(const scripted *run, const line *line, const packed *got,
                         const numbers *expected, const char *name) {
    for (int64_t at = 0; at < ferry_shape_count(&line->shape); at++) {
        double number = element_real(line->type, got->bytes, at);
        if (number != expected->at[at]) {
            ck_abort_msg("seed %d: element %d of %s is %g, not %g", (int)run->dice.seed, (int)at,
                         name, number, expected->at[at]);
        }
    }
}

static void step(scripted *run, int entry, numbers *sources) {
    script *script = &run->scripts[entry];
    packed inputs[SCRIPT_INPUTS];
    for (int at = 0; at < SCRIPT_INPUTS; at++) {
        const line *line = &script->lines[SCRIPT_STATES + at];
        roll_numbers(&run->dice, line->type, &sources[SCRIPT_STATES + at]);
        inputs[at] = pack(line, &sources[SCRIPT_STATES + at]);
    }
    const line *lines[] = {&script->lines[script->outputs[0]], &script->lines[script->outputs[1]]};
    packed outputs[] = {pack(lines[0], NULL), pack(lines[1], NULL)};
    ferry_feed feeds[] = {{"x0", inputs[0].bytes, inputs[0].size},
                          {"x1", inputs[1].bytes, inputs[1].size}};
    ferry_fetch fetches[] = {{"y0", outputs[0].bytes, outputs[0].size},
                             {"y1", outputs[1].bytes, outputs[1].size}};
    ferry_error error;
    if (ferry_run(run->executor, script_entries[entry], feeds, 2, fetches, 2, &error) != FERRY_OK) {
        ck_abort_msg("seed %d: %s", (int)run->dice.seed, error.message);
    }
    numbers expected[SCRIPT_OUTPUTS];
    ck_assert(script_interpret(script, sources, expected));
    assert_holds(run, lines[0], &outputs[0], &expected[0], "y0");
    assert_holds(run, lines[1], &outputs[1], &expected[1], "y1");
}

static void check_state(scripted *run, int state, const numbers *sources) {
    const line *line = &run->scripts[0].lines[state];
    packed got = pack(line, NULL);
    ASSERT_OK(ferry_read_state(run->executor, state_names[state], got.bytes, got.size, &error));
    assert_holds(run, line, &got, &sources[state], state_names[state]);
}

static void write_state(scripted *run, int state, numbers *sources) {
    const line *line = &run->scripts[0].lines[state];
    roll_numbers(&run->dice, line->type, &sources[state]);
    packed data = pack(line, &sources[state]);
    ASSERT_OK(ferry_write_state(run->executor, state_names[state], data.bytes, data.size, &error));
}

static uint64_t total(const ferry_traffic *traffic) {
    return traffic->feed + traffic->fetch + traffic->internal;
}

static void exercise(scripted *run) {
    numbers sources[SCRIPT_SOURCES];
    for (int at = 0; at < SCRIPT_STATES * MOST_ELEMENTS; at++) {
        int state = at / MOST_ELEMENTS;
        sources[state].at[at % MOST_ELEMENTS] = state;
    }
    int steady = -1;
    for (int turn = 0, entry = 0; turn < 14; turn++) {
        int choice = roll(&run->dice, 8);
        if (choice == 0) {
            write_state(run, roll(&run->dice, SCRIPT_STATES), sources);
            steady = -1;
        } else if (choice == 1) {
            check_state(run, roll(&run->dice, SCRIPT_STATES), sources);
        } else {
            entry = choice <= 3 ? 1 - entry : entry;
            step(run, entry, sources);
            ferry_traffic counted;
            uint64_t repair = 0;
            ferry_executor_traffic(run->executor, &counted, &repair);
            const ferry_report *report =
                ferry_executor_report(run->executor, script_entries[entry]);
            ck_assert(total(&counted) == total(&report->traffic) && (steady != entry || !repair));
            steady = entry;
        }
    }
    for (int state = 0; state < SCRIPT_STATES; state++) {
        check_state(run, state, sources);
    }
}

/* ---- The least that a plain script's placement must move ---- */

enum {
    HOST = 1 << 2
};

/* Each value goes once to each other device that wants it, by way of the host. */
static uint64_t crossings(const line *line, unsigned home, unsigned wanted) {
    unsigned others = wanted & ~home;
    int copies = others ? __builtin_popcount(others & ~(unsigned)HOST) + (home != HOST) : 0;
    return (uint64_t)(copies * ferry_shape_count(&line->shape)) * sizeof(float);
}

static unsigned memory_bit(const setup *setup, int device) {
    return device < 0 || device == 2 || setup_shares(setup, device) ? HOST : 1U << device;
}

static uint64_t least_bytes(const script *script, const setup *setup) {
    /* A value is named by the line that computes it. An assignment's line is an alias of state. */
    int handles[MOST_LINES] = {0};
    int values[MOST_LINES] = {0};
    int reads[MOST_LINES][2] = {{0}};
    for (int at = 0; at < script->count; at++) {
        const line *line = &script->lines[at];
        bool assigns = at >= SCRIPT_SOURCES && line->kind == LINE_ASSIGN;
        reads[at][0] = values[handles[assigns ? line->b : line->a]];
        reads[at][1] =
            line->kind == LINE_SUM ? reads[at][0] : values[handles[assigns ? line->c : line->b]];
        handles[at] = assigns ? line->a : at;
        values[handles[at]] = at >= SCRIPT_SOURCES && line->kind == LINE_CLONE ? reads[at][0] : at;
    }
    unsigned wanted[MOST_LINES] = {0};
    bool live[MOST_LINES] = {false};
    for (int at = 0; at < SCRIPT_OUTPUTS; at++) {
        wanted[values[handles[script->outputs[at]]]] |= HOST;
    }
    for (int state = 0; state < SCRIPT_STATES; state++) {
        live[values[state]] = true;
    }
    for (int at = script->count - 1; at >= SCRIPT_SOURCES; at--) {
        for (int input = 0; input < 2 && (live[at] || wanted[at]); input++) {
            wanted[reads[at][input]] |= memory_bit(setup, script->lines[at].device);
        }
    }
    for (int state = 0; state < SCRIPT_STATES; state++) {
        wanted[values[state]] |= wanted[state];
    }
    uint64_t bytes = 0;
    for (int at = SCRIPT_STATES; at < script->count; at++) {
        const line *line = &script->lines[at];
        bytes += crossings(line, memory_bit(setup, line->device), wanted[at]);
    }
    return bytes;
}

/* RANDOM_PROGRAMS in the environment asks for a longer search. */
static int seed_count(void) {
    const char *given = getenv("RANDOM_PROGRAMS");
    return given ? (int)strtol(given, NULL, 10) : 60;
}

START_TEST(plain_programs_match_and_move_the_least) {
    for (int seed = 0; seed < seed_count(); seed++) {
        scripted run;
        scripted_compile(&run, (uint64_t)_i * 1000000 + (uint64_t)seed, true, &setups[_i]);
        exercise(&run);
        for (int entry = 0; entry < SCRIPT_ENTRIES; entry++) {
            const ferry_report *report = ferry_executor_report(run.executor, script_entries[entry]);
            uint64_t least = least_bytes(&run.scripts[entry], &setups[_i]);
            ck_assert_msg(total(&report->traffic) == least, "seed %d moves %d bytes, not %d",
                          (int)run.dice.seed, (int)total(&report->traffic), (int)least);
        }
        scripted_destroy(&run);
    }
}
END_TEST

START_TEST(programs_with_views_writes_and_every_type_match) {
    for (int seed = 0; seed < seed_count(); seed++) {
        scripted run;
        scripted_compile(&run, (uint64_t)_i * 1000000 + (uint64_t)seed, false, &setups[_i]);
        exercise(&run);
        scripted_destroy(&run);
    }
}
END_TEST

/* These programs are short, so only some have a value that it helps to compute again. */
START_TEST(programs_match_under_any_limit) {
    int recomputing = 0;
    for (int seed = 0; seed < seed_count() * 2 || (!recomputing && seed < 200); seed++) {
        scripted run;
        scripted_compile_limited(&run, (uint64_t)seed, &setups[seed % setup_count]);
        exercise(&run);
        for (int entry = 0; entry < SCRIPT_ENTRIES; entry++) {
            const ferry_report *report = ferry_executor_report(run.executor, script_entries[entry]);
            for (const ferry_op_report *const *op = report->ops; *op; op++) {
                recomputing += (*op)->recomputed;
            }
        }
        scripted_destroy(&run);
    }
    ck_assert_int_gt(recomputing, 0);
}
END_TEST

static const setup with_opencl[] = {{"opencl", "simnpu", ""}, {"simnpu", "discrete", ""}};

/* Few, since PoCL takes a second or two to compile each. */
START_TEST(programs_match_on_opencl) {
    for (int seed = 0; seed < seed_count() / 30; seed++) {
        scripted run;
        scripted_compile(&run, (uint64_t)_i * 1000000 + (uint64_t)seed, false, &with_opencl[_i]);
        exercise(&run);
        scripted_destroy(&run);
    }
}
END_TEST

void add_tests(TCase *tests) {
    if (opencl_can_run()) {
        tcase_add_loop_test(tests, programs_match_on_opencl, 0, COUNT_OF(with_opencl));
    }
    tcase_add_test(tests, programs_match_under_any_limit);
    add_setup_test(tests, plain_programs_match_and_move_the_least);
    add_setup_test(tests, programs_with_views_writes_and_every_type_match);
}
