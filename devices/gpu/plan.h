/* Choosing the kernels for a region. A plan is a list of dispatches, each a launch or a library
 * call. It remembers its first failure, so a planner checks nothing. */
#ifndef FERRY_DEVICES_GPU_PLAN_H
#define FERRY_DEVICES_GPU_PLAN_H

#include "base/attributes.h"
#include "base/layout.h"
#include "devices/gpu/runtime.h"
#include "devices/gpu/source.h"

enum {
    /* Of any tensor. Kernels count in ints, and this leaves room to step past the end. */
    MOST_ELEMENTS = 1 << 30,
    BUFFER_ARGUMENT_SIZE = 16,

    PLACE_WORKSPACE = -1,
    PLACE_FAULT = -2,
    PLACE_UNUSED = -3
};

typedef struct gpu_place {
    int32_t buffer; /* a binding's index, or one of the above */
    size_t offset;  /* in bytes */
} gpu_place;

#define FAULT_WORD ((gpu_place){PLACE_FAULT, 0})
#define NO_PLACE ((gpu_place){PLACE_UNUSED, 0})

typedef enum gpu_dispatch_kind {
    DISPATCH_KERNEL,
    DISPATCH_CUSTOM_KERNEL,
    DISPATCH_GEMM,
    DISPATCH_CONVOLUTION
} gpu_dispatch_kind;

typedef struct gpu_dispatch {
    gpu_dispatch_kind kind;
    int32_t unit; /* among the library's kernels of that kind */
    size_t teams, team;
    size_t first_place, place_count;
    size_t parameter_size;
    union {
        gpu_gemm gemm;
        gpu_convolution convolution;
        product_parameters product;
        optimizer_parameters optimizer;
        uint64_t tiling[16];
    } parameters;
} gpu_dispatch;

typedef struct gpu_index_range {
    const char *noun;
    int low, end;
} gpu_index_range;

typedef struct gpu_plan {
    gpu_runtime *gpu;
    zone *zone;
    const ferry_region *region;
    const ferry_node *node; /* the first, which leads any others */
    int32_t number;
    VECTOR(gpu_dispatch) dispatches;
    VECTOR(gpu_place) places;
    size_t workspace_size;
    gpu_index_range indices;
    const char *refusal; /* why the region is declined */
    const char *failure; /* of the device */
} gpu_plan;

bool gpu_can_plan(const gpu_runtime *gpu, const ferry_node *node, ferry_error *why);
ferry_status gpu_plan_region(gpu_plan *plan, ferry_error *error);

/* ---- For planners ---- */

/* A kernel in one of the files of kernels/gpu, or with no `source` a generated one. */
typedef struct gpu_code {
    const char *source;
    const char *name;
    const char *definitions; /* lines of "MACRO VALUE\n", or NULL; or the whole generated text */
    bool generic;            /* it does not use SPECIALIZE, so one copy serves all parameters */
} gpu_code;

void plan_dispatch(gpu_plan *plan, gpu_dispatch dispatch, const gpu_place *places,
                   size_t place_count);
/* Runs `teams` teams of `team` work-items, or nothing if there are none. */
void plan_launch(gpu_plan *plan, gpu_code code, int64_t teams, int team, const void *parameters,
                 size_t parameter_size, const gpu_place *places, size_t place_count);
#define LAUNCH(plan, code, teams, team, parameters, ...)                                           \
    plan_launch((plan), (code), (teams), (team), &(parameters), sizeof(parameters),                \
                (const gpu_place[]){__VA_ARGS__},                                                  \
                sizeof((const gpu_place[]){__VA_ARGS__}) / sizeof(gpu_place))
/* Whether a launch of so many work-items gets a kernel of its own, which knows its parameters. */
bool plan_specializes(const gpu_plan *plan, int64_t items);

/* What RESULT and EMIT stand for in a kernel. */
typedef struct gpu_result {
    const char *definitions;
    const gpu_place *places;
    size_t place_count;
} gpu_result;

/* The node's first output, and all that the nodes which it leads make of it. */
gpu_result plan_result(gpu_plan *plan);
/* An array of f32, f16 or bf16. */
gpu_result plan_plain_result(gpu_plan *plan, gpu_place to, ferry_type type);
/* As plan_launch, for a kernel whose places are followed by the result's. */
void plan_launch_to(gpu_plan *plan, gpu_result result, gpu_code code, int64_t teams, int team,
                    const void *parameters, size_t parameter_size, const gpu_place *places,
                    size_t place_count);
#define LAUNCH_TO(plan, result, code, teams, team, parameters, ...)                                \
    plan_launch_to((plan), (result), (code), (teams), (team), &(parameters), sizeof(parameters),   \
                   (const gpu_place[]){__VA_ARGS__},                                               \
                   sizeof((const gpu_place[]){__VA_ARGS__}) / sizeof(gpu_place))

/* Whether a vendor's library should take a call of so many multiplications. */
bool plan_wants_library(const gpu_plan *plan, double work);
/* Whether BLAS is to do this product. Loads it if so. */
bool plan_wants_blas(gpu_plan *plan, const gpu_gemm *gemm);
void plan_gemm(gpu_plan *plan, gpu_gemm gemm, gpu_place left, gpu_place right, gpu_place y);

/* Where an operand's first element lies. */
gpu_place operand_place(const ferry_operand *operand);
gpu_place input_place(const gpu_plan *plan, size_t index);
/* An output that stays within the region gets new workspace at each call. */
gpu_place output_place(gpu_plan *plan, size_t index);
gpu_place plan_workspace(gpu_plan *plan, int64_t count, ferry_type type);

/* The elements in the axes from `first` up to `end`. */
int count_axes(const ferry_shape *shape, int first, int end);
int count_of(const ferry_operand *operand);
int divide_up(int count, int by);
/* With axes merged wherever the strides allow. */
layout layout_of(const ferry_shape *shape, const int64_t *strides);
/* With a team size that suits them. */
line_set lines_of(int count, int length, int inner);
line_set lines_along(const ferry_shape *shape, int64_t axis);
index_rule plan_indices(gpu_plan *plan, const ferry_operand *indices, int64_t length, bool from_end,
                        const char *noun);

typedef struct gpu_planner {
    const char *op;
    void (*plan)(gpu_plan *plan);
} gpu_planner;

/* Each ends with a NULL op. */
extern const gpu_planner attention_planners[], indexing_planners[], norm_planners[],
    product_planners[], reduce_planners[], softmax_planners[], weight_planners[], window_planners[];

/* The node's formula, if it has one that can be written in the kernels' language. */
bool gpu_formula(const gpu_runtime *gpu, const ferry_node *node, ferry_formula *formula);
void plan_elementwise(gpu_plan *plan);
void plan_updates(gpu_plan *plan);

/* A custom op's kernel for this device, and how it cuts the node's work. NULL if none takes it. */
const ferry_custom_kernel *custom_kernel(const gpu_runtime *gpu, const ferry_node *node,
                                         ferry_tiling *tiling, ferry_error *why);
void plan_custom(gpu_plan *plan);

#endif
