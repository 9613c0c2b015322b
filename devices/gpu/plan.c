#include "devices/gpu/plan.h"

#include "base/element.h"
#include "devices/gpu/expressions.h"

#include <inttypes.h>
#include <string.h>

enum {
    KNOWN_VERSION = 1, /* of every op here */
    /* A smaller launch takes about as long whatever its code, and so shares a kernel. */
    LEAST_SPECIALIZED_ITEMS = 4096
};

/* ---- Choosing a planner ---- */

static const gpu_planner *find_in(const gpu_planner *family, const char *op) {
    while (family->op && strcmp(family->op, op) != 0) {
        family++;
    }
    return family->op ? family : NULL;
}

static const gpu_planner *find_planner(const char *op) {
    static const gpu_planner *const families[] = {
        attention_planners, indexing_planners, norm_planners,   product_planners,
        reduce_planners,    softmax_planners,  weight_planners, window_planners};
    const gpu_planner *planner = NULL;
    for (size_t at = 0; !planner && at < COUNT_OF(families); at++) {
        planner = find_in(families[at], op);
    }
    return planner;
}

/* Empty axes count as 1, so that the product of any of the axes fits. */
static bool fits_an_int(const ferry_operand *operand) {
    double count = 1, span = 0;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        double length = operand->shape.dims[axis] ? (double)operand->shape.dims[axis] : 1;
        double stride = (double)operand->strides[axis];
        count *= length;
        span += (length - 1) * (stride < 0 ? -stride : stride);
    }
    return count <= MOST_ELEMENTS && span <= MOST_ELEMENTS;
}

bool gpu_formula(const gpu_runtime *gpu, const ferry_node *node, ferry_formula *formula) {
    return gpu->host->formula_of(gpu->host, node, formula) && has_expressions(formula);
}

/* Products, elementwise ops and moves take f16 and bf16. The rest gain little from them and lose
 * digits, so under such a precision they stay in f32. */
static bool takes_narrow_types(const gpu_runtime *gpu, const ferry_node *node) {
    static const char *const ops[] = {
        "matmul", "conv",      "conv_input_grad", "conv_weight_grad", "write_view",        "concat",
        "pad",    "embedding", "gather",          "gather_elements",  "dequantized_matmul"};
    ferry_formula formula;
    bool takes = !find_planner(node->op) && !(gpu_formula(gpu, node, &formula) && formula.update);
    for (size_t at = 0; at < COUNT_OF(ops); at++) {
        takes |= strcmp(node->op, ops[at]) == 0;
    }
    /* The other ops on stored weights take only those in such a type. */
    takes |= find_in(weight_planners, node->op) && node->outputs->type == FERRY_F32;
    return takes && !node->custom;
}

bool gpu_can_plan(const gpu_runtime *gpu, const ferry_node *node, ferry_error *why) {
    const gpu_planner *planner = find_planner(node->op);
    ferry_tiling tiling;
    ferry_formula formula;
    if (gpu->build_failure) {
        error_format(why, FERRY_OK, "%s", gpu->build_failure);
        return false;
    }
    if (node->custom ? !custom_kernel(gpu, node, &tiling, why)
                     : !planner && !has_expression(node->op) && !gpu_formula(gpu, node, &formula)) {
        return false;
    }
    if (node->version != KNOWN_VERSION) {
        error_format(why, FERRY_OK, "it knows only version %d", KNOWN_VERSION);
        return false;
    }
    for (size_t at = 0; at < node->input_count + node->output_count; at++) {
        size_t inputs = node->input_count;
        const ferry_operand *operand =
            at < inputs ? &node->inputs[at] : &node->outputs[at - inputs];
        if (type_is(operand->type, TYPES_NARROW) && !takes_narrow_types(gpu, node)) {
            error_format(why, FERRY_OK, "it takes no %s there", kernel_type(operand->type));
            return false;
        }
        if (!fits_an_int(operand)) {
            error_format(why, FERRY_OK, "a tensor has more than 2^30 elements");
            return false;
        }
    }
    return true;
}

static bool fits_buffers(const gpu_plan *plan) {
    uint64_t most = plan->gpu->limits.largest_buffer;
    bool fits = plan->workspace_size <= most;
    for (size_t at = 0; at < plan->region->binding_count; at++) {
        fits &= plan->region->buffers[at].size <= most;
    }
    return fits || !most;
}

ferry_status gpu_plan_region(gpu_plan *plan, ferry_error *error) {
    plan->node = plan->region->nodes[0];
    const gpu_planner *planner = find_planner(plan->node->op);
    ferry_formula formula;
    if (plan->node->custom) {
        plan_custom(plan);
    } else if (planner) {
        planner->plan(plan);
    } else if (gpu_formula(plan->gpu, plan->node, &formula) && formula.update) {
        plan_updates(plan);
    } else {
        plan_elementwise(plan);
    }
    if (!fits_buffers(plan)) {
        plan->refusal = "a tensor is larger than one of its buffers can be";
    }
    if (plan->zone->failed) {
        return FAIL_MEMORY(error);
    }
    if (plan->failure) {
        return FAIL(error, FERRY_ERROR_DEVICE, "%s", plan->failure);
    }
    return plan->refusal ? FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s", plan->refusal) : FERRY_OK;
}

/* ---- Dispatches ---- */

bool plan_specializes(const gpu_plan *plan, int64_t items) {
    return plan->gpu->specializes && items >= LEAST_SPECIALIZED_ITEMS;
}

/* Parameters hold only 4-byte members, so their words can stand for them. */
static const char *known_parameters(gpu_plan *plan, const void *parameters, size_t size) {
    gpu_text text = {.zone = plan->zone};
    text_add(&text, "{ union { u32 words[%zu]; type all; } known = {{", size / sizeof(uint32_t));
    for (size_t at = 0; at < size; at += sizeof(uint32_t)) {
        uint32_t word = 0;
        memcpy(&word, (const char *)parameters + at, sizeof word);
        text_add(&text, "%" PRIu32 "u,", word);
    }
    text_add(&text, "}}; p = known.all; }");
    return text_of(&text);
}

static const char *unit_text(gpu_plan *plan, gpu_code code, int64_t items, const void *parameters,
                             size_t parameter_size) {
    if (!code.source) {
        return code.definitions;
    }
    const char *known = plan_specializes(plan, items) && !code.generic
                            ? known_parameters(plan, parameters, parameter_size)
                            : "";
    const char *lines = text_format(plan->zone, "WANT_%s\nSPECIALIZE(type) %s\n%s", code.name,
                                    known, code.definitions ? code.definitions : "");
    gpu_text text = {.zone = plan->zone};
    for (const char *line = lines; *line; line = strchr(line, '\n') + 1) {
        text_add(&text, "#define %.*s\n", (int)strcspn(line, "\n"), line);
    }
    text_add(&text, "%s", code.source);
    for (const char *line = lines; *line; line = strchr(line, '\n') + 1) {
        text_add(&text, "#undef %.*s\n", (int)strcspn(line, " (\n"), line);
    }
    return text_of(&text);
}

void plan_dispatch(gpu_plan *plan, gpu_dispatch dispatch, const gpu_place *places,
                   size_t place_count) {
    dispatch.first_place = plan->places.count;
    dispatch.place_count = place_count;
    for (size_t at = 0; at < place_count; at++) {
        (void)VECTOR_PUSH(plan->zone, &plan->places, places[at]);
    }
    (void)VECTOR_PUSH(plan->zone, &plan->dispatches, dispatch);
}

void plan_launch(gpu_plan *plan, gpu_code code, int64_t teams, int team, const void *parameters,
                 size_t parameter_size, const gpu_place *places, size_t place_count) {
    if (place_count > MOST_KERNEL_BUFFERS ||
        place_count * BUFFER_ARGUMENT_SIZE + parameter_size > plan->gpu->limits.argument_size) {
        plan->refusal = "its kernel would take too many arguments";
    }
    const char *text =
        teams ? unit_text(plan, code, teams * team, parameters, parameter_size) : NULL;
    if (!text || plan->refusal || plan->zone->failed) {
        return;
    }
    gpu_dispatch dispatch = {.unit = gpu_library_add(plan->gpu, code.name, text),
                             .teams = (size_t)teams,
                             .team = (size_t)team,
                             .parameter_size = parameter_size};
    plan->zone->failed |= dispatch.unit < 0;
    memcpy(&dispatch.parameters, parameters, parameter_size);
    plan_dispatch(plan, dispatch, places, place_count);
}

gpu_result plan_plain_result(gpu_plan *plan, gpu_place to, ferry_type type) {
    return (gpu_result){
        text_format(
            plan->zone,
            "RESULT BUFFER(y)\nEMIT(index, value) { BIND(%s, y); y[index] = to_%s(value); }\n",
            kernel_type(type), kernel_type(type)),
        zone_copy(plan->zone, &to, sizeof to), 1};
}

void plan_launch_to(gpu_plan *plan, gpu_result result, gpu_code code, int64_t teams, int team,
                    const void *parameters, size_t parameter_size, const gpu_place *places,
                    size_t place_count) {
    gpu_place *all = ZONE_ARRAY(plan->zone, gpu_place, place_count + result.place_count);
    if (!all || !result.places) {
        return;
    }
    memcpy(all, places, place_count * sizeof *all);
    memcpy(all + place_count, result.places, result.place_count * sizeof *all);
    code.definitions = text_format(plan->zone, "%s%s", result.definitions, code.definitions);
    plan_launch(plan, code, teams, team, parameters, parameter_size, all,
                place_count + result.place_count);
}

/* ---- Libraries ---- */

/* Only a library that is absent, and that the user did not insist on, can be done without. */
static bool start_blas(gpu_plan *plan) {
    gpu_runtime *gpu = plan->gpu;
    ferry_error why;
    ferry_status status =
        gpu->blas_started ? FERRY_OK : gpu->backend->start_blas((ferry_device *)gpu, &why);
    if (status == FERRY_ERROR_UNSUPPORTED && gpu->blas == BLAS_AUTO) {
        log_message(&gpu->hooks, FERRY_LOG_WARNING, "Ferry's own kernel will multiply matrices: %s",
                    why.message);
        gpu->blas = BLAS_NEVER;
    } else if (status != FERRY_OK) {
        plan->failure = text_format(plan->zone, "%s", why.message);
    }
    gpu->blas_started = status == FERRY_OK;
    return gpu->blas_started;
}

bool plan_wants_library(const gpu_plan *plan, double work) {
    const gpu_runtime *gpu = plan->gpu;
    ferry_type type = plan->node->outputs->type;
    return work > 0 && (type == FERRY_F32 || type_is(type, gpu->library_types)) &&
           (gpu->blas == BLAS_ALWAYS ||
            (gpu->blas == BLAS_AUTO && work >= gpu->backend->least_library_work));
}

bool plan_wants_blas(gpu_plan *plan, const gpu_gemm *gemm) {
    double work = (double)gemm->rows * gemm->columns * gemm->depth;
    work *= plan->gpu->backend->multiplies_batches ? gemm->batches : gemm->batches > 0;
    return plan_wants_library(plan, work) && start_blas(plan);
}

void plan_gemm(gpu_plan *plan, gpu_gemm gemm, gpu_place left, gpu_place right, gpu_place y) {
    const gpu_backend *backend = plan->gpu->backend;
    gemm.shifted = gemm.batches > 1 || left.offset || right.offset || y.offset;
    ferry_error why;
    if (backend->measure_gemm &&
        backend->measure_gemm((ferry_device *)plan->gpu, &gemm, &why) != FERRY_OK) {
        plan->failure = text_format(plan->zone, "%s", why.message);
    }
    gpu_place workspace = gemm.workspace_size
                              ? plan_workspace(plan, (int64_t)gemm.workspace_size, FERRY_U8)
                              : NO_PLACE;
    plan_dispatch(plan, (gpu_dispatch){DISPATCH_GEMM, .parameters.gemm = gemm},
                  (const gpu_place[]){left, right, y, workspace}, 4);
}

/* ---- Places ---- */

gpu_place operand_place(const ferry_operand *operand) {
    return (gpu_place){operand->buffer, (size_t)operand->offset * ferry_type_size(operand->type)};
}

gpu_place input_place(const gpu_plan *plan, size_t index) {
    return index < plan->node->input_count ? operand_place(&plan->node->inputs[index]) : NO_PLACE;
}

gpu_place output_place(gpu_plan *plan, size_t index) {
    if (index >= plan->node->output_count) {
        return NO_PLACE;
    }
    const ferry_operand *output = &plan->node->outputs[index];
    return (size_t)output->buffer < plan->region->binding_count
               ? operand_place(output)
               : plan_workspace(plan, count_of(output), output->type);
}

gpu_place plan_workspace(gpu_plan *plan, int64_t count, ferry_type type) {
    size_t start = align_up(plan->workspace_size, plan->gpu->limits.alignment);
    uint64_t end = start + (uint64_t)count * ferry_type_size(type);
    if (count > MOST_ELEMENTS || end > PTRDIFF_MAX) {
        plan->refusal = "its workspace would have more than 2^30 elements";
        return NO_PLACE;
    }
    plan->workspace_size = (size_t)end;
    return (gpu_place){PLACE_WORKSPACE, start};
}

/* ---- Shapes ---- */

int count_axes(const ferry_shape *shape, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++) {
        count *= shape->dims[axis];
    }
    return (int)count;
}

int count_of(const ferry_operand *operand) {
    return count_axes(&operand->shape, 0, operand->shape.rank);
}

int divide_up(int count, int by) {
    return (count + by - 1) / by;
}

layout layout_of(const ferry_shape *shape, const int64_t *strides) {
    layout merged = {0};
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->dims[axis] <= 1) {
            continue;
        }
        int last = merged.rank - 1;
        if (last >= 0 && strides[axis] == (int64_t)merged.lengths[last] * merged.strides[last]) {
            merged.lengths[last] *= (int)shape->dims[axis];
        } else {
            merged.lengths[merged.rank] = (int)shape->dims[axis];
            merged.strides[merged.rank++] = (int)strides[axis];
        }
    }
    return merged;
}

line_set lines_of(int count, int length, int inner) {
    /* Many lines fill the device by themselves. Strided ones are read in step by a group's teams,
     * so they want many small teams. */
    bool many = count >= 4096;
    int share = many ? 16 : 4;
    int most = inner > 1 && (many || length <= 1024) ? 16 : LARGEST_GROUP;
    line_set lines = {count, length, inner, 1};
    while (lines.team < most && lines.team * share < length) {
        lines.team *= 2;
    }
    return lines;
}

line_set lines_along(const ferry_shape *shape, int64_t axis) {
    int inner = count_axes(shape, (int)axis + 1, shape->rank);
    return lines_of(count_axes(shape, 0, (int)axis) * inner, (int)shape->dims[axis], inner);
}

index_rule plan_indices(gpu_plan *plan, const ferry_operand *indices, int64_t length, bool from_end,
                        const char *noun) {
    plan->indices = (gpu_index_range){noun, from_end ? -(int)length : 0, (int)length};
    return (index_rule){(int)length, indices->type == FERRY_I64, from_end, plan->number};
}
