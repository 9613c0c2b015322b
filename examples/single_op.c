/* Runs one custom op on one device, with no program. Start it in the root of the built tree. */
#include <ferry/ferry.h>

#include <stdio.h>

int main(void) {
    const char *plugins[] = {"build/examples/add_custom.so"};
    ferry_options options = FERRY_OPTIONS(.plugins = plugins, .plugin_count = 1);
    ferry_tensor_type types[] = {{FERRY_F32, FERRY_SHAPE(65)}, {FERRY_F32, FERRY_SHAPE(65)}};
    ferry_op_request request =
        FERRY_OP_REQUEST(.device = "simnpu", .op = "add_custom", .inputs = types, .input_count = 2);
    float x[65] = {[64] = 1}, y[65] = {[64] = 2}, z[65] = {0};
    ferry_prepared_op *add;
    size_t workspace_size;
    ferry_error error;
    if (ferry_op_prepare(&request, &options, NULL, &add, &workspace_size, &error) ||
        ferry_op_launch(add, (const void *[]){x, y}, (void *[]){z}, workspace_size, &error)) {
        (void)fprintf(stderr, "%s\n", error.message);
    }
    ferry_op_release(add);
    return z[64] != 3;
}
