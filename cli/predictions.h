/* The classes that `ferry run` gives its rows. */
#ifndef FERRY_CLI_PREDICTIONS_H
#define FERRY_CLI_PREDICTIONS_H

#include "cli/output.h"

#include <ferry/onnx.h>

/* Whether an output of this shape has one score for each class, in each of so many rows. */
bool holds_scores(const ferry_onnx *model, ferry_type type, const ferry_shape *shape, int64_t rows);

/* Appends an item for each row to `list`, as json_add does. `file` is the row's own, or NULL. */
json_t *predictions_add(json_t *list, const ferry_onnx *model, ferry_type type,
                        const ferry_shape *shape, const void *scores, const char *file);
void predictions_print(const json_t *list);
json_t *json_classes(const ferry_onnx *model);

#endif
