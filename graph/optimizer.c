/* Turning gradients into updates of state. */
#include "base/float_mode.h"
#include "graph/ops/collectives.h"
#include "graph/ops/families.h"
#include "graph/program.h"

#include <ferry/ops.h>

#include <math.h>
#include <stdlib.h>

typedef struct update_rule {
    ferry_optimizer settings;
    const op_descriptor *op;
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    ferry_value learning_rate;
    ferry_value step; /* only for an op that takes it */
} update_rule;

/* ---- Settings ---- */

/* NULL for an unknown one. */
static const op_descriptor *op_of_algorithm(ferry_algorithm algorithm) {
    size_t at = 0;
    while (optimizer_ops[at] && at != (size_t)algorithm) {
        at++;
    }
    return optimizer_ops[at];
}

const char *ferry_algorithm_name(ferry_algorithm algorithm) {
    const op_descriptor *op = op_of_algorithm(algorithm);
    return op ? op->name : NULL;
}

double ferry_algorithm_learning_rate(ferry_algorithm algorithm) {
    const op_descriptor *op = op_of_algorithm(algorithm);
    return op ? op->learning_rate : 0;
}

/* The member that an attribute stands for, or NULL for the one flag. */
static double *setting_named(ferry_optimizer *settings, const char *name) {
    const struct {
        const char *name;
        double *member;
    } members[] = {{"momentum", &settings->momentum},
                   {"beta1", &settings->beta1},
                   {"beta2", &settings->beta2},
                   {"epsilon", &settings->epsilon},
                   {"weight_decay", &settings->weight_decay}};
    for (size_t at = 0; at < COUNT_OF(members); at++) {
        if (strcmp(members[at].name, name) == 0) {
            return members[at].member;
        }
    }
    return NULL;
}

static void take_defaults(ferry_optimizer *settings, const op_descriptor *op) {
    for (size_t at = 0; op && at < op_attribute_count(op); at++) {
        double *setting = setting_named(settings, op->attributes[at].name);
        if (setting) {
            *setting = op->attributes[at].usual;
        }
    }
}

ferry_optimizer ferry_optimizer_defaults(ferry_algorithm algorithm, double learning_rate) {
    ferry_optimizer settings = {sizeof settings, algorithm, learning_rate, .name = "optimizer"};
    /* Checkpoints also hold the settings that their algorithm does not use. */
    take_defaults(&settings, optimizer_ops[FERRY_MOMENTUM]);
    take_defaults(&settings, optimizer_ops[FERRY_ADAM]);
    take_defaults(&settings, op_of_algorithm(algorithm));
    return settings;
}

static bool is_fraction(double number) {
    return number >= 0 && number < 1;
}

static bool is_size(double number) {
    return number >= 0 && isfinite(number);
}

static bool read_settings(ferry_entry *entry, const ferry_optimizer *given, ferry_optimizer *own) {
    DEFAULT_FLOAT_MODE();
    if (!given || !copy_sized_struct(own, sizeof *own, given) || !op_of_algorithm(own->algorithm)) {
        build_fail(entry, "optimizer", "its settings must start from ferry_optimizer_defaults");
        return false;
    }
    own->name = own->name && *own->name ? own->name : "optimizer";
    if (!is_size(own->learning_rate) || !is_size(own->momentum) || !is_size(own->epsilon) ||
        !is_size(own->weight_decay) || !is_size(own->clip_norm) || !is_size(own->loss_scale)) {
        build_fail(entry, own->name,
                   "the learning rate, momentum, epsilon, weight decay, clipping norm and loss "
                   "scale must be finite and not negative");
    } else if (!is_fraction(own->beta1) || !is_fraction(own->beta2)) {
        build_fail(entry, own->name, "the betas must lie in [0, 1)");
    }
    return entry_ok(entry);
}

/* ---- Updates ---- */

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

static void begin_updates(ferry_entry *entry, update_rule *rule) {
    const ferry_optimizer *settings = &rule->settings;
    const op_descriptor *op = rule->op = op_of_algorithm(settings->algorithm);
    for (size_t at = 0; at < op_attribute_count(op); at++) {
        const double *setting = setting_named(&rule->settings, op->attributes[at].name);
        rule->attributes[at] = setting ? REAL(*setting) : INTEGER(settings->nesterov);
    }
    const char *rate_name = build_name(entry, settings->name, "learning_rate");
    claim_name(entry, settings, rate_name);
    rule->learning_rate = state_declare(entry, rate_name, FERRY_F32, FERRY_SCALAR,
                                        FERRY_FILLED(settings->learning_rate), FERRY_ROLE_SCHEDULE);
    if (op->input_count > 3 + op->extra_outputs) {
        ferry_value step =
            state_declare(entry, build_name(entry, settings->name, "step"), FERRY_I64, FERRY_SCALAR,
                          FERRY_FILLED(0), FERRY_ROLE_SCHEDULE);
        rule->step = ferry_add_(step, ferry_scalar(step, 1));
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

static ferry_value slot(const update_rule *rule, const char *kind, const char *parameter,
                        ferry_value like) {
    ferry_entry *entry = like.entry;
    const char *name = build_name(entry, build_name(entry, rule->settings.name, kind), parameter);
    return state_declare(entry, name, ferry_type_of(like), ferry_shape_of(like), FERRY_FILLED(0),
                         FERRY_ROLE_SLOT);
}

static void update(const update_rule *rule, const char *name, ferry_value parameter,
                   ferry_value gradient) {
    const op_descriptor *op = rule->op;
    ferry_value inputs[MAX_UPDATE_INPUTS] = {parameter, gradient};
    for (size_t at = 0; at < op->extra_outputs; at++) {
        inputs[2 + at] = slot(rule, op->slots[at], name, parameter);
    }
    inputs[2 + op->extra_outputs] = rule->learning_rate;
    inputs[3 + op->extra_outputs] = rule->step;
    ferry_value results[MAX_OP_OUTPUTS];
    ferry_scope_begin(parameter.entry, name);
    build_node(NULL, op, inputs, op->input_count, rule->attributes, results);
    ferry_copy_(parameter, results[0]);
    for (size_t at = 1; at <= op->extra_outputs; at++) {
        ferry_copy_(inputs[at + 1], results[at]);
    }
    ferry_scope_end(parameter.entry);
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
    if (!build_ok(loss) || !read_settings(loss.entry, optimizer, &settings) ||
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
        !read_settings(entry, optimizer, &rule.settings)) {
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
    size_t count = 0;
    for (size_t at = 0; at < used; at++) {
        const entry_state *state = &entry->states.items[at];
        const program_variable *variable = entry->program->variables.items[state->variable];
        if (variable->trainable && type_is(variable->info.type, TYPES_FLOAT | TYPES_COMPLEX)) {
            parameters[count++] = (ferry_value){entry, state->handle};
        }
    }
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
