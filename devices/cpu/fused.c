/* A stage runs all of its nodes on one tile of elements before it goes on to the next, so the
 * values between them stay in the first-level cache. Dense operands are used where they lie; any
 * other is gathered into a slot first. A node alone takes the same path, hence the same bits. */
#include "devices/cpu/fused.h"

#include "devices/cpu/formula.h"
#include "devices/cpu/walk.h"

#include <string.h>

enum {
    LONGEST_TILE = 1024,
    TILE_GRAIN = 16
};

_Static_assert(FUSED_SLOT_BYTES >= MAX_FUSED_SLOTS * TILE_GRAIN * 8,
               "the shortest tile must always fit");

typedef struct place {
    int32_t slot;                /* or -1 for an operand that is used where it lies */
    const ferry_operand *source; /* that operand, or the one to gather into the slot, or NULL */
    /* After this many elements the operand repeats, as a bias does, so that one gathering can serve
     * many tiles; or 0. */
    int64_t period;
    /* Of an operand that is used where it lies: its buffer, and in bytes its start and an element.
     */
    int32_t buffer, size;
    int64_t offset;
} place;

typedef struct instruction {
    cpu_row code;
    const ferry_node *node;
    place inputs[MAX_ROW_INPUTS], output;
} instruction;

struct fused_plan {
    instruction *instructions;
    size_t instruction_count, slot_count;
    int64_t count, tile, slot_size;
    double work; /* for one element */
};

/* ---- Running ---- */

static inline void *locate(fused_run *run, const place *place, int64_t first, int64_t count) {
    const ferry_operand *source = place->source;
    if (place->slot < 0) {
        return (char *)run->task->buffers[place->buffer] + place->offset + first * place->size;
    }
    char *slot = run->slots + place->slot * run->plan->slot_size;
    if (place->period) {
        span *held = &run->held[place->slot];
        int64_t phase = place->period > 1 ? first % place->period : 0;
        if (held->first == phase && held->end >= phase + count) {
            return slot;
        }
        *held = (span){phase, phase + count};
    }
    if (source) {
        walk_gather(source, task_data(run->task, source), first, count, slot);
    }
    return slot;
}

void fused_begin(fused_run *run, const fused_plan *plan, const cpu_task *task) {
    run->plan = plan;
    run->task = task;
    memset(run->held, 0, plan->slot_count * sizeof *run->held);
}

void fused_apply(fused_run *run, int64_t first, int64_t count) {
    const fused_plan *plan = run->plan;
    for (int64_t end = first + count; first < end; first += count) {
        count = smaller(plan->tile, end - first);
        for (size_t index = 0; index < plan->instruction_count; index++) {
            const instruction *instruction = &plan->instructions[index];
            kernel_row row = {.node = instruction->node,
                              .first = first,
                              .count = count,
                              .context = instruction->code.context};
            for (size_t input = 0; input < row.node->input_count; input++) {
                row.inputs[input] = locate(run, &instruction->inputs[input], first, count);
            }
            row.output = locate(run, &instruction->output, first, count);
            instruction->code.kernel(&row);
        }
    }
}

static void run_fused(const cpu_task *task) {
    const fused_plan *plan = task->plan;
    span span = task_span(task, plan->count, TILE_GRAIN);
    fused_run run;
    fused_begin(&run, plan, task);
    fused_apply(&run, span.first, span.end - span.first);
}

/* ---- Planning ---- */

typedef struct fusion {
    cpu_planner *planner;
    const stage *stage;
    instruction *instructions;
    size_t busy_until[MAX_FUSED_SLOTS]; /* the last instruction that needs each slot */
    int32_t slot_count;
    size_t element_size; /* the largest in any slot */
    double work;
    int64_t period; /* of the last operand that repeats within the longest tile, or 0 */
} fusion;

/* A slot that no instruction from `first` on needs yet. */
static int32_t take_slot(fusion *fusion, size_t first, size_t last, ferry_type type) {
    int32_t slot = 0;
    while (slot < fusion->slot_count && fusion->busy_until[slot] >= first) {
        slot++;
    }
    fusion->slot_count += slot == fusion->slot_count;
    fusion->busy_until[slot] = last;
    if (ferry_type_size(type) > fusion->element_size) {
        fusion->element_size = ferry_type_size(type);
    }
    return slot;
}

static place place_of(const ferry_operand *operand) {
    int32_t size = (int32_t)ferry_type_size(operand->type);
    return (place){-1, operand, 0, operand->buffer, size, operand->offset * size};
}

static place place_input(fusion *fusion, size_t index, const ferry_operand *input) {
    for (size_t earlier = 0; earlier < index; earlier++) {
        if (fusion->stage->nodes.items[earlier]->outputs[0].buffer == input->buffer) {
            return fusion->instructions[earlier].output;
        }
    }
    ferry_operand wide =
        operand_broadcast(input, &fusion->stage->nodes.items[index]->outputs[0].shape);
    ferry_operand merged = walk_merge_axes(&wide);
    ferry_operand normal;
    operand_normalize(&merged, &normal);
    /* A long region has few equal operands, and runs faster with each beside its instruction. */
    const cpu_planner *planner = fusion->planner;
    place place = place_of(&normal);
    place.source = planner->region->node_count > MAX_STAGE_NODES
                       ? zone_copy(planner->zone, &normal, sizeof normal)
                       : plan_share(planner, &normal, sizeof normal);
    if (!operand_is_dense(&merged)) {
        int64_t period = merged.strides[0] ? 0 : axes_count(&merged.shape, 1, merged.shape.rank);
        place.period = period;
        place.slot = period ? take_slot(fusion, 0, SIZE_MAX, input->type)
                            : take_slot(fusion, index, index, input->type);
        bool short_period = period && period <= LONGEST_TILE;
        fusion->period = short_period && period > 1 ? period : fusion->period;
        fusion->work += short_period ? 0 : 1;
    }
    return place;
}

static size_t last_reader(const stage *stage, size_t writer) {
    size_t last = writer;
    for (size_t index = writer + 1; index < stage->nodes.count; index++) {
        for (size_t input = 0; input < stage->nodes.items[index]->input_count; input++) {
            if (stage->nodes.items[index]->inputs[input].buffer ==
                stage->nodes.items[writer]->outputs[0].buffer) {
                last = index;
            }
        }
    }
    return last;
}

static void add_instruction(fusion *fusion, size_t index, const size_t *offsets) {
    const ferry_node *node = fusion->stage->nodes.items[index];
    instruction *instruction = &fusion->instructions[index];
    instruction->node = node;
    instruction->code = cpu_row_for(fusion->planner, node);
    fusion->work += instruction->code.work;
    for (size_t input = 0; input < node->input_count; input++) {
        instruction->inputs[input] = place_input(fusion, index, &node->inputs[input]);
    }
    const ferry_operand *output = &node->outputs[0];
    if (offsets[output->buffer] == NOT_STORED) {
        instruction->output.slot =
            take_slot(fusion, index, last_reader(fusion->stage, index), output->type);
    } else {
        instruction->output = place_of(output);
    }
}

const fused_plan *fused_plan_for(cpu_planner *planner, const stage *stage, const size_t *offsets) {
    size_t node_count = stage->nodes.count;
    fusion fusion = {planner, stage, ZONE_ARRAY(planner->zone, instruction, node_count),
                     .element_size = 1};
    int64_t count = operand_count(&stage->nodes.items[0]->outputs[0]);
    for (size_t index = 0; index < node_count && fusion.instructions && count; index++) {
        add_instruction(&fusion, index, offsets);
    }
    int64_t size = (int64_t)fusion.element_size;
    int64_t fitting = FUSED_SLOT_BYTES / (larger(fusion.slot_count, 1) * size);
    int64_t room = smaller(LONGEST_TILE, fitting / TILE_GRAIN * TILE_GRAIN);
    int64_t tile = fusion.period && fusion.period <= room ? room - room % fusion.period : room;
    fused_plan plan = {fusion.instructions, node_count, (size_t)fusion.slot_count, count, tile,
                       room * size,         fusion.work};
    return zone_copy(planner->zone, &plan, sizeof plan);
}

void plan_fused(cpu_planner *planner, const fused_plan *plan) {
    if (plan && plan->count) {
        size_t tasks = plan_slices(planner, divide_up(plan->count, TILE_GRAIN),
                                   (double)plan->count * plan->work);
        (void)VECTOR_PUSH(planner->zone, &planner->dispatches,
                          (cpu_dispatch){run_fused, plan, planner->node, tasks});
    }
}
