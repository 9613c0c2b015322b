/* A long chain of unfused ops on one number, `neg` and `abs` in turn. Besides Ferry's own devices,
 * it may run on `idle`, whose calls all return at once, so that only the executor takes any time.
 *
 * usage: chain DEVICES BLACK_LIST */
#include "bench/timing.h"

#include <ferry/ferry.h>

#include <stdio.h>

enum {
    PAIRS = 500
};

/* ---- The idle device ---- */

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

static char anything;

static ferry_status open_device(const ferry_host *host, const ferry_device_option *options,
                                size_t option_count, ferry_device_info *info, ferry_device **device,
                                ferry_error *error) {
    info->description = "a device that does nothing";
    info->kind = FERRY_KIND_NPU;
    info->granularity = FERRY_GRANULARITY_NODE;
    *device = (ferry_device *)&anything;
    return FERRY_OK;
}

static void close_device(ferry_device *device) {}

static ferry_status allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error) {
    *memory = (ferry_memory *)&anything;
    return FERRY_OK;
}

static void free_memory(ferry_device *device, ferry_memory *memory) {}

static ferry_status upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    return FERRY_OK;
}

static ferry_status download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    return FERRY_OK;
}

static bool supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    return true;
}

static ferry_status prepare(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                            size_t *workspace_size, ferry_error *error) {
    *kernel = (ferry_kernel *)&anything;
    *workspace_size = 0;
    return FERRY_OK;
}

static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    return FERRY_OK;
}

static void release(ferry_device *device, ferry_kernel *kernel) {}

static ferry_status synchronize(ferry_device *device, ferry_error *error) {
    return FERRY_OK;
}

static ferry_status create_event(ferry_device *device, ferry_event **event, ferry_error *error) {
    *event = (ferry_event *)&anything;
    return FERRY_OK;
}

static void destroy_event(ferry_device *device, ferry_event *event) {}

static ferry_status record_event(ferry_device *device, ferry_event *event, ferry_queue queue,
                                 ferry_error *error) {
    return FERRY_OK;
}

static ferry_status wait_event(ferry_device *device, ferry_event *event, ferry_error *error) {
    return FERRY_OK;
}

static ferry_status queue_wait_event(ferry_device *device, ferry_queue queue, ferry_event *event,
                                     ferry_error *error) {
    return FERRY_OK;
}

#pragma GCC diagnostic pop
/* NOLINTEND(misc-unused-parameters) */

static const ferry_driver idle = {
    .struct_size = sizeof(ferry_driver),
    .name = "idle",
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .upload = upload,
    .download = download,
    .supports = supports,
    .prepare = prepare,
    .launch = launch,
    .release = release,
    .synchronize = synchronize,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .wait_event = wait_event,
    .queue_wait_event = queue_wait_event,
};

/* ---- The chain ---- */

static double step(void *executor) {
    float x = 1;
    ferry_error error;
    require(ferry_run(executor, "run", &(ferry_feed){"x", &x, sizeof x}, 1, NULL, 0, &error) ==
                FERRY_OK,
            error.message);
    return 0;
}

int main(int count, char **words) {
    require(count == 3, "usage: chain DEVICES BLACK_LIST");
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_value x = ferry_input(ferry_entry_create(program, "run"), "x", FERRY_F32, FERRY_SHAPE(1));
    for (int pair = 0; pair < PAIRS; pair++) {
        x = ferry_abs(ferry_neg(x));
    }
    ferry_output(x, "y");
    ferry_options options =
        FERRY_OPTIONS(.devices = words[1], .black_list = words[2], .no_fusion = true,
                      .drivers = (const ferry_driver *[]){&idle}, .driver_count = 1);
    ferry_executor *executor = NULL;
    ferry_error error;
    require(ferry_compile(program, &options, &executor, &error) == FERRY_OK, error.message);

    const ferry_report *report = ferry_executor_report(executor, "run");
    size_t launches = 0;
    while (report->regions[launches]) {
        launches++;
    }
    size_t copies = 0;
    while (report->copies[copies]) {
        copies++;
    }
    char facts[64];
    (void)snprintf(facts, sizeof facts, "\"launches\": %zu, \"copies\": %zu", launches, copies);
    serve(step, executor, facts);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    return 0;
}
