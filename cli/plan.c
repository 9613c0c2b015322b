/* ferry plan. */
#include "cli/plan.h"

#include "cli/commands.h"
#include "cli/session.h"
#include "cli/table.h"

#include <inttypes.h>
#include <stdio.h>

uint64_t count_trained(const ferry_report *report) {
    uint64_t count = 0;
    for (const ferry_residence_report *const *at = report->residences; *at; at++) {
        count += (*at)->state->trained ? (uint64_t)ferry_shape_count(&(*at)->state->shape) : 0;
    }
    return count;
}

uint64_t count_recomputed(const ferry_report *report) {
    uint64_t count = 0;
    for (const ferry_op_report *const *op = report->ops; *op; op++) {
        count += (*op)->recomputed;
    }
    return count;
}

static bool write_op(const void *context, size_t row, words *cells) {
    const ferry_op_report *const *ops = ((const ferry_report *)context)->ops;
    const ferry_op_report *op = ops[row];
    if (op) {
        if (row == 0 || ops[row - 1]->region != op->region) {
            cells[0] = count_words(op->region + 1);
        }
        cells[1] = name_words(op->name);
        cells[2] = op->decomposed_from ? format_words("%s (from %s)", op->op, op->decomposed_from)
                                       : name_words(op->op);
        cells[3] = shape_words(&op->shape);
        cells[4] = name_words(op->device);
        cells[5] = name_words(op->reason);
    }
    return op;
}

static bool write_copy(const void *context, size_t row, words *cells) {
    const ferry_copy_report *copy = ((const ferry_report *)context)->copies[row];
    if (copy) {
        cells[0] = count_words(copy->transfer + 1);
        cells[1] = name_words(copy->value);
        cells[2] = format_words("%s -> %s", copy->from, copy->to);
        cells[3] = count_words(copy->size);
        cells[4] = name_words(copy->kind);
        cells[5] = name_words(copy->reason);
    }
    return copy;
}

static bool write_residence(const void *context, size_t row, words *cells) {
    static const char *const roles[] = {[FERRY_ROLE_STATE] = "not trained",
                                        [FERRY_ROLE_PARAMETER] = "frozen",
                                        [FERRY_ROLE_SLOT] = "optimizer",
                                        [FERRY_ROLE_SCHEDULE] = "schedule",
                                        [FERRY_ROLE_ACCUMULATOR] = "running sum"};
    const ferry_residence_report *residence = ((const ferry_report *)context)->residences[row];
    if (residence) {
        const ferry_state_info *state = residence->state;
        cells[0] = name_words(state->name);
        cells[1] =
            format_words("%s %s", ferry_type_name(state->type), shape_words(&state->shape).text);
        cells[2] = name_words(state->trained ? "trained" : roles[state->role]);
        cells[3] = name_words(residence->devices);
        cells[4] = name_words(residence->updater ? residence->updater : "-");
    }
    return residence;
}

static bool write_memory(const void *context, size_t row, words *cells) {
    const ferry_memory_report *memory = ((const ferry_report *)context)->memories[row];
    if (memory) {
        cells[0] = device_words(context, memory->device);
        cells[1] = size_words(memory->state_size);
        cells[2] = size_words(memory->activation_size);
        cells[3] = size_words((uint64_t)memory->state_size + memory->activation_size);
    }
    return memory;
}

static bool write_fallback(const void *context, size_t row, words *cells) {
    const ferry_fallback_report *fallback = ((const ferry_report *)context)->fallbacks[row];
    if (fallback) {
        cells[0] = name_words(fallback->op);
        cells[1] = count_words(fallback->node_count);
        cells[2] = count_words(fallback->size);
        cells[3] = count_words(fallback->regions);
        cells[4] = name_words(fallback->reason);
    }
    return fallback;
}

static bool write_bar(const void *context, size_t row, words *cells) {
    const ferry_bar_report *bar = ((const ferry_report *)context)->bars[row];
    if (bar) {
        cells[0] = name_words(bar->item);
        cells[1] = count_words(bar->node_count);
        cells[2] = name_words(bar->node_count ? bar->nodes[0] : "nothing");
        if (bar->node_count > 1) {
            cells[2] = format_words("%s and %zu more", cells[2].text, bar->node_count - 1);
        }
    }
    return bar;
}

#define HEADINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void print_parts(const ferry_progress *progress) {
    uint64_t others = (uint64_t)progress->parts - 1;
    print("\nTo fit in memory, the batch runs in %s parts: %s of %s row%s, and a last one of %s.\n",
          count_words(others + 1).text, count_words(others).text,
          count_words((uint64_t)progress->part_rows).text, progress->part_rows == 1 ? "" : "s",
          count_words((uint64_t)progress->report->inputs[0]->shape.dims[0]).text);
    print("Their gradients are summed. The ops and copies listed are those of the last, which "
          "updates.\n");
}

static void print_plan(const session *session, const ferry_report *report) {
    print("One step of %s\n", session_words(session).text);
    const ferry_progress *progress = ferry_trainer_progress(session->trainer);
    if (progress->part_report) {
        print_parts(progress);
    }

    size_t regions = count_regions(report);
    print("\nOps, in %s launch%s\n", count_words(regions).text, regions == 1 ? "" : "es");
    print_table(HEADINGS(">launch", "node", "op", "shape", "device", "why"), write_op, report);

    print("\nCopies in each step, in bytes: %s\n", traffic_words(&progress->traffic).text);
    if (*report->copies) {
        print_table(HEADINGS(">transfer", "value", "direction", ">bytes", "kind", "why"),
                    write_copy, report);
    }

    print("\nState between steps: %s parameters train\n", count_words(count_trained(report)).text);
    print_table(HEADINGS("variable", "shape", "role", "lives on", "updated on"), write_residence,
                report);

    print("\nMemory\n");
    print_table(HEADINGS("device", ">state", ">activations", ">total"), write_memory, report);

    if (count_recomputed(report)) {
        print("\nTo save memory, %s of the nodes compute again what an earlier one did.\n",
              count_words(count_recomputed(report)).text);
    }
    if (report->loss_slices) {
        print("\nThe loss takes its classes in %s slices, so its logits are never whole.\n",
              count_words(report->loss_slices).text);
    }
    if (report->streamed) {
        print("\nTo fit in memory, frozen weights stream: each %s reads %s of them.\n",
              progress->part_report ? "part" : "step", size_words(report->streamed).text);
    }

    for (size_t at = 0; at < progress->bucket_count; at++) {
        print("%s%" PRId64 "%s",
              at == 0                           ? "\nRows are trimmed to "
              : at + 1 < progress->bucket_count ? ", "
                                                : " or ",
              progress->buckets[at],
              at + 1 < progress->bucket_count ? ""
              : at ? " positions, whichever holds their batch. This is the longest step.\n"
                   : " positions.\n");
    }

    uint64_t cached = ferry_trainer_progress(session->trainer)->cached_bytes;
    if (cached) {
        print("\nThe frozen part runs once for each row. Later epochs start from its results, %s a "
              "row.\n",
              size_words(cached).text);
    }

    if (*report->bars) {
        print("\nBlack list\n");
        print_table(HEADINGS("item", ">nodes", "moved"), write_bar, report);
    }

    print("\nFallbacks%s\n", *report->fallbacks ? ", the most costly first" : ": none");
    if (*report->fallbacks) {
        print_table(HEADINGS("op", ">nodes", ">bytes", ">regions", "why"), write_fallback, report);
    }
}

static ferry_status show_plan(session *session, ferry_error *error) {
    const ferry_report *report = ferry_trainer_progress(session->trainer)->report;
    const arguments *given = session->arguments;
    const char *table = given->write_assignment;
    if (!is_leader(given)) {
        return FERRY_OK;
    }
    PASS_UP(check_own_file(given, "--write-assignment", table, error));
    PASS_UP(check_own_file(given, "--dot", given->dot, error));
    if (given->dot) {
        PASS_UP(
            ferry_draw(ferry_trainer_executor(session->trainer), report->entry, given->dot, error));
    }
    if (table) {
        PASS_UP(ferry_assignment_save(ferry_trainer_executor(session->trainer), table, error));
    }
    if (session->arguments->json) {
        return print_json(plan_json(ferry_trainer_progress(session->trainer)), error);
    }
    print_plan(session, report);
    return FERRY_OK;
}

int command_plan(const arguments *arguments) {
    return with_session(arguments, show_plan);
}
