/* The provider as a whole: a small product in each arithmetic, from the best to the least. */
#include "devices/ort/device.h"

#include "base/element.h"
#include "devices/ort/algebra.h"

#include <math.h>

enum {
    SIDE = 32,
    COUNT = SIDE * SIDE
};

/* f32 holds it; f16, bf16 and tf32 round it to 1. */
#define NEARLY_ONE (1 + 0x1p-13)

static void *filled(zone *zone, ferry_type type, double number) {
    void *data = zone_allocate(zone, COUNT, ferry_type_size(type));
    for (int64_t at = 0; data && at < COUNT; at++) {
        element_set_real(type, data, at, number);
    }
    return data;
}

/* With constant weights, as a device that is built for inference wants them. */
static ort_value integer_product(ort_model *model, ort_value x) {
    ort_value scale = ort_scalar(model, FERRY_F32, 1);
    ort_value zero = ort_scalar(model, x.type, 0);
    ort_value w = ort_constant(model, x.type, x.shape, filled(model->zone, x.type, 1));
    ort_value a = ORT_NODE(model, "DequantizeLinear", FERRY_F32, x.shape, x, scale, zero);
    ort_value b = ORT_NODE(model, "DequantizeLinear", FERRY_F32, x.shape, w, scale, zero);
    return ORT_NODE(model, "QuantizeLinear", x.type, x.shape, ort_binary(model, "MatMul", a, b),
                    scale, zero);
}

/* Gives the mean of a row of NEARLY_ONE. */
static ferry_status run_product(ferry_device *device, ferry_type type, zone *zone,
                                ort_session *session, double *mean, ferry_error *error) {
    ort_model model = {.zone = zone};
    bool real = type_is(type, TYPES_FLOAT);
    ort_value x = ort_input(&model, type, SHAPE_OF(SIDE, SIDE));
    ort_value w = real ? ort_input(&model, type, x.shape) : (ort_value){0};
    ort_value y =
        ort_output(&model, real ? ort_binary(&model, "MatMul", x, w) : integer_product(&model, x));
    const ort_value *values[] = {&x, &w, &y};
    void *data[] = {filled(zone, type, NEARLY_ONE), filled(zone, type, 1), filled(zone, type, 0)};
    size_t size = 0;
    const void *bytes = ort_serialize(&model, &size);
    if (!bytes) {
        return FAIL_MEMORY(error);
    }
    TRY(ort_session_open(device, bytes, size, NULL, session, error));
    for (size_t at = 0; at < COUNT_OF(values); at++) {
        TRY(values[at]->name ? ort_session_bind(device, session, values[at], values[at] == &y,
                                                device->host_memory, data[at], error)
                             : FERRY_OK);
    }
    TRY(ort_session_run(device, session, error));
    *mean = element_real(type, data[2], 0) / SIDE;
    if (!(fabs(*mean - 1) < 0.01)) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "the provider %s gets a small product wrong",
                    device->provider.name);
    }
    return ort_find_identity(device, error);
}

ferry_status ort_try_provider(ferry_device *device, ort_arithmetic *arithmetic,
                              ferry_error *error) {
    static const ferry_type types[] = {
        [ORT_F32] = FERRY_F32, [ORT_F16] = FERRY_F16, [ORT_INT8] = FERRY_U8};
    ferry_status first = FERRY_OK;
    for (ort_arithmetic tried = ORT_F32; tried <= ORT_INT8; tried++) {
        zone scratch = {.hooks = &device->hooks};
        ort_session session = {0};
        ferry_error later;
        double mean = 0;
        ferry_status status =
            run_product(device, types[tried], &scratch, &session, &mean, first ? &later : error);
        ort_session_close(device, &session);
        zone_release(&scratch);
        if (status == FERRY_OK) {
            *arithmetic = tried == ORT_F32 && fabs(mean - NEARLY_ONE) >= 0x1p-16 ? ORT_F16 : tried;
            return FERRY_OK;
        }
        if (status == FERRY_ERROR_MEMORY) {
            return FAIL_MEMORY(error);
        }
        first = first ? first : status;
    }
    return first;
}
