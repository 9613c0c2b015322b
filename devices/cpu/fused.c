/* A stage runs all of its nodes on one tile of elements before it goes on to the next, so the
 * values between them stay in the first-level cache. Dense operands are used where they lie; any
 * other is gathered into a slot first. A node alone takes the same path, hence the same bits. */
#include "devices/cpu/fused.h"

#include "devices/cpu/walk.h"

#include <string.h>

enum {
    SLOT_BYTES = 32768, /* of stack, for all slots together */
    MAX_SLOTS = MAX_STAGE_NODES * (MAX_ROW_INPUTS + 1),
    LONGEST_TILE = 1024,
    TILE_GRAIN = 16,
    REFERENCE_WORK = 32 /* for one element of a reference kernel */
};

_Static_assert(SLOT_BYTES >= MAX_SLOTS * TILE_GRAIN * 8, "the shortest tile must always fit");

typedef struct place {
    int32_t slot;                /* or -1 for an operand that is used where it lies */
    const ferry_operand *source; /* that operand, or the one to gather into the slot, or NULL */
    bool uniform;                /* one element repeated, so a task gathers it only once */
} place;

typedef struct instruction {
    row_kernel kernel;
    const ferry_node *node;
    place inputs[MAX_ROW_INPUTS], output;
} instruction;

typedef struct fused_plan {
    instruction *instructions;
    size_t instruction_count;
    int64_t count, tile, slot_size;
} fused_plan;

/* ---- Running ---- */

typedef struct tile {
    const cpu_task *task;
    char *slots;
    int64_t slot_size, first, count;
    bool opening; /* the task's first, and so its longest */
} tile;

static void *locate(const tile *tile, const place *place) {
    const ferry_operand *source = place->source;
    if (place->slot < 0) {
        return (char *)task_data(tile->task, source) +
               tile->first * (int64_t)ferry_type_size(source->type);
    }
    char *slot = tile->slots + place->slot * tile->slot_size;
    if (source && (tile->opening || !place->uniform)) {
        walk_gather(source, task_data(tile->task, source), tile->first, tile->count, slot);
    }
    return slot;
}

static void run_fused(const cpu_task *task) {
    const fused_plan *plan = task->plan;
    _Alignas(HEAP_ALIGNMENT) char slots[SLOT_BYTES];
    span span = task_span(task, plan->count, TILE_GRAIN);
    tile tile = {task, slots, plan->slot_size, span.first, 0, true};
    for (; tile.first < span.end; tile.first += tile.count, tile.opening = false) {
        tile.count = smaller(plan->tile, span.end - tile.first);
        for (size_t index = 0; index < plan->instruction_count; index++) {
            const instruction *instruction = &plan->instructions[index];
            kernel_row row = {.node = instruction->node, .first = tile.first, .count = tile.count};
            for (size_t input = 0; input < row.node->input_count; input++) {
                row.inputs[input] = locate(&tile, &instruction->inputs[input]);
            }
            row.output = locate(&tile, &instruction->output);
            instruction->kernel(&row);
        }
    }
}

/* ---- Planning ---- */

typedef struct fusion {
    cpu_planner *planner;
    const stage *stage;
    instruction *instructions;
    size_t busy_until[MAX_SLOTS]; /* the last instruction that needs each slot */
    int32_t slot_count;
    size_t element_size; /* the largest in any slot */
    double work;         /* for one element */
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

static place place_input(fusion *fusion, size_t index, const ferry_operand *input) {
    for (size_t earlier = 0; earlier < index; earlier++) {
        if (fusion->stage->items[earlier]->outputs[0].buffer == input->buffer) {
            return fusion->instructions[earlier].output;
        }
    }
    ferry_operand wide = operand_broadcast(input, &fusion->stage->items[index]->outputs[0].shape);
    ferry_operand merged = walk_merge_axes(&wide);
    place place = {-1, zone_copy(fusion->planner->zone, &merged, sizeof merged), false};
    if (!operand_is_dense(&merged)) {
        place.uniform = merged.shape.rank == 1 && merged.strides[0] == 0;
        place.slot = place.uniform ? take_slot(fusion, 0, SIZE_MAX, input->type)
                                   : take_slot(fusion, index, index, input->type);
        fusion->work += place.uniform ? 0 : 1;
    }
    return place;
}

static size_t last_reader(const stage *stage, size_t writer) {
    size_t last = writer;
    for (size_t index = writer + 1; index < stage->count; index++) {
        for (size_t input = 0; input < stage->items[index]->input_count; input++) {
            if (stage->items[index]->inputs[input].buffer ==
                stage->items[writer]->outputs[0].buffer) {
                last = index;
            }
        }
    }
    return last;
}

static const simd_row *find_row(const simd_kernels *simd, const ferry_node *node) {
    ferry_type output = node->outputs[0].type;
    ferry_type input = node->input_count ? node->inputs[0].type : output;
    for (const simd_row *row = simd->rows; row->op; row++) {
        if (row->input == input && row->output == output && strcmp(row->op, node->op) == 0) {
            return row;
        }
    }
    return NULL;
}

static void add_instruction(fusion *fusion, size_t index, const size_t *offsets) {
    const ferry_node *node = fusion->stage->items[index];
    instruction *instruction = &fusion->instructions[index];
    instruction->node = node;
    const simd_row *row = find_row(fusion->planner->runtime->simd, node);
    instruction->kernel = row ? row->kernel : op_find(node->op)->row;
    fusion->work += row ? row->work : REFERENCE_WORK;
    for (size_t input = 0; input < node->input_count; input++) {
        instruction->inputs[input] = place_input(fusion, index, &node->inputs[input]);
    }
    const ferry_operand *output = &node->outputs[0];
    if (offsets[output->buffer] == NOT_STORED) {
        instruction->output.slot =
            take_slot(fusion, index, last_reader(fusion->stage, index), output->type);
    } else {
        instruction->output = (place){-1, output, false};
    }
}

void plan_fused(cpu_planner *planner, const stage *stage, const size_t *offsets) {
    fusion fusion = {planner, stage, ZONE_ARRAY(planner->zone, instruction, stage->count),
                     .element_size = 1};
    int64_t count = operand_count(&stage->items[0]->outputs[0]);
    if (!fusion.instructions || !count) {
        return;
    }
    for (size_t index = 0; index < stage->count; index++) {
        add_instruction(&fusion, index, offsets);
    }
    int64_t size = (int64_t)fusion.element_size;
    int64_t fitting = SLOT_BYTES / (larger(fusion.slot_count, 1) * size) / TILE_GRAIN * TILE_GRAIN;
    int64_t tile = smaller(LONGEST_TILE, fitting);
    fused_plan plan = {fusion.instructions, stage->count, count, tile, tile * size};
    size_t tasks = plan_slices(planner, divide_up(count, TILE_GRAIN), (double)count * fusion.work);
    plan_step(planner, run_fused, tasks, &plan, sizeof plan);
}
