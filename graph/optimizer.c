/* Turning gradients into updates of state. */
#include "base/float_mode.h"
#include "graph/ops/collectives.h"
#include "graph/ops/families.h"
#include "graph/optimizer_settings.h"
#include "graph/program.h"

#include <ferry/ops.h>

#include <stdlib.h>

typedef struct update_rule {
    ferry_optimizer settings;
    ferry_value rates[FERRY_MAX_GROUPS + 1]; /* by group_of */
    ferry_value step;                        /* only if something needs it */
} update_rule;

/* A name stands for one learning rate and one count of steps. */
static void claim_name(ferry_entry *entry, const ferry_optimizer *settings, const char *rate_name) {
    ferry_program *program = entry->program;
    int32_t known = map_find_name(&program->variable_names, rate_name);
    const program_variable *rate = known < 0 ? NULL : program->variables.items[known];
    if (map_find_name(&entry->optimizer_names, rate_name) >= 0 ||
        (rate && rate->info.role == FERRY_ROLE_SCHEDULE &&
         rate->initializer.first != settings->learning_rate)) {
        build_fail(entry, "update",
                   "the optimizer '%s' is already in this entry, or has another learning rate; "
                   "give this one a name of its own",
                   settings->name);
    }
    (void)map_put_name(&program->zone, &entry->optimizer_names, rate_name, 0);
}

static bool counts_steps(const op_descriptor *op) {
    return op->input_count > 3 + op->extra_outputs;
}

static void begin_updates(ferry_entry *entry, update_rule *rule) {
    ferry_optimizer *settings = &rule->settings;
    const char *rate_name = build_name(entry, settings->name, "learning_rate");
    claim_name(entry, settings, rate_name);
    ferry_value rate = state_declare(entry, rate_name, FERRY_F32, FERRY_SCALAR,
                                     FERRY_FILLED(settings->learning_rate), FERRY_ROLE_SCHEDULE);
    bool scheduled = optimizer_has_schedule(settings);
    ferry_value factor = FERRY_NONE;
    if (scheduled || settings->rule || counts_steps(optimizer_ops[settings->algorithm])) {
        ferry_value step =
            state_declare(entry, build_name(entry, settings->name, "step"), FERRY_I64, FERRY_SCALAR,
                          FERRY_FILLED(0), FERRY_ROLE_SCHEDULE);
        factor = scheduled ? schedule_factor(settings, step) : factor;
        rule->step = ferry_add_(step, ferry_scalar(step, 1));
    }
    rule->rates[FERRY_MAX_GROUPS] = scheduled ? ferry_mul(rate, factor) : rate;
    for (size_t at = 0; at < group_count(settings->learning_rates); at++) {
        double own = settings->learning_rates[at].value, usual = settings->learning_rate;
        ferry_value value =
            usual > 0 ? ferry_mul(rate, ferry_scalar(rate, own / usual)) : ferry_scalar(rate, own);
        rule->rates[at] = scheduled ? ferry_mul(value, factor) : value;
    }
}

/* A complex tensor is trained as its real pairs. */
static ferry_value as_real(ferry_value x) {
    return ferry_type_of(x) == FERRY_C64 ? ferry_view_as_real(x) : x;
}

/* The factor that brings the gradients' joint norm down to `limit`, as PyTorch computes it. */
static ferry_value clipping_factor(const ferry_value *gradients, size_t count, double limit) {
    ferry_value total = FERRY_NONE;
    for (size_t at = 0; at < count; at++) {
        ferry_value squares =
            ferry_sum(ferry_mul(gradients[at], gradients[at]), FERRY_ALL_AXES, false);
        total = at ? ferry_add(total, ferry_cast(squares, ferry_type_of(total))) : squares;
    }
    ferry_value norm = ferry_add(ferry_sqrt(total), ferry_scalar(total, 1e-6));
    ferry_value ratio = ferry_div(ferry_scalar(total, limit), norm);
    return ferry_minimum(ratio, ferry_scalar(total, 1));
}

ferry_value ferry_slot(const ferry_update *update, const char *kind, ferry_value like) {
    if (!update || !kind || !*kind) {
        return build_fail(like.entry, "slot", "it needs an update, and a name for its kind");
    }
    ferry_entry *entry = update->parameter.entry;
    const char *name =
        build_name(entry, build_name(entry, update->optimizer->name, kind), update->name);
    return state_declare(entry, name, ferry_type_of(like), ferry_shape_of(like), FERRY_FILLED(0),
                         FERRY_ROLE_SLOT);
}

static void apply_algorithm(ferry_optimizer *settings, const ferry_update *update) {
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    const op_descriptor *op = optimizer_op(settings, update->weight_decay, attributes);
    ferry_value inputs[MAX_UPDATE_INPUTS] = {update->parameter, update->gradient};
    for (size_t at = 0; at < op->extra_outputs; at++) {
        inputs[2 + at] = ferry_slot(update, op->slots[at], update->parameter);
    }
    inputs[2 + op->extra_outputs] = update->learning_rate;
    inputs[3 + op->extra_outputs] = update->step;
    ferry_value results[MAX_OP_OUTPUTS];
    build_node(NULL, op, inputs, op->input_count, attributes, results);
    ferry_copy_(update->parameter, results[0]);
    for (size_t at = 1; at <= op->extra_outputs; at++) {
        ferry_copy_(inputs[at + 1], results[at]);
    }
}

static void apply_own_rule(const ferry_update *update) {
    ferry_entry *entry = update->parameter.entry;
    provenance outer = entry->provenance;
    int32_t before = handle_value(update->parameter);
    imported_op_begin(entry, update->optimizer->name, NULL);
    entry->provenance.update = true;
    update->optimizer->rule(update);
    if (handle_value(update->parameter) == before) {
        build_fail(entry, "rule", "it must write the parameter in place, as ferry_sub_ does");
    }
    entry->provenance = outer;
}

static void update(update_rule *rule, const char *name, ferry_value parameter,
                   ferry_value gradient) {
    ferry_optimizer *settings = &rule->settings;
    size_t decay = group_of(settings->weight_decays, name);
    ferry_update update = {settings,
                           name,
                           parameter,
                           gradient,
                           rule->rates[group_of(settings->learning_rates, name)],
                           rule->step,
                           decay < FERRY_MAX_GROUPS ? settings->weight_decays[decay].value
                                                    : settings->weight_decay};
    ferry_scope_begin(parameter.entry, name);
    if (settings->rule) {
        apply_own_rule(&update);
    } else {
        apply_algorithm(settings, &update);
    }
    ferry_scope_end(parameter.entry);
}

static void check_groups(const ferry_group *groups, const char *noun, const ferry_value *parameters,
                         size_t count) {
    for (size_t index = 0; index < group_count(groups); index++) {
        suggestion nearest = {.word = groups[index].glob};
        bool matches = false;
        for (size_t at = 0; !matches && at < count && ferry_state_of(parameters[at]); at++) {
            matches = glob_matches(nearest.word, ferry_state_of(parameters[at])->name);
            suggestion_offer(&nearest, ferry_state_of(parameters[at])->name);
        }
        if (!matches) {
            build_fail(parameters->entry, noun, "'%s' matches no trained parameter's whole name%s",
                       nearest.word, suggestion_phrase(&nearest).text);
        }
    }
}

/* The variable that a parameter's handle names, or NULL. */
static program_variable *variable_of(ferry_entry *entry, ferry_value parameter, size_t index) {
    if (parameter.entry != entry || !build_ok(parameter) || handle_of(parameter)->variable < 0) {
        build_fail(entry, "optimizer", "parameter %zu is not a state variable of this entry",
                   index);
        return NULL;
    }
    return entry->program->variables.items[handle_of(parameter)->variable];
}

ferry_value ferry_scale_loss(ferry_value loss, const ferry_optimizer *optimizer) {
    ferry_optimizer settings;
    if (!build_ok(loss) || !optimizer_read(loss.entry, optimizer, &settings) ||
        settings.loss_scale == 0) {
        return loss;
    }
    ferry_scope_begin(loss.entry, settings.name);
    loss = ferry_mul(loss, ferry_cast(loss_scale(loss.entry, &settings), ferry_type_of(loss)));
    ferry_scope_end(loss.entry);
    return loss;
}

static int compare_keys(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The ranks exchange gradients in the order of building. The backward pass completes them in the
 * reverse order of their parameters' first uses, which is also the same on every rank. */
static void average(ferry_entry *entry, const ferry_value *parameters, ferry_value *gradients,
                    size_t count, const ferry_optimizer *settings) {
    uint64_t *order = build_allocate(entry, count, sizeof *order);
    uint64_t *lateness = build_allocate(entry, entry->values.count, sizeof *lateness);
    if (!order || !lateness) {
        return;
    }
    for (size_t index = entry->nodes.count; index-- > 0;) {
        const entry_node *node = &entry->nodes.items[index];
        for (size_t at = 0; !node->op->view && at < node->input_count; at++) {
            lateness[entry->values.items[node->inputs[at]].buffer] = entry->nodes.count - index;
        }
    }
    for (size_t at = 0; at < count; at++) {
        if (!variable_of(entry, parameters[at], at)) {
            return;
        }
        order[at] = lateness[build_layout(parameters[at]).buffer] << 32 | at;
    }
    qsort(order, count, sizeof *order, compare_keys);
    for (size_t turn = 0; turn < count; turn++) {
        size_t at = (uint32_t)order[turn];
        const program_variable *variable = variable_of(entry, parameters[at], at);
        if (variable) {
            gradients[at] = build_all_reduce(gradients[at], variable->info.name, settings);
        }
    }
}

/* The whole batch's gradients as real numbers, without the loss scale. NULL on failure. */
static ferry_value *true_gradients(const ferry_value *parameters, const ferry_value *given,
                                   size_t count, const ferry_optimizer *settings) {
    ferry_entry *entry = parameters->entry;
    ferry_value *gradients = build_allocate(entry, count, sizeof *gradients);
    for (size_t at = 0; gradients && at < count; at++) {
        gradients[at] = as_real(given[at]);
    }
    if (gradients && entry->distributed) {
        average(entry, parameters, gradients, count, settings);
    }
    for (size_t at = 0; gradients && settings->loss_scale > 0 && at < count; at++) {
        ferry_value scale = ferry_cast(loss_scale(entry, settings), ferry_type_of(gradients[at]));
        gradients[at] = ferry_div(gradients[at], scale);
    }
    return gradients;
}

void ferry_apply_gradients(const ferry_value *parameters, const ferry_value *gradients,
                           size_t count, const ferry_optimizer *optimizer) {
    DEFAULT_FLOAT_MODE();
    const ferry_value *either = parameters ? parameters : gradients;
    ferry_entry *entry = count && either ? either->entry : NULL;
    update_rule rule = {0};
    if (!entry || !build_list_ok(entry, "optimizer", parameters, count) ||
        !build_list_ok(entry, "optimizer", gradients, count) ||
        !optimizer_read(entry, optimizer, &rule.settings)) {
        return;
    }
    ferry_scope_begin(entry, rule.settings.name);
    entry->precise = true;
    begin_updates(entry, &rule);
    gradients = true_gradients(parameters, gradients, count, &rule.settings);
    if (!gradients) {
        return;
    }
    double limit = rule.settings.clip_norm;
    ferry_value factor = limit > 0 ? clipping_factor(gradients, count, limit) : FERRY_NONE;
    for (size_t at = 0; at < count; at++) {
        program_variable *variable = variable_of(entry, parameters[at], at);
        if (!variable) {
            return;
        }
        ferry_value gradient = gradients[at];
        if (limit > 0) {
            gradient = ferry_mul(gradient, ferry_cast(factor, ferry_type_of(gradient)));
        }
        update(&rule, variable->info.name, as_real(parameters[at]), gradient);
        variable->info.trained = true;
        zone_trim(&entry->program->zone);
    }
    check_groups(rule.settings.learning_rates, "learning_rates", parameters, count);
    check_groups(rule.settings.weight_decays, "weight_decays", parameters, count);
    if (rule.settings.loss_scale > 0) {
        loss_scale_guard(gradients, count, &rule.settings);
    }
    entry->precise = false;
    ferry_scope_end(entry);
}

static bool has_quantized_weights(const ferry_program *program) {
    bool found = false;
    for (size_t at = 0; at < program->variables.count; at++) {
        const program_variable *variable = program->variables.items[at];
        found |= variable->imported && type_is(variable->info.type, TYPES_INTEGER);
    }
    return found;
}

gradient_list trainable_gradients(ferry_value loss, const ferry_optimizer *optimizer) {
    ferry_entry *entry = loss.entry;
    size_t used = entry ? entry->states.count : 0;
    ferry_value *parameters = build_allocate(entry, used, sizeof *parameters);
    ferry_value *gradients = build_allocate(entry, used, sizeof *gradients);
    const char **undecided = build_allocate(entry, used, sizeof *undecided);
    if (!entry || !parameters || !gradients || !undecided) {
        return (gradient_list){0};
    }
    size_t count = ferry_parameters(entry, parameters, used);
    autodiff(count ? ferry_scale_loss(loss, optimizer) : loss, parameters, count, gradients);
    size_t reached = 0;
    size_t undecided_count = 0;
    for (size_t at = 0; at < count; at++) {
        const program_variable *variable = variable_of(entry, parameters[at], at);
        if (gradients[at].id && variable && variable->undecided) {
            undecided[undecided_count++] = variable->info.name;
        } else if (gradients[at].id) {
            parameters[reached] = parameters[at];
            gradients[reached++] = gradients[at];
        }
    }
    if (undecided_count) {
        undecided_fail(entry, undecided, undecided_count);
    } else if (!reached) {
        build_fail(entry, "minimize", "the loss depends on no trainable parameter%s",
                   has_quantized_weights(entry->program)
                       ? "; quantised weights are frozen, so put a new last layer on the model "
                         "with --classes"
                       : "");
    }
    return (gradient_list){parameters, gradients, entry_ok(entry) ? reached : 0};
}

void ferry_minimize(ferry_value loss, const ferry_optimizer *optimizer) {
    gradient_list list = trainable_gradients(loss, optimizer);
    ferry_apply_gradients(list.parameters, list.gradients, list.count, optimizer);
}
