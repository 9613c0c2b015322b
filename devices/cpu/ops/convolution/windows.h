/* Convolution as a matrix product whose left operand is never built: with a row for each position
 * and a column for each channel and tap, it is read from the padded input through two tables. */
#ifndef FERRY_DEVICES_CPU_OPS_CONVOLUTION_WINDOWS_H
#define FERRY_DEVICES_CPU_OPS_CONVOLUTION_WINDOWS_H

#include "devices/cpu/ops/convolution/methods.h"

/* The left operand of one group: row r, column k lies at
 * r / positions * image_stride + corners[r % positions] + depths[k]. */
typedef struct windows {
    size_t input;
    bool copied; /* to `copy`, since it needs padding */
    scratch copy;
    int64_t positions, rows, depth;
    int64_t image_stride, group_stride;
    const int64_t *corners, *depths;
} windows;

const float *windows_data(const cpu_task *task, const windows *windows, int64_t group);
/* The rows from `row` on that lie in one image, up to `end`. */
int64_t run_in_image(const windows *windows, int64_t row, int64_t end);
void list_rows(const windows *windows, span rows, int64_t *offsets);

/* Starts the windows over an input whose elements go to `places`, with a step to copy them there
 * unless they fill the box. */
windows plan_source(cpu_planner *planner, size_t input, const lattice *places, int64_t groups);
void set_corners(cpu_planner *planner, windows *windows, int64_t images, const lattice *corners);
/* The whole windows of the forward pass. */
windows plan_input_windows(cpu_planner *planner, const convolution *shape, size_t input);
size_t product_tasks(const cpu_planner *planner, const windows *windows, int64_t groups,
                     int64_t columns);

#endif
