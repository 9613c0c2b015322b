#include "cli/fetched.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct tensor {
    const ferry_tensor_report *info;
    double *values;
    size_t count; /* a complex element counts as its two parts */
} tensor;

static tensor widen(const ferry_progress *progress, size_t index) {
    const ferry_fetch *fetch = &progress->fetches[index];
    tensor wide = {.info = &progress->fetched[index]};
    ferry_type type = wide.info->type == FERRY_C64 ? FERRY_F32 : wide.info->type;
    int64_t count = ferry_shape_count(&wide.info->shape) * (type == wide.info->type ? 1 : 2);
    size_t size = (size_t)count * sizeof(double);
    ferry_array *array = NULL;
    wide.values = malloc(size ? size : 1);
    if (wide.values &&
        ferry_array_wrap(fetch->name, type, FERRY_SHAPE(count), fetch->data, NULL, &array, NULL) ==
            FERRY_OK &&
        ferry_array_read(array, FERRY_F64, wide.values, size, NULL) == FERRY_OK) {
        wide.count = (size_t)count;
    }
    ferry_array_close(array);
    return wide;
}

double fetched_mean(const ferry_progress *progress, size_t fetch) {
    tensor wide = widen(progress, fetch);
    double sum = 0;
    for (size_t index = 0; index < wide.count; index++) {
        sum += wide.values[index];
    }
    free(wide.values);
    return wide.count ? sum / (double)wide.count : NAN;
}

void print_fetched(const ferry_progress *progress, size_t fetch) {
    enum {
        SHOWN = 4
    };
    tensor wide = widen(progress, fetch);
    print("  fetched        %s, %s %s:", name_words(wide.info->name).text,
          ferry_type_name(wide.info->type), shape_words(&wide.info->shape).text);
    double least = INFINITY;
    double greatest = -INFINITY;
    for (size_t index = 0; index < wide.count; index++) {
        least = fmin(least, wide.values[index]);
        greatest = fmax(greatest, wide.values[index]);
        if (index < SHOWN) {
            print(" %.6g", wide.values[index]);
        }
    }
    if (wide.count > SHOWN) {
        print(" ... (from %.4g to %.4g, mean %.4g)", least, greatest,
              fetched_mean(progress, fetch));
    }
    print("\n");
    free(wide.values);
}

json_t *fetched_json(const ferry_progress *progress, size_t fetch, json_t *means) {
    tensor wide = widen(progress, fetch);
    json_t *values = json_array();
    for (size_t index = 0; index < wide.count; index++) {
        values = json_add(values, json_number(wide.values[index]));
    }
    free(wide.values);
    return json_pack("{s:o, s:o, s:o, s:o}", "name", json_name(wide.info->name), "shape",
                     json_shape(&wide.info->shape), "means", means, "values", values);
}
