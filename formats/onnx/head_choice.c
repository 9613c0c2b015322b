/* Whether a model keeps its head, has it replaced, or has none and gets one. */
#include "formats/onnx/head.h"
#include "formats/onnx/metadata.h"

#include <inttypes.h>

enum {
    MAX_CLASSES = 1 << 24
};

/* A resumed run keeps the variables that it began with. */
static bool is_head(const ferry_onnx *model, const last_layer *layer, const earlier_run *earlier) {
    const char *added = zone_format(earlier->zone, "%s.weight", added_head_name(model));
    return layer->node && !layer->is_inner &&
           (!layer->is_activated || (added && earlier_lacks(earlier, added)));
}

static ferry_status renew(ferry_onnx *model, last_layer *layer, bool replaces, int64_t classes,
                          ferry_error *error) {
    if (classes < 1 || classes > MAX_CLASSES) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "there may be 1 to %d classes, not %" PRId64,
                    MAX_CLASSES, classes);
    }
    if (replaces) {
        TRY(head_make_float(model, layer, error));
        TRY(last_layer_find(model, layer, error));
    }
    TRY((replaces ? head_replace : head_add)(model, layer, classes, error));
    model->class_names = (text_list){0};
    onnx_set_metadata(model->file, CLASSES_KEY, NULL, &model->zone);
    return model->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

static ferry_status fit_to_labels(ferry_onnx *model, last_layer *layer, bool replaces,
                                  const ferry_array_info *labels, ferry_error *error) {
    int64_t classes = (int64_t)labels->class_count;
    if (classes == 1) {
        return FAIL(error, FERRY_ERROR_DATA, "%s has only the class '%s', and training needs two",
                    labels->name, labels->class_names[0]);
    }
    ferry_shape declared = first_output(model).shape;
    int64_t outputs = declared.rank == 2 && declared.dims[1] > 0 ? declared.dims[1]
                      : replaces                                 ? head_count_classes(model, layer)
                                                                 : 0;
    if (outputs == classes && !onnx_has_other_classes(model, labels, &model->zone)) {
        return model->zone.failed ? (ferry_status)FAIL_MEMORY(error) : FERRY_OK;
    }
    ferry_status status = renew(model, layer, replaces, classes, error);
    if (status == FERRY_OK && replaces) {
        log_message(&model->hooks, FERRY_LOG_INFO,
                    "the last layer starts afresh, for the %" PRId64 " classes of %s", classes,
                    labels->name);
    } else if (status == FERRY_ERROR_ARGUMENT && outputs >= classes) {
        log_message(&model->hooks, FERRY_LOG_WARNING,
                    "the model's last layer cannot be replaced, so it keeps its %" PRId64
                    " outputs",
                    outputs);
        status = FERRY_OK;
    }
    return status;
}

ferry_status onnx_fit_head(ferry_onnx *model, const ferry_onnx_options *options,
                           const earlier_run *earlier, ferry_error *error) {
    const ferry_array_info *labels = ferry_array_describe(options->labels);
    if (!options->classes && !(labels && labels->class_count)) {
        return FERRY_OK;
    }
    last_layer layer;
    TRY(last_layer_find(model, &layer, error));
    bool replaces = is_head(model, &layer, earlier);
    return options->classes ? renew(model, &layer, replaces, options->classes, error)
                            : fit_to_labels(model, &layer, replaces, labels, error);
}
