#include "tests/support/script.h"

#include "base/element.h"
#include "base/random.h"
#include "base/zone.h"

#include <stdio.h>
#include <stdlib.h>

const char *const script_entries[SCRIPT_ENTRIES] = {"first", "second"};

/* ---- Writing ---- */

int roll(dice *dice, int sides) {
    return (int)(random_bits(random_mix(dice->seed), dice->count++) % (uint64_t)sides);
}

void roll_numbers(dice *dice, ferry_type type, numbers *numbers) {
    for (int at = 0; at < MOST_ELEMENTS; at++) {
        numbers->at[at] = roll(dice, MODULUS) - (type_is(type, TYPES_UNSIGNED) ? 0 : 5);
    }
}

static ferry_type roll_type(dice *dice) {
    return roll(dice, 3) ? FERRY_F32 : (ferry_type)roll(dice, FERRY_BOOL);
}

static line roll_source(dice *dice, bool plain) {
    const ferry_shape shapes[] = {FERRY_SHAPE(4, 4), FERRY_SHAPE(4, 4),    FERRY_SHAPE(4, 4),
                                  FERRY_SHAPE(4),    FERRY_SHAPE(4, 1),    FERRY_SCALAR,
                                  FERRY_SHAPE(8, 2), FERRY_SHAPE(2, 4, 2), FERRY_SHAPE(3, 4, 4),
                                  FERRY_SHAPE(0, 4)};
    line source = {.type = plain ? FERRY_F32 : roll_type(dice), .device = -1};
    source.shape = shapes[roll(dice, plain ? 6 : COUNT_OF(shapes))];
    return source;
}

/* Mostly a recent tensor or state, so that chains and aliases are common. */
static int roll_tensor(dice *dice, int count) {
    int choice = roll(dice, 4);
    return choice == 0 ? roll(dice, SCRIPT_STATES)
                       : count - 1 - roll(dice, choice == 1 ? count : 3);
}

static line roll_line(dice *dice, line_kind kind, int count) {
    line line = {.kind = kind, .type = roll_type(dice)};
    line.a = kind == LINE_ASSIGN ? roll(dice, SCRIPT_STATES) : roll_tensor(dice, count);
    line.b = roll_tensor(dice, count);
    line.c = roll_tensor(dice, count);
    line.axis = roll(dice, 3);
    line.other_axis = roll(dice, 2);
    line.start = roll(dice, 4);
    line.step = roll(dice, 4) ? 1 + roll(dice, 2) : -1 - roll(dice, 2);
    line.stop = line.step > 0 ? line.start + roll(dice, 5) : roll(dice, 2);
    line.number = roll(dice, 6);
    line.device = roll(dice, 3);
    return line;
}

/* Lines that only make views have no node to pin, and simnpu computes in no other real type. */
static bool can_be_pinned(const script *script, const line *line) {
    uint32_t types = TYPES_INTEGER | FERRY_TYPE_BIT(FERRY_F32);
    return type_is(line->type, types) && type_is(script->lines[line->a].type, types) &&
           line->kind != LINE_CLONE && line->kind != LINE_CAST &&
           (line->kind < LINE_TRANSPOSE || line->kind > LINE_COPY_INTO);
}

/* Ferry would merge the two, which a simple count of bytes does not foresee. */
static bool repeats(const script *script, const line *line) {
    bool repeats = false;
    for (const struct line *other = &script->lines[SCRIPT_SOURCES]; other < line; other++) {
        bool both_add = (line->kind == LINE_ADD || line->kind == LINE_ASSIGN) &&
                        (other->kind == LINE_ADD || other->kind == LINE_ASSIGN);
        repeats |= (other->kind == line->kind || both_add) && other->device == line->device &&
                   other->number == line->number && line->kind != LINE_CLONE;
    }
    return repeats;
}

static void write_lines(dice *dice, bool plain, script *script) {
    int length = SCRIPT_SOURCES + 1 + roll(dice, MOST_LINES - SCRIPT_SOURCES);
    for (int turn = 0; script->count < length && turn < 4 * MOST_LINES; turn++) {
        line_kind kind = (line_kind)roll(dice, plain ? LINE_CAST : LINE_KINDS);
        for (int attempt = 0; attempt < 12; attempt++) {
            numbers sources[SCRIPT_SOURCES] = {{{0}}};
            line *line = &script->lines[script->count];
            *line = roll_line(dice, kind, script->count++);
            if (script_interpret(script, sources, NULL) && !(plain && repeats(script, line))) {
                bool pinned = can_be_pinned(script, line) && (plain || roll(dice, 4));
                line->device = pinned ? line->device : -1;
                break;
            }
            script->count--;
        }
    }
    script->outputs[0] = script->count - 1;
    script->outputs[1] = roll(dice, script->count);
}

static void scripts_write(dice *dice, bool plain, script scripts[SCRIPT_ENTRIES]) {
    for (int entry = 0; entry < SCRIPT_ENTRIES; entry++) {
        script *script = &scripts[entry];
        script->entry = entry;
        for (script->count = 0; script->count < SCRIPT_SOURCES; script->count++) {
            bool shared = entry && script->count < SCRIPT_STATES;
            script->lines[script->count] =
                shared ? scripts[0].lines[script->count] : roll_source(dice, plain);
        }
        write_lines(dice, plain, script);
    }
}

/* ---- Building ---- */

static ferry_value wrap(ferry_value x, int number) {
    return ferry_fmod(number ? ferry_add(x, ferry_scalar(x, number)) : x, ferry_scalar(x, MODULUS));
}

static ferry_value build_line(const line *line, const ferry_value *values) {
    ferry_value a = values[line->a];
    ferry_value b = values[line->b];
    switch (line->kind) {
    case LINE_CLONE:
        return ferry_clone(a);
    case LINE_ASSIGN:
        return ferry_assign(a, wrap(ferry_add(b, values[line->c]), line->number));
    case LINE_ADD:
        return wrap(ferry_add(a, b), line->number);
    case LINE_MUL:
        return wrap(ferry_mul(a, b), line->number);
    case LINE_MAXIMUM:
        return wrap(ferry_maximum(a, b), line->number);
    case LINE_MATMUL:
        return wrap(ferry_matmul(a, b), line->number);
    case LINE_SUM:
        return wrap(ferry_sum(a, FERRY_AXES(line->axis), true), line->number);
    case LINE_CAST:
        a = type_is(line->type, TYPES_UNSIGNED) ? ferry_abs(a) : a;
        return ferry_clone(ferry_cast(a, line->type));
    case LINE_WHERE_LESS:
        return ferry_where(ferry_less(a, b), a, ferry_scalar(a, line->number));
    case LINE_COMPLEX:
        ferry_mul_(ferry_view_as_complex(a), ferry_view_as_complex(a));
        return ferry_copy_(a, wrap(a, 0));
    case LINE_TRANSPOSE:
        return ferry_transpose(a, line->axis, line->other_axis);
    case LINE_SLICE:
        return ferry_slice(a, line->axis, line->start, line->stop, line->step);
    case LINE_RESHAPE:
        return ferry_reshape(a, line->shape);
    case LINE_BROADCAST:
        return ferry_broadcast(a, line->shape);
    case LINE_COPY_INTO:
        return ferry_copy_(a, b);
    case LINE_ADD_INTO:
        return ferry_copy_(a, wrap(ferry_add_(a, b), 0));
    case LINE_FILL:
        return ferry_fill_(a, line->number);
    default:
        return ferry_masked_fill_(a, ferry_less(a, b), line->number);
    }
}

static void script_build(const script *script, ferry_entry *entry) {
    ferry_value values[MOST_LINES] = {{0}};
    char name[16];
    for (int at = 0; at < script->count; at++) {
        const line *line = &script->lines[at];
        if (at < SCRIPT_STATES) {
            (void)snprintf(name, sizeof name, "s%d", at);
            values[at] = ferry_state(entry, name, line->type, line->shape, FERRY_FILLED(at));
        } else if (at < SCRIPT_SOURCES) {
            (void)snprintf(name, sizeof name, "x%d", at - SCRIPT_STATES);
            values[at] = ferry_input(entry, name, line->type, line->shape);
        } else {
            (void)snprintf(name, sizeof name, "e%dn%d", script->entry, at);
            ferry_scope_begin(entry, name);
            values[at] = build_line(line, values);
            ferry_scope_end(entry);
        }
    }
    for (int at = 0; at < SCRIPT_OUTPUTS; at++) {
        (void)snprintf(name, sizeof name, "y%d", at);
        ferry_output(values[script->outputs[at]], name);
    }
}

/* Compiles again under a limit on the host, between the least that can be met and what it took. */
static void tighten(scripted *run, const setup *setup, ferry_options options) {
    char devices[64];
    (void)snprintf(devices, sizeof devices, "%s,%s,cpu", setup->first, setup->second);
    ferry_memory_limit limit = {"cpu", 1};
    options.devices = devices;
    options.memory_limits = &limit;
    options.memory_limit_count = 1;
    const ferry_memory_report *host =
        ferry_executor_report(run->executor, script_entries[0])->memories[2];
    uint64_t most = host->state_size + host->activation_size;
    ferry_executor_destroy(run->executor);
    ferry_error error;
    ck_assert_int_eq(compile_with(run->program, options, setup->options, &run->executor, &error),
                     FERRY_ERROR_MEMORY);
    const char *need = strstr(error.message, "cpu needs ");
    ck_assert_msg(need, "%s", error.message);
    uint64_t least = strtoull(need + strlen("cpu needs "), NULL, 10);
    ck_assert_uint_le(least, most);
    limit.size = least + (most - least) * (uint64_t)roll(&run->dice, 2) / 2;
    run->executor = compile_on(run->program, setup, options);
}

static void compile(scripted *run, uint64_t seed, bool plain, bool limited, const setup *setup) {
    static const char *const lists[] = {"", "", "copy", "write_view", "fmod,copy", "add"};
    *run = (scripted){.dice.seed = seed, .program = ferry_program_create(seed, NULL)};
    scripts_write(&run->dice, plain, run->scripts);
    const char *const devices[] = {setup->first, setup->second, "cpu"};
    const char *list = lists[plain ? 0 : roll(&run->dice, COUNT_OF(lists))];
    list = limited && roll(&run->dice, 2) ? "*" : list;
    char patterns[SCRIPT_ENTRIES * MOST_LINES][32];
    ferry_pin pins[SCRIPT_ENTRIES * MOST_LINES];
    size_t count = 0;
    for (int entry = 0; entry < SCRIPT_ENTRIES; entry++) {
        const script *script = &run->scripts[entry];
        script_build(script, ferry_entry_create(run->program, script_entries[entry]));
        for (int at = 0; at < script->count; at++) {
            int device = script->lines[at].device;
            /* A pin to a device that the list bars would be an error. */
            if (device >= 0 && (!*list || device == 2)) {
                (void)snprintf(patterns[count], sizeof *patterns, "e%dn%d/*", entry, at);
                pins[count] = (ferry_pin){patterns[count], devices[device]};
                count++;
            }
        }
    }
    ferry_options options =
        FERRY_OPTIONS(.pins = pins, .pin_count = count, .black_list = list, .threads = 1);
    options.no_fusion = run->no_fusion = roll(&run->dice, 4) == 0;
    options.no_folding = run->no_folding = roll(&run->dice, 4) == 0;
    run->executor = compile_on(run->program, setup, options);
    if (limited) {
        tighten(run, setup, options);
    }
}

void scripted_compile(scripted *run, uint64_t seed, bool plain, const setup *setup) {
    compile(run, seed, plain, false, setup);
}

void scripted_compile_limited(scripted *run, uint64_t seed, const setup *setup) {
    compile(run, seed, false, true, setup);
}

void scripted_destroy(scripted *run) {
    ferry_executor_destroy(run->executor);
    ferry_program_destroy(run->program);
}
