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
    ferry_value learning_rate;
    ferry_value step; /* Adam's alone */
} update_rule;

static bool is_fraction(double number) {
    return number >= 0 && number < 1;
}

static bool is_size(double number) {
    return number >= 0 && isfinite(number);
}

static bool read_settings(ferry_entry *entry, const ferry_optimizer *given, ferry_optimizer *own) {
    DEFAULT_FLOAT_MODE();
    if (!given || !copy_sized_struct(own, sizeof *own, given) ||
        (unsigned)own->algorithm > FERRY_ADAMW) {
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
    const char *rate_name = build_name(entry, settings->name, "learning_rate");
    claim_name(entry, settings, rate_name);
    rule->learning_rate = state_declare(entry, rate_name, FERRY_F32, FERRY_SCALAR,
                                        FERRY_FILLED(settings->learning_rate), FERRY_ROLE_SCHEDULE);
    if (settings->algorithm == FERRY_ADAM || settings->algorithm == FERRY_ADAMW) {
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
    const ferry_optimizer *settings = &rule->settings;
    ferry_value inputs[6] = {parameter, gradient};
    size_t count = 2;
    const op_descriptor *op = &op_sgd;
    ferry_attribute attributes[4] = {REAL(settings->weight_decay)};
    if (settings->algorithm == FERRY_MOMENTUM) {
        op = &op_momentum;
        inputs[count++] = slot(rule, "velocity", name, parameter);
        attributes[0] = REAL(settings->momentum);
        attributes[1] = INTEGER(settings->nesterov);
        attributes[2] = REAL(settings->weight_decay);
    } else if (settings->algorithm != FERRY_SGD) {
        op = settings->algorithm == FERRY_ADAM ? &op_adam : &op_adamw;
        inputs[count++] = slot(rule, "mean", name, parameter);
        inputs[count++] = slot(rule, "variance", name, parameter);
        attributes[0] = REAL(settings->beta1);
        attributes[1] = REAL(settings->beta2);
        attributes[2] = REAL(settings->epsilon);
        attributes[3] = REAL(settings->weight_decay);
    }
    inputs[count++] = rule->learning_rate;
    if (rule->step.id) {
        inputs[count++] = rule->step;
    }
    ferry_value results[MAX_OP_OUTPUTS];
    ferry_scope_begin(parameter.entry, name);
    build_node(NULL, op, inputs, count, attributes, results);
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
            lateness[entry->values.items[node->inputs[at]].layout.buffer] =
                entry->nodes.count - index;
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
    }
    if (rule.settings.loss_scale > 0) {
        loss_scale_guard(gradients, count, &rule.settings);
    }
    entry->precise = false;
    ferry_scope_end(entry);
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
        build_fail(entry, "minimize", "the loss depends on no trainable parameter");
    }
    return (gradient_list){parameters, gradients, entry_ok(entry) ? reached : 0};
}

void ferry_minimize(ferry_value loss, const ferry_optimizer *optimizer) {
    gradient_list list = trainable_gradients(loss, optimizer);
    ferry_apply_gradients(list.parameters, list.gradients, list.count, optimizer);
}
