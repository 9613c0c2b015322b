/* Running a chain's steps. */
#include "devices/cpu/chain/chain.h"
#include "devices/cpu/ops/batch_norm.h"

#include <math.h>
#include <string.h>

typedef struct tile {
    const cpu_task *task;
    float *room;
    int64_t image, channel, planes;
    bool first; /* of its task */
} tile;

static float *locate(const tile *tile, const chain_place *place) {
    float *base = place->buffer == IN_SCRATCH ? tile->room : tile->task->buffers[place->buffer];
    return base + place->offset + tile->image * place->image_stride +
           tile->channel * place->channel_stride;
}

static const float *upcoming_of(const tile *now, const chain_step *step) {
    const chain_plan *plan = now->task->plan;
    tile later = *now;
    later.channel = smaller(now->channel + step->upcoming_channels, plan->channels - 1);
    return locate(&later, &step->upcoming);
}

static void run_elementwise(const tile *tile, const chain_step *step) {
    const chain_plan *plan = tile->task->plan;
    kernel_row row = {.node = step->node,
                      .output = locate(tile, step->outputs),
                      .first = (tile->image * plan->channels + tile->channel) * step->size,
                      .count = tile->planes * step->size,
                      .context = step->row.context};
    for (size_t at = 0; at < step->node->input_count; at++) {
        const chain_place *place = &step->inputs[at];
        const float *input = locate(tile, place);
        float *repeated = step->repeats[at] < 0 ? NULL : tile->room + step->repeats[at];
        if (repeated &&
            (place->image_stride || (!tile->image && (place->channel_stride || tile->first)))) {
            tile->task->simd->fill_rows(
                &(simd_rows){tile->planes, step->size, input, .result = repeated},
                place->channel_stride);
        }
        row.inputs[at] = repeated ? repeated : input;
    }
    step->row.kernel(&row);
}

/* Adding -0 and multiplying by 1 change no bit, not even a zero's sign. */
static void run_scale(const tile *tile, const chain_step *step) {
    simd_affine factors[MOST_BLOCK_CHANNELS];
    const float *numbers = locate(tile, &step->inputs[1]);
    for (int64_t plane = 0; plane < tile->planes; plane++) {
        float number = numbers[plane * step->inputs[1].channel_stride];
        factors[plane] = (simd_affine){0, step->adds ? 1 : number, 0, step->adds ? number : -0.0F};
    }
    simd_rows planes = {tile->planes, step->size, locate(tile, step->inputs), NULL,
                        locate(tile, step->outputs)};
    tile->task->simd->affine(&planes, factors, upcoming_of(tile, step));
}

/* The step, a sum, and SiLU's gradient. */
static void run_gated_gradient(const tile *tile, const chain_step *step) {
    simd_affine factors[MOST_BLOCK_CHANNELS];
    const chain_place *gates = &step->inputs[1], *addends = &step[1].inputs[1];
    const float *gate = locate(tile, gates), *addend = locate(tile, addends);
    for (int64_t plane = 0; plane < tile->planes; plane++) {
        factors[plane] = (simd_affine){.dy_factor = gate[plane * gates->channel_stride],
                                       .shift = addend[plane * addends->channel_stride]};
    }
    simd_rows planes = {tile->planes, step->size, locate(tile, &step[2].inputs[1]),
                        locate(tile, step->inputs), locate(tile, step[2].outputs)};
    tile->task->simd->gated_silu_gradient(
        &planes, factors, (const float *[]){upcoming_of(tile, step), upcoming_of(tile, step + 1)});
}

static simd_slice slice_of(const tile *tile, const chain_place *place) {
    return (simd_slice){locate(tile, place), place->image_stride};
}

/* Images that are summed together wait for the last of them. */
static void run_sums(tile tile, const chain_step *step) {
    const chain_plan *plan = tile.task->plan;
    if ((tile.image + 1) % step->together) {
        return;
    }
    tile.image -= step->together - 1;
    float *sums = tile.room + step->moments + 2 * tile.image * plan->block;
    tile.task->simd->moments(
        &(simd_moments){step->together,
                        tile.planes,
                        step->size,
                        slice_of(&tile, &step->inputs[step->backward]),
                        step->backward ? slice_of(&tile, step->inputs) : (simd_slice){0},
                        {upcoming_of(&tile, step), step->upcoming.image_stride},
                        step->backward ? locate(&tile, &step->inputs[3]) : NULL,
                        sums,
                        sums + plan->block});
}

static channel_totals totals_of(const tile *tile, const chain_step *step) {
    const chain_plan *plan = tile->task->plan;
    const float *sums = tile->room + step->moments;
    channel_totals totals = {
        step->backward,
        step->epsilon,
        plan->images / step->together,
        step->size * step->together,
        tile->planes,
        sums,
        sums + plan->block,
        2 * plan->block * step->together,
        .outputs = {locate(tile, &step->outputs[1]), locate(tile, &step->outputs[2])},
        .factors = (simd_affine *)(tile->room + step->factors)};
    for (size_t at = 0; at < 2U + step->backward; at++) {
        totals.inputs[at] = locate(tile, &step->inputs[1 + step->backward + at]);
    }
    return totals;
}

/* Finishes a step of sums from the statistics that it is reminded of, if they suffice. */
static bool recall_sums(const tile *tile, const chain_step *step) {
    channel_totals totals = totals_of(tile, step);
    return recall_channels(&totals, locate(tile, &step->inputs[FIRST_REMINDER]),
                           locate(tile, &step->inputs[FIRST_REMINDER + 1]));
}

static void run_stencil(const tile *tile, const chain_step *step) {
    const stencil_layout *layout = step->layout;
    layout->kernel(&(stencil_call){
        &layout->stencil, tile->planes, locate(tile, &step->inputs[layout->source]),
        locate(tile, &step->inputs[layout->second]),
        step->node->input_count > 2 ? locate(tile, &step->inputs[2]) : NULL,
        step->kind == STEP_WEIGHTS ? tile->room + step->sums : locate(tile, step->outputs),
        tile->room + step->padded + layout->start, upcoming_of(tile, step)});
}

static void set_activation(const tile *tile, const chain_step *step, simd_activation *activation) {
    const step_join *join = &step->join;
    activation->y = locate(tile, join->function->outputs);
    activation->dy = join->gradient ? locate(tile, join->gradient->inputs) : NULL;
    activation->dx = join->gradient ? locate(tile, join->gradient->outputs) : NULL;
    activation->upcoming = upcoming_of(tile, step);
}

/* Gives the number of steps that it has run. A clamp's bounds are known only now. */
static size_t run_map(const tile *tile, const chain_step *step) {
    const simd_affine *factors = (const simd_affine *)(tile->room + step->factors);
    const step_join *join = &step->join;
    simd_rows planes = {tile->planes, step->size, locate(tile, &step->inputs[step->backward]),
                        step->backward ? locate(tile, step->inputs) : NULL,
                        locate(tile, step->outputs)};
    if (join->function) {
        simd_activation clamp = {.low = join->low, .high = join->high, .open = join->open};
        set_activation(tile, step, &clamp);
        if (join->function->node->input_count > 1) {
            clamp.low = *locate(tile, &join->function->inputs[1]);
            clamp.high = *locate(tile, &join->function->inputs[2]);
        }
        if (join->gradient ? clamp.low == join->low && clamp.high == join->high
                           : !isunordered(clamp.low, clamp.high)) {
            tile->task->simd->affine_clamp(&planes, factors, &clamp);
            return join->gradient ? 3 : 2;
        }
    }
    tile->task->simd->affine(&planes, factors, upcoming_of(tile, step));
    return 1;
}

/* Likewise. */
static size_t run_step(const tile *tile, const chain_step *step) {
    const simd_kernels *simd = tile->task->simd;
    if (step->kind == STEP_MAP) {
        return run_map(tile, step);
    }
    if (step->gates) {
        run_gated_gradient(tile, step);
        return 3;
    }
    if (step->join.function) {
        simd_activation silu = {0};
        set_activation(tile, step, &silu);
        simd->silu(locate(tile, step->join.function->inputs), tile->planes * step->size, &silu);
        return step->join.gradient ? 2 : 1;
    }
    if (step->kind == STEP_ELEMENTWISE) {
        run_elementwise(tile, step);
    } else if (step->kind == STEP_SCALE) {
        run_scale(tile, step);
    } else if (step->kind == STEP_SUMS) {
        run_sums(*tile, step);
    } else if (step->kind == STEP_REDUCTION) {
        simd_rows planes = {tile->planes, step->size, locate(tile, step->inputs),
                            .result = locate(tile, step->outputs)};
        simd->reduce_rows(SIMD_SUM, &planes, step->divisor);
    } else {
        run_stencil(tile, step);
    }
    return 1;
}

static void run_phase(tile tile, const chain_step *first, const chain_step *end) {
    const chain_plan *plan = tile.task->plan;
    bool done[MAX_STEPS];
    for (const chain_step *step = first; step < end; step++) {
        done[step - first] = is_reminded(step) && recall_sums(&tile, step);
    }
    for (tile.image = 0; tile.image < plan->images; tile.image++) {
        for (const chain_step *step = first; step < end;) {
            step += done[step - first] ? 1 : run_step(&tile, step);
        }
    }
    tile.image = 0;
    for (const chain_step *step = first; step < end; step++) {
        if (step->kind == STEP_SUMS && !done[step - first]) {
            channel_totals totals = totals_of(&tile, step);
            total_channels(&totals);
        } else if (step->kind == STEP_WEIGHTS) {
            tile.task->simd->stencils->total(tile.room + step->sums,
                                             tile.planes * step->layout->taps,
                                             locate(&tile, step->outputs));
        }
    }
}

void run_chain(const cpu_task *task) {
    const chain_plan *plan = task->plan;
    const chain_step *last = plan->steps + plan->step_count;
    span channels = task_span(task, plan->channels, plan->block);
    tile tile = {task, thread_scratch_take(task, &plan->rooms), .channel = channels.first};
    memset(tile.room, 0, (size_t)plan->zeroed_size * sizeof(float));
    for (; tile.channel < channels.end; tile.channel += plan->block) {
        tile.planes = smaller(plan->block, channels.end - tile.channel);
        tile.first = tile.channel == channels.first;
        for (const chain_step *first = plan->steps, *end = first; first < last; first = end) {
            while (end < last && end->phase == first->phase) {
                end++;
            }
            run_phase(tile, first, end);
        }
    }
    thread_scratch_give_back(task, &plan->rooms, tile.room);
}
