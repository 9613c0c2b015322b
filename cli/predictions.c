#include "cli/predictions.h"

bool holds_scores(const ferry_onnx *model, ferry_type type, const ferry_shape *shape,
                  int64_t rows) {
    const uint32_t floats = FERRY_TYPE_BIT(FERRY_F32) | FERRY_TYPE_BIT(FERRY_F64) |
                            FERRY_TYPE_BIT(FERRY_F16) | FERRY_TYPE_BIT(FERRY_BF16);
    int64_t scores = shape->rank > 1 ? shape->dims[1] : 1;
    return floats & FERRY_TYPE_BIT(type) && shape->rank > 0 && shape->dims[0] == rows &&
           ferry_shape_count(shape) == rows * scores &&
           (scores > 1 || (scores == 1 && ferry_onnx_class(model, 0)));
}

json_t *predictions_add(json_t *list, const ferry_onnx *model, ferry_type type,
                        const ferry_shape *shape, const void *scores, const char *file) {
    size_t count = shape->rank > 1 ? (size_t)shape->dims[1] : 1;
    for (size_t row = 0; row < (size_t)shape->dims[0]; row++) {
        ferry_prediction best = ferry_onnx_classify(
            model, type, (const char *)scores + row * count * ferry_type_size(type), count);
        list = json_add(list, json_pack("{so so so so}", "file", json_name(file), "class",
                                        json_name(best.name), "index",
                                        best.index < 0 ? json_null() : json_integer(best.index),
                                        "probability", json_number(best.probability)));
    }
    return list;
}

void predictions_print(const json_t *list) {
    for (size_t row = 0; row < json_array_size(list); row++) {
        const json_t *item = json_array_get(list, row);
        const json_t *index = json_object_get(item, "index");
        const char *file = json_string_value(json_object_get(item, "file"));
        const char *name = json_string_value(json_object_get(item, "class"));
        words source = file ? name_words(file) : format_words("row %zu", row + 1);
        words class =
            name ? name_words(name) : format_words("class %lld", json_integer_value(index));
        if (json_is_null(index)) {
            print("%s  no class: its scores are not finite\n", source.text);
        } else {
            print("%s  %s  %.1f%%\n", source.text, class.text,
                  100 * json_number_value(json_object_get(item, "probability")));
        }
    }
}

json_t *json_classes(const ferry_onnx *model) {
    json_t *names = json_array();
    for (size_t index = 0; ferry_onnx_class(model, index); index++) {
        names = json_add(names, json_name(ferry_onnx_class(model, index)));
    }
    return names;
}
