#include "diagnostics/conform/scene.h"

#include "diagnostics/block.h"
#include "kernels/quantized.h"

#include <string.h>

enum {
    /* Bound results take the first numbers, and all other buffers those after. */
    BOUND_BUFFERS = MAX_SCENE_ROWS * MAX_OP_OUTPUTS,
    SCENE_BUFFERS = 2 * BOUND_BUFFERS + MAX_SCENE_ROWS * MAX_CASE_INPUTS
};

typedef struct reading {
    zone *zone;
    const device_set *set;
    ferry_type float_type;
    scene *scene;
    size_t bound, unbound; /* buffers numbered so far */
    bool varied;
    ferry_error *error;
} reading;

/* Writes the row with a type and a shape for each `$N`, and notes which result that input is. */
static const char *spell_out(const reading *reading, const char *text,
                             const ferry_operand **sources) {
    text_list words = {0};
    const char *row = text_split(reading->zone, text, ' ', &words) ? "" : NULL;
    for (size_t at = 0; row && at < words.count; at++) {
        const char *word = words.items[at];
        size_t source = *word == '$' ? (size_t)(word[1] - '0') : SIZE_MAX;
        if (at > 0 && at <= MAX_CASE_INPUTS && source < reading->scene->row_count) {
            const ferry_operand *result = sources[at - 1] = reading->scene->rows[source]->outputs;
            row = zone_format(reading->zone, "%s %s%s", row, ferry_type_name(result->type),
                              shape_phrase(&result->shape).text);
        } else {
            row = zone_format(reading->zone, "%s%s%s", row, at ? " " : "", word);
        }
    }
    return row;
}

static int32_t add_buffer(reading *reading, bool bound, size_t size, bool written) {
    size_t number = bound ? reading->bound++ : BOUND_BUFFERS + reading->unbound++;
    reading->scene->buffers[number] = (ferry_buffer){size, written, -1};
    return (int32_t)number;
}

static bool is_weight(const op_case *row, size_t input) {
    const ferry_operand *operand = &row->inputs[input];
    bool product = strstr(row->op->name, "conv") || strstr(row->op->name, "matmul");
    return input > 0 && (product || (node_is_quantized(&row->node) && !operand->quantization.bits));
}

static void number_operands(reading *reading, op_case *row, const ferry_operand **sources,
                            bool bound) {
    variant variant = reading->scene->variant;
    for (size_t at = 0; at < row->node.input_count; at++) {
        ferry_operand *input = &row->inputs[at];
        size_t size = 0;
        if (sources[at]) {
            input->buffer = sources[at]->buffer;
            continue;
        }
        reading->varied |= vary_layout(variant, &reading->set->items[0].info, row, input, &size);
        reading->varied |= vary_values(variant, row, at, NULL);
        input->constant = variant == VARIANT_CONSTANTS && is_weight(row, at);
        reading->varied |= input->constant;
        input->buffer = add_buffer(reading, false, size, false);
    }
    for (size_t at = 0; at < row->node.output_count; at++) {
        row->outputs[at].buffer = add_buffer(reading, bound, operand_size(&row->outputs[at]), true);
    }
}

static ferry_status read_row(reading *reading, const char *text, bool last) {
    scene *scene = reading->scene;
    const ferry_operand *sources[MAX_CASE_INPUTS] = {NULL};
    bool bound = *text == '!';
    const char *spelled = spell_out(reading, text + bound, sources);
    op_case *row = ZONE_ARRAY(reading->zone, op_case, 1);
    if (!spelled || !row) {
        return FAIL_MEMORY(reading->error);
    }
    ferry_status status = op_case_parse_among(&reading->set->registry.ops, spelled,
                                              reading->float_type, row, reading->error);
    /* The row may be of an op of Ferry's whose name a custom op has too. */
    ferry_error ignored;
    if (status != FERRY_OK &&
        op_case_parse(spelled, reading->float_type, row, &ignored) != FERRY_OK) {
        return status;
    }
    const char *untyped = strstr(text, " [");
    scene->takes_type |= untyped && untyped < text + strcspn(text, ":");
    if (last && scene->row_count == 0) {
        reading->varied |= vary_shapes(scene->variant, row);
    }
    number_operands(reading, row, sources, bound || last);
    scene->rows[scene->row_count++] = row;
    return FERRY_OK;
}

static bool can_overwrite(const scene *scene, const op_case *row, size_t output, size_t input) {
    const ferry_operand *from = &row->inputs[input], *to = &row->outputs[output];
    bool allowed = row->op->overwrites[output] == input + 1 ||
                   (row->op->traits & OP_ELEMENTWISE && shape_equal(&from->shape, &to->shape));
    return allowed && !scene->buffers[from->buffer].written && operand_size(to) > 0 &&
           operand_size(from) == operand_size(to);
}

/* Gives the last row's results its inputs' bytes. No two rows read the same binding. */
static bool put_in_place(const scene *scene) {
    const op_case *row = scene->rows[scene->row_count - 1];
    size_t wanted = scene->variant == VARIANT_IN_PLACE ? 1 : 2;
    bool varied = false;
    for (size_t output = 0; output < row->node.output_count; output++) {
        size_t found = 0;
        for (size_t input = 0; input < row->node.input_count; input++) {
            if (can_overwrite(scene, row, output, input) && (++found == 1 || wanted > 1)) {
                scene->buffers[row->outputs[output].buffer].overwrites = row->inputs[input].buffer;
            }
        }
        varied |= found >= wanted;
    }
    return varied;
}

ferry_status scene_read(zone *zone, const device_set *set, const char *text, ferry_type float_type,
                        variant variant, scene *scene, ferry_error *error) {
    *scene = (struct scene){variant, .buffers = ZONE_ARRAY(zone, ferry_buffer, SCENE_BUFFERS)};
    const ferry_node **nodes = ZONE_ARRAY(zone, const ferry_node *, MAX_SCENE_ROWS);
    text_list rows = {0};
    if (!text_split(zone, text, ';', &rows) || zone->failed) {
        return FAIL_MEMORY(error);
    }
    if (rows.count == 0 || rows.count > MAX_SCENE_ROWS) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "'%s' is not a case of any op", text);
    }
    reading reading = {zone, set, float_type, scene, .error = error};
    for (size_t at = 0; at < rows.count; at++) {
        TRY(read_row(&reading, rows.items[at], at + 1 == rows.count));
        nodes[at] = &scene->rows[at]->node;
    }
    scene->whole.region = (ferry_region){sizeof(ferry_region),
                                         nodes,
                                         rows.count,
                                         scene->buffers,
                                         BOUND_BUFFERS + reading.unbound,
                                         .binding_count = BOUND_BUFFERS};
    if (rows.count > 1 && set->items[0].info.granularity == FERRY_GRANULARITY_FUSED) {
        bool led = !(scene->rows[0]->op->traits & OP_ELEMENTWISE);
        scene->whole.region.fusion = led ? FERRY_FUSION_EPILOGUE : FERRY_FUSION_ELEMENTWISE;
    }
    if (variant == VARIANT_IN_PLACE || variant == VARIANT_IN_PLACE_LAST) {
        reading.varied = set->items[0].info.flags & FERRY_DEVICE_IN_PLACE && put_in_place(scene);
    }
    reading.varied |= variant == VARIANT_QUEUED && set->items[0].driver->synchronize;
    return reading.varied || variant == VARIANT_PLAIN || variant == VARIANT_USED
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_UNSUPPORTED, "the variant does not apply");
}

static void fill_input(zone *zone, const scene *scene, const op_case *row, size_t input) {
    const ferry_operand *operand = &row->inputs[input];
    void *buffer = scene->whole.values[operand->buffer];
    void *dense = zone_allocate(zone, operand_size(operand), 1);
    if (dense) {
        op_case_fill(row, input, dense);
        (void)vary_values(scene->variant, row, input, dense);
        poison(buffer, scene->buffers[operand->buffer].size, 1);
        operand_scatter(operand, buffer, dense);
    }
}

bool scene_fill(zone *zone, scene *scene, sample *filled) {
    ferry_region region = scene->whole.region;
    if (!sample_create(zone, &region, &scene->whole)) {
        return false;
    }
    for (size_t index = 0; index < scene->row_count; index++) {
        const op_case *row = scene->rows[index];
        for (size_t at = 0; at < row->node.input_count; at++) {
            if (!scene->buffers[row->inputs[at].buffer].written) {
                fill_input(zone, scene, row, at);
            }
        }
    }
    return sample_excerpt(zone, &scene->whole, 0, scene->row_count, true, filled);
}
