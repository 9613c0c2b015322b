/* A tensor's elements may be in any of seven places. This brings them all into `raw`. */
#include "formats/onnx/external.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's raw data is little-endian");

bool onnx_element_type(int64_t code, ferry_type *type) {
    static const struct {
        int code;
        ferry_type type;
    } types[] = {{1, FERRY_F32},  {2, FERRY_U8},   {3, FERRY_I8},   {4, FERRY_U16},
                 {5, FERRY_I16},  {6, FERRY_I32},  {7, FERRY_I64},  {9, FERRY_BOOL},
                 {10, FERRY_F16}, {11, FERRY_F64}, {12, FERRY_U32}, {13, FERRY_U64},
                 {16, FERRY_BF16}};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (types[i].code == code) {
            *type = types[i].type;
            return true;
        }
    }
    return false;
}

bool onnx_stored_type(int64_t code, ferry_type *type) {
    enum {
        UINT4 = 21,
        INT4 = 22
    };
    if (code == UINT4 || code == INT4) {
        *type = code == INT4 ? FERRY_I8 : FERRY_U8;
        return true;
    }
    return onnx_element_type(code, type);
}

ferry_shape onnx_shape_of(const Onnx__Tensor *tensor) {
    ferry_shape shape = {.rank = (int32_t)tensor->n_dims};
    for (size_t axis = 0; axis < tensor->n_dims; axis++) {
        shape.dims[axis] = tensor->dims[axis];
    }
    return shape;
}

onnx_array onnx_array_of(const Onnx__Tensor *tensor) {
    onnx_array array = {.shape = onnx_shape_of(tensor), .data = tensor->raw.data};
    array.nibbles = !onnx_element_type(tensor->type, &array.type) &&
                    onnx_stored_type(tensor->type, &array.type);
    ferry_shape *shape = &array.shape;
    if (array.nibbles && shape->rank && shape->dims[shape->rank - 1] % 2 == 0) {
        shape->dims[shape->rank - 1] /= 2;
    } else if (array.nibbles) {
        *shape = FERRY_SHAPE((ferry_shape_count(shape) + 1) / 2);
    }
    return array;
}

/* NULL for a tensor whose elements were copied. */
static const tensor_origin *origin_of(const Onnx__Tensor *tensor) {
    return (const tensor_origin *)tensor->origin.data;
}

mapped_file *onnx_file_of(const Onnx__Tensor *tensor) {
    const tensor_origin *origin = origin_of(tensor);
    return origin && mapped_file_holds(origin->file, tensor->raw.data) ? origin->file : NULL;
}

/* Gives the tensor the field that the outline left out. The note stays, but no save writes it. */
static void restore_field(Onnx__Tensor *tensor) {
    const tensor_origin *origin = origin_of(tensor);
    void *data = origin ? (void *)origin->data : NULL;
    tensor->has_origin = false;
    if (origin && origin->field == FIELD_RAW) {
        tensor->has_raw = true;
        tensor->raw = (ProtobufCBinaryData){origin->size, data};
    } else if (origin && origin->field == FIELD_FLOATS) {
        tensor->floats = data;
        tensor->n_floats = origin->size / sizeof(float);
    } else if (origin) {
        tensor->doubles = data;
        tensor->n_doubles = origin->size / sizeof(double);
    }
}

/* The list that ONNX keeps a type's elements in. Narrow types have one in each item's low bytes. */
typedef struct typed_list {
    const void *items;
    size_t count, item_size;
} typed_list;

static typed_list typed_list_of(const Onnx__Tensor *tensor, ferry_type type) {
    switch (type) {
    case FERRY_F32:
        return (typed_list){tensor->floats, tensor->n_floats, 4};
    case FERRY_F64:
        return (typed_list){tensor->doubles, tensor->n_doubles, 8};
    case FERRY_I64:
        return (typed_list){tensor->int64s, tensor->n_int64s, 8};
    case FERRY_U32:
    case FERRY_U64:
        return (typed_list){tensor->uint64s, tensor->n_uint64s, 8};
    default:
        return (typed_list){tensor->int32s, tensor->n_int32s, 4};
    }
}

static ferry_status gather_elements(zone *zone, Onnx__Tensor *tensor, const onnx_array *array,
                                    size_t size, ferry_error *error) {
    size_t element_size = ferry_type_size(array->type);
    size_t count = size / element_size;
    typed_list list = tensor->has_raw ? (typed_list){tensor->raw.data, count, element_size}
                                      : typed_list_of(tensor, array->type);
    if (tensor->has_raw ? tensor->raw.len != size : list.count != count) {
        return FAIL_MODEL(error, "the data of '%s' does not fit its shape, %s",
                          or_empty(tensor->name), shape_phrase(&array->shape).text);
    }
    bool bytes = !array->nibbles && (array->type == FERRY_I8 || array->type == FERRY_U8);
    for (size_t i = 0; bytes && !tensor->has_raw && i < count; i++) {
        int32_t least = array->type == FERRY_I8 ? INT8_MIN : 0, number = tensor->int32s[i];
        if (number < least || number > least + UINT8_MAX) {
            return FAIL_MODEL(error, "'%s' holds %d, which is no %s", or_empty(tensor->name),
                              (int)number, ferry_type_name(array->type));
        }
    }
    uint8_t *raw = (uint8_t *)list.items;
    if (count == 0 || list.item_size != element_size || array->type == FERRY_BOOL) {
        raw = zone_allocate(zone, size, 1);
        if (!raw) {
            return FAIL_MEMORY(error);
        }
        for (size_t i = 0; i < count; i++) {
            const uint8_t *item = (const uint8_t *)list.items + i * list.item_size;
            memcpy(raw + i * element_size, item, element_size);
            if (array->type == FERRY_BOOL) {
                raw[i] = raw[i] != 0;
            }
        }
    }
    tensor->has_raw = true;
    tensor->raw = (ProtobufCBinaryData){size, raw};
    tensor->n_floats = tensor->n_doubles = 0;
    tensor->n_int32s = tensor->n_int64s = tensor->n_uint64s = 0;
    return FERRY_OK;
}

static ferry_status read_tensor(external_reader *reader, Onnx__Tensor *tensor, ferry_error *error) {
    const char *name = or_empty(tensor->name);
    ferry_type type = FERRY_F32;
    restore_field(tensor);
    if (!onnx_stored_type(tensor->type, &type)) {
        /* Nothing reads it, and a save passes it on, which it cannot do for another file. */
        return tensor->location != 1
                   ? FERRY_OK
                   : FAIL_UNSUPPORTED(error, "tensor '%s' has ONNX's type %d, which Ferry lacks",
                                      name, tensor->type);
    }
    if (tensor->n_dims > FERRY_MAX_RANK) {
        return FAIL_UNSUPPORTED(error, "tensor '%s' has rank %zu; the most is %d", name,
                                tensor->n_dims, FERRY_MAX_RANK);
    }
    if (tensor->has_segment) {
        return FAIL_UNSUPPORTED(error, "tensor '%s' is stored in segments", name);
    }
    ferry_shape shape = onnx_shape_of(tensor);
    size_t size = 0;
    if (!shape_checked_size(type, &shape, &size)) {
        return FAIL_MODEL(error, "tensor '%s' has a negative or too large shape, %s", name,
                          shape_phrase(&shape).text);
    }
    onnx_array array = onnx_array_of(tensor);
    size = array.nibbles ? (size + 1) / 2 : size;
    if (tensor->location == 1) {
        TRY(external_read(reader, tensor, size, error));
        restore_field(tensor);
    }
    return gather_elements(&reader->model->zone, tensor, &array, size, error);
}

static ferry_status read_graph(external_reader *reader, Onnx__Graph *graph, ferry_error *error);

static ferry_status read_attributes(external_reader *reader, Onnx__Attribute **attributes,
                                    size_t count, ferry_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (attributes[i]->tensor) {
            TRY(read_tensor(reader, attributes[i]->tensor, error));
        }
        if (attributes[i]->graph) {
            TRY(read_graph(reader, attributes[i]->graph, error));
        }
    }
    return FERRY_OK;
}

static ferry_status read_nodes(external_reader *reader, Onnx__Node **nodes, size_t count,
                               ferry_error *error) {
    for (size_t i = 0; i < count; i++) {
        TRY(read_attributes(reader, nodes[i]->attributes, nodes[i]->n_attributes, error));
    }
    return FERRY_OK;
}

static ferry_status read_graph(external_reader *reader, Onnx__Graph *graph, ferry_error *error) {
    for (size_t i = 0; i < graph->n_initializers; i++) {
        TRY(read_tensor(reader, graph->initializers[i], error));
    }
    return read_nodes(reader, graph->nodes, graph->n_nodes, error);
}

ferry_status onnx_read_tensors(ferry_onnx *model, const char *path, ferry_error *error) {
    external_reader reader = {.model = model, .path = path};
    for (size_t i = 0; i < model->file->n_functions; i++) {
        Onnx__Function *function = model->file->functions[i];
        TRY(read_attributes(&reader, function->defaults, function->n_defaults, error));
        TRY(read_nodes(&reader, function->nodes, function->n_nodes, error));
    }
    return read_graph(&reader, model->file->graph, error);
}
