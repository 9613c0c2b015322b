/* Checking the caller's buffers before anything runs. */
#include "base/element.h"
#include "executor/executor.h"

#include <inttypes.h>
#include <string.h>

typedef struct port_list {
    const char *entry;
    const plan_port *ports;
    size_t count;
    const char *kind;
} port_list;

/* Callers mostly give their buffers in order, so the search starts at `*index`. */
static ferry_status find_port(const port_list *list, const char *name, const void *data,
                              size_t size, size_t *index, ferry_error *error) {
    name = name ? name : "";
    for (size_t tried = 0; tried < list->count; tried++) {
        const plan_port *port = &list->ports[(*index + tried) % list->count];
        if (strcmp(port->name, name) != 0) {
            continue;
        }
        *index = (size_t)(port - list->ports);
        const ferry_operand *operand = &port->operand;
        if (size && !data) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "the data of the %s '%s' is NULL", list->kind,
                        name);
        }
        if (size != operand_size(operand)) {
            return FAIL(error, FERRY_ERROR_DATA,
                        "the %s '%s' is %s %s, which takes %zu bytes, not %zu", list->kind, name,
                        ferry_type_name(operand->type), shape_phrase(&operand->shape).text,
                        operand_size(operand), size);
        }
        return FERRY_OK;
    }
    suggestion nearest = {.word = name};
    for (size_t at = 0; at < list->count; at++) {
        suggestion_offer(&nearest, list->ports[at].name);
    }
    return FAIL(error, FERRY_ERROR_ARGUMENT, "the entry '%s' has no %s '%s'%s", list->entry,
                list->kind, name, suggestion_phrase(&nearest).text);
}

/* The caller's buffer need not be aligned. */
static int64_t load_integer(ferry_type type, const void *data, int64_t position) {
    _Alignas(8) char element[8];
    size_t size = ferry_type_size(type);
    if (size == sizeof element) {
        memcpy(element, (const char *)data + position * 8, sizeof element);
    } else {
        memcpy(element, (const char *)data + position * (int64_t)size, size);
    }
    return element_integer(type, element, 0);
}

static ferry_status check_range(const plan_check *check, const ferry_feed *feed,
                                ferry_error *error) {
    const ferry_operand *operand = &check->operand;
    bool dense = operand_is_dense(operand);
    for (int64_t at = 0, count = ferry_shape_count(&operand->shape); at < count; at++) {
        int64_t position = operand->offset + (dense ? at : operand_position(operand, at));
        int64_t number = load_integer(operand->type, feed->data, position);
        if (number < check->low || number >= check->end) {
            return FAIL(error, FERRY_ERROR_DATA,
                        "the %s %" PRId64 " at position %" PRId64 " of '%s' is out of range; it "
                        "must be from %" PRId64 " to %" PRId64,
                        check->noun, number, position, feed->name, check->low, check->end - 1);
        }
    }
    return FERRY_OK;
}

static ferry_status check_values(const runnable_entry *entry, ferry_error *error) {
    const entry_plan *plan = entry->plan;
    for (size_t at = 0; at < plan->inputs.count; at++) {
        const plan_port *port = &plan->inputs.items[at];
        if (!entry->feeds[at]) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "the input '%s' of '%s' is not fed",
                        port->name, plan->name);
        }
        if (port->operand.type == FERRY_BOOL) {
            plan_check bytes = {port->operand, .end = 2, .noun = "bool"};
            bytes.operand.type = FERRY_U8;
            TRY(check_range(&bytes, entry->feeds[at], error));
        }
    }
    for (size_t at = 0; at < plan->checks.count; at++) {
        const plan_check *check = &plan->checks.items[at];
        TRY(check_range(check, entry->feeds[check->operand.buffer], error));
    }
    return FERRY_OK;
}

ferry_status executor_bind(const runnable_entry *entry, const ferry_feed *feeds, size_t feed_count,
                           const ferry_fetch *fetches, size_t fetch_count, ferry_error *error) {
    TRY(LIST_NOT_NULL(feeds, feed_count, error));
    TRY(LIST_NOT_NULL(fetches, fetch_count, error));
    const entry_plan *plan = entry->plan;
    port_list inputs = {plan->name, plan->inputs.items, plan->inputs.count, "input"};
    port_list outputs = {plan->name, plan->outputs.items, plan->outputs.count, "output"};
    memset(entry->feeds, 0, inputs.count * sizeof *entry->feeds);
    memset(entry->fetches, 0, outputs.count * sizeof *entry->fetches);
    for (size_t at = 0; at < feed_count; at++) {
        size_t index = at;
        TRY(find_port(&inputs, feeds[at].name, feeds[at].data, feeds[at].size, &index, error));
        if (entry->feeds[index]) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "'%s' is fed twice", feeds[at].name);
        }
        entry->feeds[index] = &feeds[at];
    }
    for (size_t at = 0; at < fetch_count; at++) {
        size_t index = at;
        TRY(find_port(&outputs, fetches[at].name, fetches[at].data, fetches[at].size, &index,
                      error));
        if (entry->fetches[index]) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "'%s' is fetched twice", fetches[at].name);
        }
        entry->fetches[index] = &fetches[at];
    }
    return check_values(entry, error);
}
