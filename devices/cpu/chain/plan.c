/* From a chain's nodes to its steps: their phases, and where each value lies. */
#include "devices/cpu/chain/chain.h"
#include "devices/cpu/ops/batch_norm.h"
#include "devices/cpu/stages.h"

#include <string.h>

enum {
    /* A tile stays in the first-level cache, and is a run that the processor can foresee. */
    TILE_FLOATS = 2048,
    BLOCKS_PER_THREAD = 4,
    NORM_WORK = 2
};

/* Room for a tile of a value, or for all images' tiles where a later phase reads it. */
typedef struct slot {
    chain_place place;
    int64_t size;
    size_t last_step;
} slot;

typedef struct chaining {
    cpu_planner *planner;
    chain_plan plan;
    chain_step *steps;
    chain_place inner[MAX_CHAIN_NODES * MAX_STEP_OUTPUTS]; /* of the buffers that are not bound */
    slot slots[MAX_STEPS];
    size_t slot_count;
    int64_t room_size;
    double work; /* for one plane */
} chaining;

/* ---- Steps ---- */

static int64_t plane_size(const ferry_operand *operand) {
    return axes_count(&operand->shape, 2, operand->shape.rank);
}

static size_t count_steps(const ferry_region *region) {
    size_t count = 0;
    for (size_t at = 0; at < region->node_count; at++) {
        count += region->nodes[at]->output_count > 1 ? 2 : 1;
    }
    return count;
}

static bool add_steps(chaining *chain, const ferry_node *node) {
    cpu_planner *planner = chain->planner;
    chain_step step = {chain_step_kind(planner->runtime, node), .node = node};
    if (!step.kind) {
        return false;
    }
    bool summed = step.kind == STEP_WEIGHTS || step.kind == STEP_REDUCTION;
    const ferry_operand *planes = summed ? node->inputs : node->outputs;
    step.size = plane_size(planes);
    if (step.kind == STEP_ELEMENTWISE) {
        step.row = cpu_row_for(planner, node);
        chain->work += step.row.work * (double)step.size;
    } else if (step.kind == STEP_SUMS) {
        step.backward = tuned_planner(node) == plan_batch_norm_grad;
        step.epsilon = REAL_OF(node, "epsilon");
        step.together = images_summed_together(planes->shape.dims[0], step.size);
        chain->steps[chain->plan.step_count++] = step;
        step.kind = STEP_MAP;
        chain->work += 2 * NORM_WORK * (double)step.size;
    } else if (step.kind == STEP_REDUCTION) {
        step.divisor = tuned_planner(node) == plan_mean ? (float)step.size : 1;
        chain->work += (double)step.size;
    } else {
        convolution filter;
        (void)convolution_of(node, &filter);
        stencil_layout layout = stencil_lay_out(planner, &filter);
        step.layout = zone_copy(planner->zone, &layout, sizeof layout);
        chain->work += layout.work;
    }
    if (node == planner->region->nodes[0]) {
        chain->plan.images = planes->shape.dims[0];
        chain->plan.channels = planes->shape.dims[1];
    }
    chain->steps[chain->plan.step_count++] = step;
    return !planner->zone->failed && planes->shape.dims[0] == chain->plan.images &&
           planes->shape.dims[1] == chain->plan.channels;
}

static bool makes_totals(const chain_step *step) {
    return step->kind == STEP_SUMS || step->kind == STEP_WEIGHTS;
}

/* The node's outputs that the step writes. */
static span outputs_of(const chain_step *step) {
    return step->kind == STEP_SUMS ? (span){1, MAX_STEP_OUTPUTS} : (span){0, 1};
}

/* ---- Phases ---- */

/* How many phases after `step` a step that follows it in the list must come, or -1 for any. */
static int lag_between(const ferry_region *region, const chain_step *step,
                       const chain_step *later) {
    bool needs = step->node == later->node;
    for (span at = outputs_of(step); at.first < at.end; at.first++) {
        needs |= node_reads(later->node, step->node->outputs[at.first].buffer);
    }
    if (needs) {
        return makes_totals(step);
    }
    int32_t taken = buffer_overwritten_by(region, later->node->outputs);
    return later->kind != STEP_SUMS && node_reads(step->node, taken) ? 0 : -1;
}

static bool has_op(const chain_step *step, const char *one, const char *other) {
    return strcmp(step->node->op, one) == 0 || strcmp(step->node->op, other) == 0;
}

/* Within a phase, steps that can be joined are brought together. An activation's gradient comes as
 * soon as it can, as does the filter that feeds it, and a map stands clear of a gate. */
static bool goes_before(const ferry_region *region, const chain_step *step,
                        const chain_step *earlier) {
    if (earlier->phase != step->phase) {
        return earlier->phase > step->phase;
    }
    bool hurries = step->kind == STEP_MAP
                       ? has_op(earlier, "mul", "add")
                       : step->kind == STEP_STENCIL || has_op(step, "silu_grad", "clamp_grad");
    return hurries && lag_between(region, earlier, step) < 0;
}

/* Each step comes as soon as it can. One that only feeds others then moves up to the first of them,
 * so that its result need not be kept for all the images. */
static void choose_phases(chaining *chain) {
    const ferry_region *region = chain->planner->region;
    chain_step *steps = chain->steps, *end = steps + chain->plan.step_count;
    for (chain_step *later = steps; later < end; later++) {
        for (const chain_step *step = steps; step < later; step++) {
            int lag = lag_between(region, step, later);
            if (lag >= 0 && later->phase < step->phase + (size_t)lag) {
                later->phase = step->phase + (size_t)lag;
            }
        }
    }
    for (chain_step *step = end; step-- > steps;) {
        size_t latest = SIZE_MAX;
        for (const chain_step *later = step + 1; later < end; later++) {
            int lag = lag_between(region, step, later);
            if (lag >= 0 && later->phase - (size_t)lag < latest) {
                latest = later->phase - (size_t)lag;
            }
        }
        step->phase = latest == SIZE_MAX ? step->phase : latest;
    }
    for (chain_step *next = steps; next < end; next++) {
        chain_step moved = *next, *hole = next;
        for (; hole > steps && goes_before(region, &moved, hole - 1); hole--) {
            *hole = hole[-1];
        }
        *hole = moved;
    }
}

/* ---- Places ---- */

static int64_t take_room(chaining *chain, int64_t floats) {
    int64_t offset = chain->room_size;
    chain->room_size += divide_up(floats, SIMD_MAX_LANES) * SIMD_MAX_LANES;
    return offset;
}

/* Every kernel may write its result over an input, so a slot is free at its last reader. */
static chain_place take_slot(chaining *chain, size_t writer, int32_t buffer, int64_t size) {
    size_t last = writer;
    for (size_t at = writer; at < chain->plan.step_count; at++) {
        last = node_reads(chain->steps[at].node, buffer) ? at : last;
    }
    bool lasts = chain->steps[last].phase > chain->steps[writer].phase;
    slot *found = chain->slots, *end = found + chain->slot_count;
    while (found < end && (found->last_step > writer || found->size != size ||
                           (found->place.image_stride != 0) != lasts)) {
        found++;
    }
    if (found == end) {
        int64_t floats = divide_up(chain->plan.block * size, SIMD_MAX_LANES) * SIMD_MAX_LANES;
        *found = (slot){{IN_SCRATCH, take_room(chain, floats * (lasts ? chain->plan.images : 1)),
                         .image_stride = lasts ? floats : 0},
                        .size = size};
        chain->slot_count++;
    }
    found->last_step = last;
    return found->place;
}

/* Whether the operand has an axis for the images before that of the channels. */
static bool input_has_images(const chain_step *step, size_t input) {
    return step->kind == STEP_ELEMENTWISE || input == 0 ||
           (input == 1 &&
            (step->kind == STEP_WEIGHTS || (step->kind != STEP_STENCIL && step->backward)));
}

static chain_place bound_place(const chaining *chain, const ferry_operand *operand,
                               bool has_images) {
    int64_t images = has_images ? chain->plan.images : 1;
    int64_t size = operand_count(operand) / images / chain->plan.channels;
    return (chain_place){operand->buffer, operand->offset,
                         has_images ? chain->plan.channels * size : 0, size};
}

static void place_inputs(chaining *chain, chain_step *step) {
    size_t bindings = chain->planner->region->binding_count;
    const ferry_node *node = step->node;
    for (size_t at = 0; at < node->input_count; at++) {
        ferry_operand input = node->inputs[at];
        step->inputs[at] = (size_t)input.buffer < bindings
                               ? bound_place(chain, &input, input_has_images(step, at))
                               : chain->inner[(size_t)input.buffer - bindings];
        if (step->kind != STEP_ELEMENTWISE) {
            continue;
        }
        input = operand_broadcast(&input, &node->outputs->shape);
        step->repeats[at] = -1;
        if (!operand_is_dense(&input)) {
            step->inputs[at] =
                (chain_place){input.buffer, input.offset, input.strides[0], input.strides[1]};
            step->repeats[at] = take_room(chain, chain->plan.block * step->size);
        }
    }
}

static void place_outputs(chaining *chain, size_t index) {
    size_t bindings = chain->planner->region->binding_count;
    chain_step *step = &chain->steps[index];
    for (span at = outputs_of(step); at.first < at.end; at.first++) {
        const ferry_operand *output = &step->node->outputs[at.first];
        chain_place *place = &step->outputs[at.first];
        *place = bound_place(chain, output, !makes_totals(step));
        if ((size_t)output->buffer >= bindings) {
            int64_t size = place->channel_stride;
            *place = makes_totals(step)
                         ? (chain_place){IN_SCRATCH,
                                         .offset = take_room(chain, chain->plan.block * size)}
                         : take_slot(chain, index, output->buffer, size);
            chain->inner[(size_t)output->buffer - bindings] = *place;
        }
    }
}

static void place_values(chaining *chain) {
    chain_plan *plan = &chain->plan;
    chain_step *steps = chain->steps, *end = steps + plan->step_count;
    for (chain_step *step = steps; step < end; step++) {
        if (step->kind == STEP_STENCIL || step->kind == STEP_WEIGHTS) {
            int64_t sums = step->kind == STEP_WEIGHTS ? plan->block * step->layout->taps : 0;
            step->padded = take_room(chain, step->layout->padded_size);
            step->sums = take_room(chain, sums * chain->planner->runtime->simd->lanes);
        }
    }
    plan->zeroed_size = chain->room_size;
    for (chain_step *step = steps; step < end; step++) {
        if (step->kind == STEP_SUMS) {
            step->moments = take_room(chain, 2 * plan->images * plan->block);
            step->factors =
                take_room(chain, plan->block * (int64_t)(sizeof(simd_affine) / sizeof(float)));
        }
        for (const chain_step *sums = steps; step->kind == STEP_MAP && sums < step; sums++) {
            step->factors = sums->node == step->node ? sums->factors : step->factors;
        }
        place_inputs(chain, step);
        place_outputs(chain, (size_t)(step - steps));
    }
}

/* ---- Fetching ---- */

/* How well the step hides the time that a tile takes to arrive, or 0 where it cannot ask for one.
 */
static int patience_of(const chain_step *step) {
    static const int patience[] = {[STEP_STENCIL] = 4, [STEP_WEIGHTS] = 4, [STEP_SUMS] = 2,
                                   [STEP_MAP] = 1,     [STEP_SCALE] = 1,   [STEP_REDUCTION] = 0};
    bool silu = step->kind == STEP_ELEMENTWISE && step->join.function;
    bool idle = step->upcoming.buffer == IN_SCRATCH && !is_reminded(step);
    return idle ? patience[silu ? STEP_STENCIL : step->kind] : 0;
}

/* Has a step with tiles of the same size ask for a binding's tiles before `user` first needs them.
 */
static void fetch_for(chaining *chain, const chain_step *user, const chain_place *place) {
    const ferry_region *region = chain->planner->region;
    chain_step *best = NULL;
    if (place->buffer == IN_SCRATCH || !place->image_stride ||
        region->buffers[place->buffer].overwrites >= 0) {
        return;
    }
    for (chain_step *step = chain->steps; step < chain->steps + chain->plan.step_count; step++) {
        if (step->upcoming.buffer == place->buffer) {
            return;
        }
        if (step->size == place->channel_stride &&
            patience_of(step) > (best ? patience_of(best) : 0)) {
            best = step;
        }
    }
    if (best) {
        best->upcoming = *place;
        best->upcoming_channels = best < user ? 0 : chain->plan.block;
    }
}

static void plan_fetches(chaining *chain) {
    chain_step *steps = chain->steps, *end = steps + chain->plan.step_count;
    for (chain_step *step = steps; step < end; step++) {
        step->upcoming = (chain_place){.buffer = IN_SCRATCH};
    }
    for (const chain_step *step = steps; step < end; step++) {
        for (size_t at = 0; !is_reminded(step) && at < step->node->input_count; at++) {
            fetch_for(chain, step, &step->inputs[at]);
        }
    }
    for (const chain_step *step = steps; step < end; step++) {
        if (!makes_totals(step)) {
            fetch_for(chain, step, step->outputs);
        }
    }
    /* The others ask for what they have at hand. */
    for (chain_step *step = steps; step < end; step++) {
        step->upcoming = step->upcoming.buffer == IN_SCRATCH ? step->inputs[0] : step->upcoming;
    }
}

/* ---- The plan ---- */

static int64_t choose_block(const chaining *chain) {
    const cpu_runtime *runtime = chain->planner->runtime;
    int64_t size = 1, lanes = runtime->simd->lanes;
    for (size_t at = 0; at < chain->plan.step_count; at++) {
        size =
            larger(size, larger(chain->steps[at].size, plane_size(chain->steps[at].node->inputs)));
    }
    int64_t block = smaller(smaller(TILE_FLOATS / size, MOST_BLOCK_CHANNELS),
                            chain->plan.channels / (BLOCKS_PER_THREAD * (int64_t)runtime->threads));
    /* Sums across lanes are taken for a vector of planes at once. */
    return larger(1, block > lanes ? block - block % lanes : block);
}

ferry_status plan_chain(cpu_planner *planner, ferry_error *error) {
    const ferry_region *region = planner->region;
    chaining chain = {planner, .steps = ZONE_ARRAY(planner->zone, chain_step, count_steps(region))};
    if (!chain.steps) {
        return FAIL_MEMORY(error);
    }
    bool fits = region->node_count <= MAX_CHAIN_NODES &&
                region->buffer_count - region->binding_count <= COUNT_OF(chain.inner);
    for (size_t at = 0; at < region->node_count; at++) {
        planner->node = region->nodes[at];
        if (!fits || !add_steps(&chain, planner->node)) {
            return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                        "node '%s' cannot run channel by channel with the rest of its region",
                        planner->node->name);
        }
    }
    chain_plan *plan = &chain.plan;
    plan->block = choose_block(&chain);
    choose_phases(&chain);
    place_values(&chain);
    join_steps(planner->runtime->simd, chain.steps, plan->step_count);
    plan_fetches(&chain);
    plan->steps = chain.steps;
    plan->rooms = plan_thread_scratch(planner, chain.room_size);
    size_t tasks = plan_slices(planner, divide_up(plan->channels, plan->block),
                               chain.work * (double)(plan->images * plan->channels));
    plan_dispatch(planner, run_chain, tasks, plan, sizeof *plan);
    return FERRY_OK;
}
