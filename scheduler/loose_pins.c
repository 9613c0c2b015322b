#include "scheduler/loose_pins.h"

#include "graph/program.h"

#include <string.h>

typedef struct passing {
    zone *zone;
    const ferry_program *program;
    pin_list *pins;
    map links;     /* from a loose node's name to the first of its stand-ins */
    int32_t *next; /* for each of those, the next or -1 */
    bool warned;
} passing;

/* The length of the node's name; or, for a part of a gradient, that of its forward node's. */
static size_t forward_length(const char *name) {
    const char *gradient = strstr(name, "_grad/");
    return gradient ? (size_t)(gradient - name) : strlen(name);
}

/* Without the "_2" of a repeat. */
static size_t unnumbered_length(const char *name, size_t length) {
    size_t end = length;
    while (end > 0 && name[end - 1] >= '0' && name[end - 1] <= '9') {
        end--;
    }
    return end > 0 && end < length && name[end - 1] == '_' ? end - 1 : length;
}

static void note_conflict(passing *job, const pin *first, const pin *second) {
    if (!job->warned && first->device != second->device) {
        job->warned = true;
        log_message(job->zone->hooks, FERRY_LOG_WARNING,
                    "%s'%s' and '%s' pin parts of one op, which goes to the later of their devices "
                    "in the list; to keep the parts apart, call ferry_onnx_expect_pins before the "
                    "model is applied",
                    second->place, first->pattern, second->pattern);
    }
}

static pin passed_copy(const pin_list *pins, int32_t origin) {
    pin copy = pins->items[origin];
    copy.origin = origin;
    copy.passed = true;
    copy.next = -1;
    return copy;
}

/* ---- Pins on names ---- */

static void add_passed(passing *job, const stand_in_link *link, int32_t origin, bool backward) {
    pin_list *pins = job->pins;
    pin added = passed_copy(pins, origin);
    added.entry = link->entry;
    added.backward = backward;
    added.next = map_find_name(&pins->passed_names, link->whole);
    for (int32_t at = added.next; at >= 0; at = pins->passed.items[at].next) {
        const pin *other = &pins->passed.items[at];
        if (other->entry == added.entry && other->backward == backward) {
            note_conflict(job, other, &added);
            if (other->device == added.device) {
                return;
            }
        }
    }
    (void)(VECTOR_PUSH(job->zone, &pins->passed, added) &&
           map_put_name(job->zone, &pins->passed_names, link->whole,
                        (int32_t)pins->passed.count - 1));
}

/* Passes a pin to the stand-ins of a name, and on to theirs. Returns whether it has any. */
/* NOLINTNEXTLINE(misc-no-recursion): it goes from a norm to that with a scale, and with a bias */
static bool pass_name(passing *job, int32_t origin, int32_t first, bool built, bool backward,
                      const stand_in_link *before) {
    bool any = false;
    for (int32_t at = first; at >= 0; at = job->next[at]) {
        const stand_in_link *link = &job->program->stand_ins.items[at];
        if (link->built != built || (before && (link <= before || link->entry != before->entry)) ||
            !pin_is_for_entry(&job->pins->items[origin], link->entry)) {
            continue;
        }
        any = true;
        /* Whoever names the stand-in itself knows of it. */
        if (map_find_name(&job->pins->names, link->whole) < 0) {
            add_passed(job, link, origin, backward);
            (void)pass_name(job, origin, map_find_name(&job->links, link->whole), true, backward,
                            link);
        }
    }
    return any;
}

static bool pass_exact(passing *job, int32_t origin, bool names_a_node) {
    const char *name = job->pins->items[origin].pattern;
    size_t length = forward_length(name);
    bool backward = name[length] != '\0';
    return pass_name(job, origin, map_find(&job->links, name, length), true, backward, NULL) ||
           (!names_a_node &&
            pass_name(job, origin, map_find(&job->links, name, unnumbered_length(name, length)),
                      false, backward, NULL));
}

static bool pass_glob(passing *job, int32_t origin, const char *const *gradients) {
    bool any = false;
    for (size_t at = 0; at < job->program->stand_ins.count; at++) {
        const stand_in_link *link = &job->program->stand_ins.items[at];
        const char *names[] = {link->loose, gradients[at]};
        for (size_t way = 0; gradients[at] && way < COUNT_OF(names); way++) {
            if (glob_matches(job->pins->items[origin].pattern, names[way])) {
                any |= pass_name(job, origin, (int32_t)at, true, way, NULL);
                any |= pass_name(job, origin, (int32_t)at, false, way, NULL);
            }
        }
    }
    return any;
}

/* ---- Pins on ops ---- */

static bool pass_op(passing *job, int32_t origin) {
    pin_list *pins = job->pins;
    pin added = passed_copy(pins, origin);
    added.ops = (op_selection){0};
    char *op = zone_string(job->zone, added.pattern);
    if (!op) {
        return false;
    }
    text_lower(op);
    if (!pin_names_ops(added.kind, op) ||
        !select_absorbing(job->zone, job->program, op, &added.ops) || !added.ops.count) {
        return false;
    }
    for (size_t at = 0; at < pins->passed_ops.count * added.ops.count; at++) {
        const pin *other = &pins->passed_ops.items[at / added.ops.count];
        const op_match *kind = &added.ops.items[at % added.ops.count];
        provenance from = {.imported = kind->imported, .backward = kind->gradient};
        if (selection_covers(&other->ops, NULL, &from)) {
            note_conflict(job, other, &added);
        }
    }
    return VECTOR_PUSH(job->zone, &pins->passed_ops, added);
}

bool loose_pins_pass(zone *zone, const ferry_program *program, pin_list *pins, int32_t *takers) {
    size_t count = program->stand_ins.count;
    passing job = {zone, program, pins, .next = zone_indices(zone, count)};
    const char **gradients = ZONE_ARRAY(zone, const char *, count); /* of each name's first link */
    for (size_t at = count; !zone->failed && at-- > 0;) {
        const char *loose = program->stand_ins.items[at].loose;
        int32_t next = job.next[at] = map_find_name(&job.links, loose);
        gradients[at] = next < 0 ? zone_format(zone, "%s_grad/", loose) : gradients[next];
        if (next >= 0) {
            gradients[next] = NULL;
        }
        (void)map_put_name(zone, &job.links, loose, (int32_t)at);
    }
    for (int32_t at = 0; count && !zone->failed && at < (int32_t)pins->count; at++) {
        const pin *pin = &pins->items[at];
        bool overruled = takers[at] >= 0 && takers[at] != at;
        bool passed = pass_op(&job, at);
        if (pin->kind != PIN_OP && pin->kind != PIN_COPY && !overruled) {
            passed |= pin_is_glob(pin) ? pass_glob(&job, at, gradients)
                                       : pass_exact(&job, at, takers[at] >= 0);
        }
        takers[at] = passed && takers[at] < 0 ? at : takers[at];
    }
    return !zone->failed;
}

/* ---- Finding ---- */

static const pin *later_device(const pin *best, const pin *other, const char *entry,
                               int32_t direct) {
    bool counts = pin_is_for_entry(other, entry) && (direct < 0 || other->origin < direct);
    return counts && (!best || other->device > best->device) ? other : best;
}

const pin *loose_pins_find(const pin_list *pins, const char *entry, const graph_node *node,
                           int32_t direct) {
    const pin *best = NULL;
    if (!node->provenance.imported) {
        return NULL;
    }
    for (int32_t at = map_find(&pins->passed_names, node->name, forward_length(node->name));
         at >= 0; at = pins->passed.items[at].next) {
        if (pins->passed.items[at].backward == node->provenance.backward) {
            best = later_device(best, &pins->passed.items[at], entry, direct);
        }
    }
    for (size_t at = 0; at < pins->passed_ops.count; at++) {
        if (selection_covers(&pins->passed_ops.items[at].ops, node->op, &node->provenance)) {
            best = later_device(best, &pins->passed_ops.items[at], entry, direct);
        }
    }
    return best;
}
