/* The copies between entries. Another entry, a write or a failure may leave a variable's newest
 * value in any of its slots, so an entry's repairs are tried from every set of them. */
#include "executor/verify.h"

/* A residence's variable, and the one that it is converted from, which may be itself. */
typedef struct repaired {
    const plan *plan;
    const plan_residence *residence;
    int32_t own, origin;
} repaired;

static bool has_slot(const repaired *pass, int32_t variable, int32_t memory) {
    return (variable == pass->own || variable == pass->origin) &&
           pass->plan->variables.items[variable].memories & device_bit(memory);
}

/* A copy has the host at one end, and leads nowhere that the entry does not need. */
static bool is_well_formed(const repaired *pass, const plan_repair *repair) {
    int32_t host = pass->plan->devices->cpu;
    if (!has_slot(pass, repair->source, repair->from) ||
        !has_slot(pass, repair->target, repair->to)) {
        return false;
    }
    if (repair->source != repair->target) {
        return repair->target == pass->own && repair->from == host && repair->to == host;
    }
    return repair->from == host ? repair->to != host && repair->target == pass->own &&
                                      pass->residence->needs & device_bit(repair->to)
                                : repair->to == host;
}

static bool arrives(const repaired *pass, device_mask origin, device_mask own) {
    device_mask current[] = {origin, own};
    for (size_t at = 0; at < pass->residence->repairs.count; at++) {
        const plan_repair *repair = &pass->residence->repairs.items[at];
        device_mask *target = &current[repair->target == pass->own];
        if (repair_applies(repair, current[repair->source == pass->own], *target)) {
            *target |= device_bit(repair->to);
        }
    }
    return !(pass->residence->needs & ~current[1]);
}

static bool always_arrives(const repaired *pass) {
    device_mask slots = pass->plan->variables.items[pass->origin].memories;
    bool always = true;
    for (device_mask some = slots; some; some = (some - 1) & slots) {
        always &= arrives(pass, some, pass->origin == pass->own ? some : 0);
    }
    return always;
}

ferry_status verify_repairs(const plan *plan, const entry_plan *entry, zone *scratch,
                            ferry_error *error) {
    const plan_variable *variables = plan->variables.items;
    bool *updated = ZONE_ARRAY(scratch, bool, plan->variables.count);
    if (!updated) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < entry->residences.count; at++) {
        updated[entry->residences.items[at].variable] |= entry->residences.items[at].updater >= 0;
    }
    for (size_t index = 0; index < entry->residences.count; index++) {
        const plan_residence *residence = &entry->residences.items[index];
        int32_t own = residence->variable;
        repaired pass = {plan, residence, own,
                         variables[own].whole ? variables[own].whole - 1 : own};
        const char *name = variables[own].info.name;
        /* Nothing is repaired between two steps of one entry. */
        if (pass.origin != own &&
            (updated[own] || updated[pass.origin] || variables[pass.origin].half != own + 1)) {
            return REJECT(error, "the converted copy of '%s' would go stale", name);
        }
        for (size_t at = 0; at < residence->repairs.count; at++) {
            if (!is_well_formed(&pass, &residence->repairs.items[at])) {
                return REJECT(error, "repair %zu of '%s' is no copy that the entry needs", at,
                              name);
            }
        }
        if (!always_arrives(&pass)) {
            return REJECT(error, "after another entry, '%s' may not be where this one needs it",
                          name);
        }
    }
    return FERRY_OK;
}
