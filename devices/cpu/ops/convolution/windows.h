/* Convolution as a matrix product whose left operand is never built: with a row for each position
 * and a column for each channel and tap, it is read from the padded input through two tables. */
#ifndef FERRY_DEVICES_CPU_OPS_CONVOLUTION_WINDOWS_H
#define FERRY_DEVICES_CPU_OPS_CONVOLUTION_WINDOWS_H

#include "devices/cpu/ops/convolution/methods.h"

enum {
    MOST_LISTED_ROWS = 256, /* at once, unless they are no more than an image has */
    MOST_SLICES = 4         /* tasks for each thread */
};

/* The left operand of one group: row r, column k lies at corners[r % positions] + depths[k] in the
 * group's planes of image r / positions. */
typedef struct windows {
    size_t input;
    int64_t positions, rows, depth;
    const int64_t *corners, *depths;
    int64_t channels, group_stride;
    int64_t size, padded_size, width; /* of a plane */
    const int64_t *row_places;        /* in a padded plane; NULL where the input is read in place */
    /* How many images each worker pads for itself, as it comes to them, so that they stay in its
     * cache. Where that is 0, a dispatch before has padded them all. */
    int64_t ring;
    scratch copy;
} windows;

/* One task's pass over the rows, in rising order. */
typedef struct window_reader {
    const cpu_task *task;
    const windows *windows;
    const float *data;          /* that offsets count from, for the first group */
    int64_t next_image, padded; /* the second counts images */
} window_reader;

window_reader windows_open(const cpu_task *task, const windows *windows);
/* Gives the rows' offsets, which hold until the next call. */
void list_rows(window_reader *reader, span rows, int64_t *offsets);
/* The rows from `row` on that lie in one image, up to `end`. */
int64_t run_in_image(const windows *windows, int64_t row, int64_t end);

/* The windows, but for their depth, over an input whose elements go to `places`. */
windows plan_windows(cpu_planner *planner, size_t input, const lattice *places,
                     const lattice *corners, int64_t groups);
/* The whole windows of the forward pass. */
windows plan_input_windows(cpu_planner *planner, const convolution *shape, size_t input);
size_t product_tasks(const cpu_planner *planner, const windows *windows, int64_t groups,
                     int64_t columns);

#endif
