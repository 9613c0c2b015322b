/* Convolutions and pools. */
#include "devices/gpu/expressions.h"
#include "devices/gpu/ops/product.h"

/* `x` and `y` are the forward op's shapes, and `size` has a length for each spatial axis. */
static window window_of(gpu_plan *plan, const ferry_shape *x, const ferry_shape *y,
                        const int64_t *size) {
    window slide = {.inputs = count_axes(x, 2, x->rank), .outputs = count_axes(y, 2, y->rank)};
    double taps = 1;
    for (int index = 0; index < WINDOW_AXES; index++) {
        int axis = index - (WINDOW_AXES + 2 - x->rank);
        if (axis < 0) {
            slide.axes[index] = (window_axis){1, 1, 1, 1, 0, 0, 1};
            continue;
        }
        slide.axes[index] = (window_axis){
            .input = (int)x->dims[axis + 2],
            .output = (int)y->dims[axis + 2],
            .size = (int)size[axis],
            .stride = (int)LIST_OF(plan->node, "strides").dims[axis],
            .before = (int)LIST_OF(plan->node, "pads_before").dims[axis],
            .after = (int)LIST_OF(plan->node, "pads_after").dims[axis],
            .dilation = (int)LIST_OF(plan->node, "dilations").dims[axis],
        };
        taps *= (double)size[axis];
    }
    if (taps > MOST_ELEMENTS) {
        plan->refusal = "its window has more than 2^30 taps";
    }
    return slide;
}

/* ---- Convolutions ---- */

/* A model has few distinct filter sizes and strides, and the kernels divide by them all the time.
 */
static const char *known_geometry(gpu_plan *plan, const product_parameters *p, int rank) {
    gpu_text known = {.zone = plan->zone};
    text_add(&known, "p.left_along_depth = %d; p.right_along_depth = %d; ", p->left_along_depth,
             p->right_along_depth);
    for (int index = 0; index < WINDOW_AXES; index++) {
        const window_axis *axis = &p->slide.axes[index];
        const char *name = text_format(plan->zone, "p.slide.axes[%d]", index);
        text_add(&known, "%s.size = %d; %s.stride = %d; ", name, axis->size, name, axis->stride);
        if (index < WINDOW_AXES + 2 - rank) {
            text_add(&known, "%s.input = %s.output = 1; %s.before = 0; ", name, name, name);
        }
    }
    return text_of(&known);
}

static bool meets_padding(const window *slide, product_form form) {
    bool padded = false;
    for (const window_axis *axis = slide->axes; axis < slide->axes + WINDOW_AXES; axis++) {
        padded |= axis->before || axis->after ||
                  (form == FORM_CONV_INPUT_GRAD && (axis->size > 1 || axis->stride > 1));
    }
    return padded;
}

/* A depthwise filter's few terms are left to Ferry's kernel, which runs at the memory's speed. */
static bool is_depthwise(const product_parameters *p) {
    return p->batches > 1 && p->channels <= 1;
}

static bool convolve_by_library(gpu_plan *plan, gpu_product product, int images) {
    const product_parameters *p = &product.p;
    const gpu_backend *backend = plan->gpu->backend;
    bool takes = !is_depthwise(p) &&
                 plan_wants_library(plan, (double)p->batches * p->rows * p->columns * p->depth);
    /* The library chooses its kernel without seeing the addresses, so it takes no odd ones. */
    takes &= product.left.offset % 16 == 0 && product.right.offset % 16 == 0;
    for (int index = 0; index < WINDOW_AXES; index++) {
        takes &= p->slide.axes[index].before == p->slide.axes[index].after;
    }
    if (!takes || !backend->choose_convolution) {
        return false;
    }
    gpu_dispatch dispatch = {DISPATCH_CONVOLUTION,
                             .parameters.convolution = {product.form, images, p->batches,
                                                        p->channels, p->filters, p->slide,
                                                        .type = plan->node->outputs->type}};
    gpu_convolution *convolution = &dispatch.parameters.convolution;
    ferry_error why;
    ferry_status status = backend->choose_convolution((ferry_device *)plan->gpu, convolution, &why);
    if (status != FERRY_OK) {
        plan->failure = status == FERRY_ERROR_UNSUPPORTED
                            ? plan->failure
                            : text_format(plan->zone, "%s", why.message);
        return false;
    }
    gpu_place sums = output_place(plan, 0);
    gpu_place workspace = plan_workspace(plan, (int64_t)convolution->workspace_size, FERRY_U8);
    plan_dispatch(plan, dispatch,
                  (const gpu_place[]){input_place(plan, 0), input_place(plan, 1), sums, workspace},
                  4);
    plan_finish_product(plan, product, sums, convolution->type, 1);
    return true;
}

/* A 1 by 1 filter that visits every position is one product for each image. */
static bool convolve_by_blas(gpu_plan *plan, gpu_product product, int images) {
    const product_parameters *p = &product.p;
    bool pointwise = p->batches == 1 && !meets_padding(&p->slide, FORM_CONV_INPUT_GRAD);
    bool of_weights = product.form == FORM_CONV_WEIGHT_GRAD;
    int positions = p->slide.outputs;
    ferry_type type = plan->node->outputs->type;
    gpu_gemm gemm = {.type = type,
                     .result_type = of_weights ? FERRY_F32 : type,
                     .batches = images,
                     .rows = p->rows,
                     .columns = of_weights ? p->columns : positions,
                     .depth = of_weights ? positions : p->depth,
                     .left_transposed = product.form == FORM_CONV_INPUT_GRAD,
                     .right_transposed = of_weights,
                     .left_stride = of_weights ? p->rows * positions : 0};
    int64_t partial_sums = of_weights ? (int64_t)images * p->rows * p->columns : 0;
    if (!pointwise || partial_sums > MOST_PARTIAL_SUMS || !plan_wants_blas(plan, &gemm)) {
        return false;
    }
    gemm.right_stride = gemm.columns * gemm.depth;
    gpu_place sums =
        of_weights ? plan_workspace(plan, partial_sums, FERRY_F32) : output_place(plan, 0);
    plan_gemm(plan, gemm, product.left, product.right, sums);
    plan_finish_product(plan, product, sums, gemm.result_type, of_weights ? images : 1);
    return true;
}

static void convolve(gpu_plan *plan, product_form form, const ferry_shape *x, const ferry_shape *w,
                     const ferry_shape *y) {
    int groups = (int)INTEGER_OF(plan->node, "groups");
    int images = (int)x->dims[0], taps = count_axes(w, 2, w->rank);
    product_parameters p = {.batches = groups,
                            .left_along_depth = form != FORM_CONV_INPUT_GRAD,
                            .right_along_depth = form == FORM_CONV_WEIGHT_GRAD,
                            .slide = window_of(plan, x, y, &w->dims[2]),
                            .channels = (int)w->dims[1],
                            .filters = (int)w->dims[0] / groups,
                            .biased = plan->node->input_count > 2};
    if (form == FORM_CONV) {
        p.rows = p.filters;
        p.columns = images * p.slide.outputs;
        p.depth = p.channels * taps;
    } else if (form == FORM_CONV_INPUT_GRAD) {
        p.rows = p.channels;
        p.columns = images * p.slide.inputs;
        p.depth = p.filters * taps;
    } else {
        p.rows = p.filters;
        p.columns = p.channels * taps;
        p.depth = images * p.slide.outputs;
    }
    /* The weights are the left factor wherever they are read. */
    size_t left = form != FORM_CONV_WEIGHT_GRAD;
    gpu_product product = {p,
                           known_geometry(plan, &p, x->rank),
                           input_place(plan, left),
                           input_place(plan, 1 - left),
                           input_place(plan, 2),
                           form,
                           meets_padding(&p.slide, form)};
    if (!convolve_by_library(plan, product, images) && !convolve_by_blas(plan, product, images) &&
        (is_depthwise(&p) || !plan_gathered_product(plan, product))) {
        plan_own_product(plan, product);
    }
}

static void plan_conv(gpu_plan *plan) {
    const ferry_operand *inputs = plan->node->inputs;
    convolve(plan, FORM_CONV, &inputs[0].shape, &inputs[1].shape, &plan->node->outputs[0].shape);
}

static void plan_conv_input_grad(gpu_plan *plan) {
    const ferry_operand *inputs = plan->node->inputs;
    convolve(plan, FORM_CONV_INPUT_GRAD, &plan->node->outputs[0].shape, &inputs[1].shape,
             &inputs[0].shape);
}

static void plan_conv_weight_grad(gpu_plan *plan) {
    const ferry_operand *inputs = plan->node->inputs;
    convolve(plan, FORM_CONV_WEIGHT_GRAD, &inputs[1].shape, &plan->node->outputs[0].shape,
             &inputs[0].shape);
}

/* ---- Pools ---- */

/* It counts the elements of `made`. */
static pool_parameters pool_of(gpu_plan *plan, const ferry_operand *x, const ferry_operand *y,
                               const ferry_operand *made) {
    const ferry_node *node = plan->node;
    const ferry_attribute *padding = ferry_node_attribute(node, "count_padding");
    return (pool_parameters){count_of(made),
                             window_of(plan, &x->shape, &y->shape, LIST_OF(node, "size").dims),
                             padding && padding->integer};
}

static void find_greatest(gpu_plan *plan, const ferry_operand *x, const ferry_operand *y,
                          bool locates, gpu_place to) {
    zone *zone = plan->zone;
    pool_parameters p = pool_of(plan, x, y, y);
    gpu_code code = {gpu_pools_source, "max_pool",
                     .definitions =
                         text_format(zone, "%s%sLOCATES %d\n", define_search(zone, x->type, true),
                                     define_extreme(zone, x->type, true), locates)};
    LAUNCH(plan, code, p.count, 1, p, operand_place(x), to);
}

static void plan_max_pool(gpu_plan *plan) {
    find_greatest(plan, plan->node->inputs, plan->node->outputs, false, output_place(plan, 0));
}

static void plan_argmax_pool(gpu_plan *plan) {
    find_greatest(plan, plan->node->inputs, plan->node->outputs, true, output_place(plan, 0));
}

static void plan_max_pool_grad(gpu_plan *plan) {
    const ferry_operand *dy = &plan->node->inputs[0], *x = &plan->node->inputs[1];
    gpu_place winners = plan_workspace(plan, count_of(dy), FERRY_I64);
    find_greatest(plan, x, dy, true, winners);
    pool_parameters p = pool_of(plan, x, dy, x);
    gpu_code code = {gpu_pools_source, .name = "max_pool_grad"};
    LAUNCH(plan, code, p.count, 1, p, input_place(plan, 0), winners, output_place(plan, 0));
}

static void plan_average_pool(gpu_plan *plan) {
    pool_parameters p = pool_of(plan, plan->node->inputs, plan->node->outputs, plan->node->outputs);
    gpu_code code = {gpu_pools_source, .name = "average_pool"};
    LAUNCH(plan, code, p.count, 1, p, input_place(plan, 0), output_place(plan, 0));
}

static void plan_average_pool_grad(gpu_plan *plan) {
    pool_parameters p = pool_of(plan, plan->node->outputs, plan->node->inputs, plan->node->outputs);
    gpu_code code = {gpu_pools_source, .name = "average_pool_grad"};
    LAUNCH(plan, code, p.count, 1, p, input_place(plan, 0), output_place(plan, 0));
}

const gpu_planner window_planners[] = {
    {"conv", plan_conv},
    {"conv_input_grad", plan_conv_input_grad},
    {"conv_weight_grad", plan_conv_weight_grad},
    {"max_pool", plan_max_pool},
    {"argmax_pool", plan_argmax_pool},
    {"max_pool_grad", plan_max_pool_grad},
    {"average_pool", plan_average_pool},
    {"average_pool_grad", plan_average_pool_grad},
    {0},
};
