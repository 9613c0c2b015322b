/* What becomes of the sums of `quantized_conv` and `quantized_matmul`. */
#ifndef FERRY_DEVICES_CPU_OPS_QUANTIZED_RESULTS_H
#define FERRY_DEVICES_CPU_OPS_QUANTIZED_RESULTS_H

#include "devices/cpu/epilogue.h"
#include "devices/cpu/ops/quantized/parameters.h"

typedef struct result_plan {
    integer_range range;
    int64_t channels;
    scratch offsets, scales, biases;
    const epilogue *epilogue;
} result_plan;

/* Takes any epilogue, and reserves tables of `columns` columns, which go through the result's
 * channels once or more. */
result_plan plan_results(cpu_planner *planner, int64_t columns);
/* Fills in the tables, where each column's offset holds the sum of its weights less their zero
 * point. `padding` is the input's zero point as it stands on the canvas. */
void fill_result_tables(const cpu_task *task, const result_plan *plan, int64_t columns,
                        int32_t padding);
/* For the columns from `column` in the tables, and the elements from `first` in the output. */
integer_results results_at(const cpu_task *task, const result_plan *plan, int64_t column,
                           int64_t first);

#endif
