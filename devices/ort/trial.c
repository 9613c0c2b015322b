/* The provider as a whole: a small product in each arithmetic. */
#include "devices/ort/device.h"

#include "base/element.h"
#include "devices/ort/algebra.h"

#include <math.h>

enum {
    SIDE = 32,
    COUNT = SIDE * SIDE,
    MIDDLE = 128 /* a level */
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

/* With constant weights, as a device that is built for inference wants them. All levels are the
 * greatest, on which kernels that add pairs of products in 16 bits saturate. It gives MIDDLE. */
static ort_value integer_product(ort_model *model, ort_value x) {
    ort_value one = ort_scalar(model, FERRY_F32, 1), zero = ort_scalar(model, x.type, 0);
    ort_value w = ort_constant(model, FERRY_I8, x.shape, filled(model->zone, FERRY_I8, INT8_MAX));
    ort_value a = ort_dequantize(model, x, &(ort_form){one, zero, 0});
    ort_value b = ort_dequantize(model, w, &(ort_form){one, ort_scalar(model, w.type, 0), 0});
    ort_value scale = ort_scalar(model, FERRY_F32, (double)SIDE * UINT8_MAX * INT8_MAX / MIDDLE);
    return ort_quantize(model, ort_binary(model, "MatMul", a, b), &(ort_form){scale, zero, 0});
}

/* Gives the mean of a row of NEARLY_ONE or, for levels, what should be 1. */
static ferry_status run_product(ferry_device *device, ferry_type type, zone *zone,
                                ort_session *session, double *mean, ferry_error *error) {
    ort_model model = {.zone = zone};
    bool real = type_is(type, TYPES_FLOAT);
    ort_value x = ort_input(&model, type, SHAPE_OF(SIDE, SIDE));
    ort_value w = real ? ort_input(&model, type, x.shape) : (ort_value){0};
    ort_value y =
        ort_output(&model, real ? ort_binary(&model, "MatMul", x, w) : integer_product(&model, x));
    const ort_value *values[] = {&x, &w, &y};
    void *data[] = {filled(zone, type, real ? NEARLY_ONE : UINT8_MAX), filled(zone, type, 1),
                    filled(zone, type, 0)};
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
    *mean = element_real(type, data[2], 0) / (real ? SIDE : MIDDLE);
    if (!(fabs(*mean - 1) < 0.01)) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "the provider %s gets a small product wrong",
                    device->provider.name);
    }
    return ort_find_identity(device, error);
}

static ferry_status try_type(ferry_device *device, ferry_type type, double *mean,
                             ferry_error *error) {
    zone scratch = {.hooks = &device->hooks};
    ort_session session = {0};
    ferry_status status = run_product(device, type, &scratch, &session, mean, error);
    ort_session_close(device, &session);
    zone_release(&scratch);
    return status;
}

ferry_status ort_try_provider(ferry_device *device, ort_arithmetic *arithmetic,
                              ferry_error *error) {
    ferry_error later;
    double mean = 0;
    ferry_status levels = try_type(device, FERRY_U8, &mean, &later);
    ferry_status single = try_type(device, FERRY_F32, &mean, error);
    ferry_status half = single == FERRY_OK ? FERRY_OK : try_type(device, FERRY_F16, &mean, &later);
    if (levels == FERRY_ERROR_MEMORY || single == FERRY_ERROR_MEMORY ||
        half == FERRY_ERROR_MEMORY) {
        return FAIL_MEMORY(error);
    }
    device->sums_levels = levels == FERRY_OK;
    bool exact = single == FERRY_OK && fabs(mean - NEARLY_ONE) < 0x1p-16;
    *arithmetic = exact ? ORT_F32 : half == FERRY_OK ? ORT_F16 : ORT_INT8;
    return half == FERRY_OK || levels == FERRY_OK ? FERRY_OK : single;
}
