/* A tensor's role, from the file's marks or, where it has none, from its use, name and values. */
#include "formats/onnx/roles.h"

#include "formats/onnx/call.h"

#include <math.h>
#include <string.h>

/* Exporters write masks with infinities, or with zeros and numbers below this. */
static const double MASK_LEVEL = -9999;

typedef struct evidence {
    const ferry_onnx *model;
    file_marks marks;
    const tensor_use *uses;
    bool *statistics, *merged;  /* for each tensor */
    int32_t *whole_reads;       /* likewise: by nodes that take more than a slice or the shape */
    bool optimised;             /* by ONNX Runtime, which leaves no trace of a merge */
    bool *copied;               /* for each tensor: like nodes of two modules read it */
    const Onnx__Node **readers; /* likewise: the first */
} evidence;

/* ---- Values ---- */

typedef struct summary {
    double least, greatest;
    bool is_mask;
} summary;

static summary summarise(const ferry_onnx_tensor *tensor) {
    summary found = {INFINITY, -INFINITY, true};
    for (int64_t i = 0, count = ferry_shape_count(&tensor->shape); i < count; i++) {
        double number = element_real(tensor->type, tensor->data, i);
        found.least = number < found.least ? number : found.least;
        found.greatest = number > found.greatest ? number : found.greatest;
        found.is_mask &= number == 0 || number < MASK_LEVEL;
    }
    found.is_mask =
        (found.is_mask && found.least < 0) || isinf(found.least) || isinf(found.greatest);
    return found;
}

static bool is_filled_with(const ferry_onnx_tensor *tensor, double number) {
    summary values = summarise(tensor);
    return values.least == number && values.greatest == number;
}

/* Position 0 has a cosine of exactly 1, which no learnt table has as its greatest element. */
static bool is_sinusoid(const ferry_onnx_tensor *tensor) {
    summary values = summarise(tensor);
    return values.greatest == 1 && values.least >= -1 && values.least < 1;
}

/* ---- Marks ---- */

/* Whether PyTorch names the result of an op so, and that op keeps each element exactly once. */
static bool names_a_view(const char *name, size_t length) {
    while (length > 0 && strchr("_0123456789", name[length - 1])) {
        length--;
    }
    return word_position("val t transpose permute view _unsafe_view reshape squeeze unsqueeze "
                         "clone alias slice select split getitem cat",
                         name, length) >= 0;
}

/* The exporter's optimiser computed the tensor from those in a list like "['fc.weight', 'val_3']".
 * Training it is the same as training them only if it is a rearrangement, and their only copy. */
static tensor_role role_of_folded(const evidence *work, const onnx_port *weight, const char *list) {
    const ferry_onnx_tensor *tensor = &weight->info;
    /* At an exported batch of 1, this is how a class token is repeated for each row. */
    bool for_one_row = glob_matches("expand*", tensor->name) && tensor->shape.dims[0] == 1;
    bool exact = for_one_row || names_a_view(tensor->name, strlen(tensor->name));
    bool of_parameter = false;
    bool of_stored = false;
    for (const char *name = NULL; (name = strchr(list, '\''));) {
        size_t length = strcspn(++name, "'");
        list = name + length + (name[length] != '\0');
        int32_t state = map_find(&work->marks.state_names, name, length);
        if (state >= 0 && work->marks.states.items[state].is_parameter) {
            of_parameter = true;
            of_stored |= map_find(&work->model->names, name, length) >= 0;
        } else {
            exact &= state < 0 && names_a_view(name, length);
        }
    }
    /* The zeros that stand for a missing bias take their shape from the weight. */
    if (!of_parameter || (of_stored && is_filled_with(tensor, 0))) {
        return ROLE_FIXED;
    }
    return exact && !of_stored && !work->merged[weight->tensor] ? ROLE_WEIGHT : ROLE_UNDECIDED;
}

static bool find_marked_role(const evidence *work, const onnx_port *weight, tensor_role *role) {
    const char *name = weight->info.name;
    const Onnx__Tensor *stored = work->model->tensors.items[weight->tensor].initializer;
    const char *own = mark_among(stored->marks, stored->n_marks, MARK_ROLE);
    const char *kind = mark_of_tensor(&work->marks, name, MARK_KIND);
    const char *sources = mark_of_tensor(&work->marks, name, MARK_FOLDED_FROM);
    int32_t state = map_find_name(&work->marks.state_names, name);
    if (own) {
        *role = strcmp(own, "parameter") == 0 ? ROLE_WEIGHT
                : strcmp(own, "frozen") == 0  ? ROLE_FROZEN_WEIGHT
                                              : ROLE_FIXED;
    } else if (state >= 0 || (kind && strcmp(kind, "USER_INPUT") != 0)) {
        bool trains =
            state >= 0 ? work->marks.states.items[state].is_parameter : !strcmp(kind, "PARAMETER");
        *role = !trains ? ROLE_FIXED : work->merged[weight->tensor] ? ROLE_UNDECIDED : ROLE_WEIGHT;
    } else if (sources && work->marks.states.count > 0) {
        *role = role_of_folded(work, weight, sources);
    } else {
        return false;
    }
    return true;
}

/* Whether the node's call shows that it reads the tensor in place of an equal one. */
static bool reads_for_another(const evidence *work, const onnx_node *node, const char *tensor) {
    const char *call = torch_call(node->source);
    if (!call) {
        return false;
    }
    if (map_find_name(&work->marks.state_names, tensor) >= 0) {
        bool others = false;
        for (const torch_state *state; (state = torch_next_state(&work->marks, &call));) {
            if (strcmp(state->name, tensor) == 0) {
                return false;
            }
            others = true;
        }
        return others;
    }
    bool is_argument = name_is_made_up(tensor);
    while (!is_argument && (call = strchr(call, '%'))) {
        size_t length = strcspn(++call, ",)]}%");
        is_argument = length == strlen(tensor) && memcmp(call, tensor, length) == 0;
    }
    return !is_argument;
}

static void mark_merged(const evidence *work) {
    const ferry_onnx *model = work->model;
    for (size_t index = 0; index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        for (size_t i = 0; i < node->input_count; i++) {
            int32_t input = node->inputs[i];
            const onnx_tensor *tensor = input == ABSENT ? NULL : &model->tensors.items[input];
            if (tensor && tensor->weight != ABSENT && tensor->uses > 1) {
                work->whole_reads[input] +=
                    !node_is(node, "Slice") && !has_input_bit(node->op->shape_only, i);
                work->merged[input] |= reads_for_another(work, node, tensor->name);
                const Onnx__Node *first = work->readers[input];
                work->readers[input] = first ? first : node->source;
                work->copied[input] |=
                    first && node->source && first != node->source &&
                    !nodes_share_module(first, node->source) &&
                    names_are_alike(or_empty(first->name), or_empty(node->source->name));
            }
        }
    }
}

/* ---- Without marks ---- */

static tensor_role guess_role(const evidence *work, const onnx_port *weight) {
    const ferry_onnx_tensor *tensor = &weight->info;
    const Onnx__Tensor *stored = work->model->tensors.items[weight->tensor].initializer;
    tensor_use use = work->uses[weight->tensor];
    bool from_pytorch = model_is_from_pytorch(work->model);
    bool made_up = name_is_made_up(tensor->name);
    bool single = ferry_shape_count(&tensor->shape) <= 1;
    if (name_is_of_literal(tensor->name) || (use != USE_LAYER && summarise(tensor).is_mask)) {
        return ROLE_FIXED;
    }
    if (tensor->shape.rank > 1 && name_is_of_positions(tensor->name) && is_sinusoid(tensor)) {
        return ROLE_UNDECIDED;
    }
    /* tf2onnx merges equal tensors without a trace, so this may be one layer's or several. */
    if (strcmp(or_empty(work->model->file->producer), "tf2onnx") == 0 && stored->n_dims > 0 &&
        work->whole_reads[weight->tensor] > 1 && tensor_is_uniform(stored) &&
        (use >= USE_SHIFT || name_is_of_weight(tensor->name, stored))) {
        return ROLE_UNDECIDED;
    }
    if (work->optimised && (name_is_of_formula(tensor->name, single) ||
                            (work->copied[weight->tensor] && use >= USE_SHIFT))) {
        return ROLE_UNDECIDED;
    }
    if (name_is_of_weight(tensor->name, stored)) {
        return ROLE_WEIGHT;
    }
    /* A layer without a scale, a bias or a first state is exported with ones or zeros for them. */
    if (made_up && (use == USE_NORM || use == USE_FIRST_STATE) &&
        (is_filled_with(tensor, 0) || is_filled_with(tensor, 1))) {
        return ROLE_FIXED;
    }
    if (use >= USE_NORM || (use == USE_SHIFT && tensor_is_vector(stored))) {
        return name_casts_doubt(tensor->name, from_pytorch) ? ROLE_UNDECIDED : ROLE_WEIGHT;
    }
    /* Only PyTorch keeps a model's literals apart from its parameters and buffers. */
    return single && (made_up || !from_pytorch) ? ROLE_FIXED : ROLE_UNDECIDED;
}

static void mark_statistics(const evidence *work) {
    const ferry_onnx *model = work->model;
    for (size_t index = 0; index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        for (size_t i = 3; node_is(node, "BatchNormalization") && i < 5; i++) {
            work->statistics[node->inputs[i]] = !model->tensors.items[node->inputs[i]].varies;
        }
    }
    model_mark_sources(model, work->statistics, true);
}

tensor_role *roles_find(const ferry_onnx *model, zone *zone) {
    size_t count = model->tensors.count;
    evidence work = {model,
                     .uses = uses_find(model, zone),
                     .statistics = ZONE_ARRAY(zone, bool, count),
                     .merged = ZONE_ARRAY(zone, bool, count),
                     .whole_reads = ZONE_ARRAY(zone, int32_t, count),
                     .optimised = model_was_optimised(model),
                     .copied = ZONE_ARRAY(zone, bool, count),
                     .readers = ZONE_ARRAY(zone, const Onnx__Node *, count)};
    tensor_role *roles = ZONE_ARRAY(zone, tensor_role, count);
    if (!marks_read(zone, model->file->graph, &work.marks)) {
        return NULL;
    }
    mark_statistics(&work);
    mark_merged(&work);
    for (size_t i = 0; i < model->weights.count; i++) {
        const onnx_port *weight = &model->weights.items[i];
        tensor_role *role = &roles[weight->tensor];
        if (model->tensors.items[weight->tensor].part) {
            *role = ROLE_QUANTIZED;
        } else if (work.statistics[weight->tensor]) {
            *role = ROLE_STATISTIC;
        } else if (!weight->info.data) {
            *role = ROLE_WEIGHT; /* of a new last layer */
        } else if (!find_marked_role(&work, weight, role)) {
            *role = guess_role(&work, weight);
        }
    }
    return roles;
}
