#include "devices/cpu/ops/geometry.h"

/* How many times the operands' elements the padded copy may hold, and how many in any case. */
#define MOST_PADDING 16.0
#define FREE_PADDING 4096.0

static int64_t spatial(const ferry_shape *shape, int back) {
    return shape->dims[shape->rank - back];
}

bool geometry_of(const ferry_node *node, const ferry_shape *input, const ferry_shape *output,
                 const ferry_shape *size, geometry *geometry) {
    *geometry = (struct geometry){.input_size = 1, .output_size = 1, .taps = 1, .padded_size = 1};
    double reach = 1;
    for (int back = 1; back <= SPATIAL_AXES; back++) {
        window_axis *axis = &geometry->axes[SPATIAL_AXES - back];
        *axis = (window_axis){1, 1, 1, 1, 1, 0, 0, 1};
        if (back > LIST_OF(node, "strides").rank) {
            continue;
        }
        *axis = (window_axis){.input = spatial(input, back),
                              .output = spatial(output, back),
                              .size = spatial(size, back),
                              .stride = spatial(&LIST_OF(node, "strides"), back),
                              .before = spatial(&LIST_OF(node, "pads_before"), back),
                              .after = spatial(&LIST_OF(node, "pads_after"), back),
                              .dilation = spatial(&LIST_OF(node, "dilations"), back)};
        axis->dilation = axis->size > 1 ? axis->dilation : 1;
        axis->padded =
            larger(axis->before + axis->input,
                   (axis->output - 1) * axis->stride + (axis->size - 1) * axis->dilation + 1);
        reach *= (double)axis->padded;
        geometry->input_size *= axis->input;
        geometry->output_size *= axis->output;
        geometry->taps *= axis->size;
    }
    double operands = (double)(geometry->input_size + geometry->output_size);
    if (reach > MOST_PADDING * operands + FREE_PADDING) {
        return false;
    }
    geometry->padded_size = (int64_t)reach;
    return true;
}

int64_t tap_source(const geometry *geometry, int64_t position, int64_t tap) {
    int64_t source = 0;
    int64_t step = 1;
    for (int index = SPATIAL_AXES - 1; index >= 0; index--) {
        const window_axis *axis = &geometry->axes[index];
        int64_t place = position % axis->output * axis->stride + tap % axis->size * axis->dilation -
                        axis->before;
        if (place < 0 || place >= axis->input) {
            return -1;
        }
        source += place * step;
        step *= axis->input;
        position /= axis->output;
        tap /= axis->size;
    }
    return source;
}

lattice input_lattice(const geometry *geometry) {
    lattice points;
    for (int index = 0; index < SPATIAL_AXES; index++) {
        const window_axis *axis = &geometry->axes[index];
        points.axes[index] = (lattice_axis){axis->input, axis->before, 1, axis->padded};
    }
    return points;
}

lattice corner_lattice(const geometry *geometry) {
    lattice points;
    for (int index = 0; index < SPATIAL_AXES; index++) {
        const window_axis *axis = &geometry->axes[index];
        points.axes[index] = (lattice_axis){axis->output, 0, axis->stride, axis->padded};
    }
    return points;
}

lattice tap_lattice(const geometry *geometry) {
    lattice points;
    for (int index = 0; index < SPATIAL_AXES; index++) {
        const window_axis *axis = &geometry->axes[index];
        points.axes[index] = (lattice_axis){axis->size, 0, axis->dilation, axis->padded};
    }
    return points;
}

int64_t lattice_count(const lattice *lattice) {
    return lattice->axes[0].count * lattice->axes[1].count * lattice->axes[2].count;
}

int64_t lattice_extent(const lattice *lattice) {
    return lattice->axes[0].extent * lattice->axes[1].extent * lattice->axes[2].extent;
}

/* The points of `boxes` boxes that follow one another, as an operand over them. */
static ferry_operand lattice_operand(const lattice *lattice, int64_t boxes) {
    ferry_operand points = {FERRY_F32, .shape = {1 + SPATIAL_AXES, {boxes}}, .strides = {1}};
    for (int index = SPATIAL_AXES - 1; index >= 0; index--) {
        const lattice_axis *axis = &lattice->axes[index];
        points.shape.dims[1 + index] = axis->count;
        points.strides[1 + index] = axis->count > 1 ? axis->step * points.strides[0] : 0;
        points.offset += axis->first * points.strides[0];
        points.strides[0] *= axis->extent;
    }
    return points;
}

int64_t *lattice_offsets(zone *zone, const lattice *lattice, int64_t boxes, int64_t unit) {
    ferry_operand points = lattice_operand(lattice, boxes);
    int64_t count = operand_count(&points);
    int64_t *offsets = ZONE_ARRAY(zone, int64_t, (size_t)count + SIMD_MAX_LANES);
    for (int64_t index = 0; offsets && index < count; index++) {
        offsets[index] = (points.offset + operand_position(&points, index)) * unit;
    }
    return offsets;
}
