/* Executors: a program compiled for a list of devices, with its state. */
#ifndef FERRY_EXECUTOR_H
#define FERRY_EXECUTOR_H

#include "program.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Puts nodes on a device. `pattern` is a node's name, a glob over node names, or an op's name. */
typedef struct ferry_pin {
    const char *pattern;
    const char *device;
} ferry_pin;

/* Pins from a file; see assignment.h. */
typedef struct ferry_assignment ferry_assignment;

/* The most bytes that state, constants and activations may take on a device. Frozen weights stream
 * from their files where that helps. An accelerator that would still need more gives work to the
 * next device, and the CPU fails the compile with FERRY_ERROR_MEMORY. A trainer first splits its
 * batch.
 *
 * The device "process" stands for the peak resident size of the whole process, from its start to
 * the last save. Of what the caller allocates after the compile, only a buffer for each output is
 * foreseen. */
typedef struct ferry_memory_limit {
    const char *device;
    uint64_t size;
} ferry_memory_limit;

/* The peak resident bytes of the process so far, or 0 where the system does not say. */
FERRY_API uint64_t ferry_peak_memory(void);

typedef enum ferry_placement {
    FERRY_PLACEMENT_PRIORITY, /* each node on the first device that runs it */
    FERRY_PLACEMENT_COST      /* wherever makes the estimated time of a step least */
} ferry_placement;

/* The type in which accelerators that have it do f32 work. State and optimizers stay in f32. */
typedef enum ferry_precision {
    FERRY_PRECISION_F32,
    FERRY_PRECISION_F16, /* to train in it, set ferry_optimizer.loss_scale too */
    FERRY_PRECISION_BF16
} ferry_precision;

/* Zero is the default for every field. docs/placement.md has the details. */
typedef struct ferry_options {
    size_t struct_size;
    /* In order of priority, such as "simnpu,cpu". `cpu` is last, even if left out. The default is
     * "npu,gpu,cpu", where `npu` and `gpu` mean the first real device of that kind, if any. */
    const char *devices;
    const char *const *device_options; /* such as "simnpu.schedule=lazy" */
    size_t device_option_count;
    const char *black_list; /* such as "momentum,simnpu:adam*"; joins CUSTOM_DEVICE_BLACK_LIST */
    const ferry_pin *pins;  /* the first that matches a node decides */
    size_t pin_count;
    bool strict; /* a fallback that nobody asked for is an error, and so is having no accelerator */
    bool no_fusion;
    bool no_folding; /* compute constant subgraphs at every step, not once */
    /* For CPU kernels, the caller's included; by default, the usable cores. With 1, Ferry starts no
     * thread for any purpose, though an accelerator's driver may. */
    size_t threads;
    /* Plugin files to load, before those in FERRY_PLUGIN_PATH and Ferry's own. */
    const char *const *plugins;
    size_t plugin_count;
    /* Devices linked into the caller. They must outlive the executor. */
    const ferry_driver *const *drivers;
    size_t driver_count;
    /* Custom ops linked into the caller. These and the plugins' are registered on the program of a
     * call that builds its own, as a trainer does. */
    const ferry_custom_op *const *custom_ops;
    size_t custom_op_count;
    const ferry_assignment *assignment; /* its lines come after `pins` */
    const ferry_memory_limit *memory_limits;
    size_t memory_limit_count;
    ferry_placement placement;
    ferry_precision precision;
    /* The caller's memory for all state and activations on the host, which devices that share the
     * host's memory work in too. Large constants stay where their values lie. It belongs to one
     * executor until that is destroyed. Its size is a limit on "cpu"; ferry_measure says what a
     * program needs. */
    void *arena;
    size_t arena_size;
    /* Make the plan and its reports, and no state. The executor then refuses to run or be read. */
    bool plan_only;
} ferry_options;

#define FERRY_OPTIONS(...) ((ferry_options){.struct_size = sizeof(ferry_options), __VA_ARGS__})

typedef struct ferry_executor ferry_executor;

/* Plans and verifies every entry, allocates all memory, and initialises the state. `options` may
 * be NULL. A program may be compiled many times. */
FERRY_API ferry_status ferry_compile(ferry_program *program, const ferry_options *options,
                                     ferry_executor **executor, ferry_error *error);
/* Plans as ferry_compile would, and stores the size and the alignment that ferry_options.arena must
 * have, whatever the options now give for it. Either pointer may be NULL. */
FERRY_API ferry_status ferry_measure(ferry_program *program, const ferry_options *options,
                                     size_t *size, size_t *alignment, ferry_error *error);
/* Waits for queued work first. */
FERRY_API void ferry_executor_destroy(ferry_executor *executor);

/* The caller's dense buffers, by input or output name. Sizes are in bytes, and must be exact. */
typedef struct ferry_feed {
    const char *name;
    const void *data;
    size_t size;
} ferry_feed;

typedef struct ferry_fetch {
    const char *name;
    void *data;
    size_t size;
} ferry_fetch;

/* Runs one step of an entry, and allocates nothing. Feed every input; fetch any of the outputs. On
 * return the fetches are filled and the feeds may be reused, but updates may still be queued, and
 * a later call reports their failure.
 *
 * A wrong feed is refused before anything runs. After any other failure, nothing is queued and the
 * state is as before the step, unless the message says that it is half updated. Then runs and
 * reads give FERRY_ERROR_STATE until ferry_reset, or until each variable that the step updates has
 * been written. */
FERRY_API ferry_status ferry_run(ferry_executor *executor, const char *entry,
                                 const ferry_feed *feeds, size_t feed_count,
                                 const ferry_fetch *fetches, size_t fetch_count,
                                 ferry_error *error);
/* Waits for all queued work. The three calls after it do so too. */
FERRY_API ferry_status ferry_wait(ferry_executor *executor, ferry_error *error);
/* These copy a whole variable, wherever it lives. `data` is dense, and `size` must be exact. If a
 * device has compiled the variable into a kernel, the run after a write compiles that again. */
FERRY_API ferry_status ferry_read_state(ferry_executor *executor, const char *name, void *data,
                                        size_t size, ferry_error *error);
FERRY_API ferry_status ferry_write_state(ferry_executor *executor, const char *name,
                                         const void *data, size_t size, ferry_error *error);
/* Runs every variable's initialiser again. */
FERRY_API ferry_status ferry_reset(ferry_executor *executor, ferry_error *error);

/* Makes the run in progress, or else the next one, return FERRY_ERROR_CANCELLED. A step that has
 * begun to write state finishes, and the next is cancelled, so this executor's state is never left
 * half updated. To cancel a collective entry fails all ranks, though, and that of the others may
 * be: stop those between steps. Safe from any thread, and from a signal handler. */
FERRY_API void ferry_cancel(ferry_executor *executor);

/* The executor's variables in the order of declaration, then NULL. It owns the result. */
FERRY_API const ferry_state_info *ferry_executor_state(const ferry_executor *executor,
                                                       size_t index);

/* ---- Finding devices ---- */

typedef struct ferry_device_listing {
    const char *name;              /* NULL for a plugin that did not load */
    const char *file;              /* NULL for a device that is linked in */
    const ferry_device_info *info; /* NULL where there is a problem */
    const char *problem;           /* why the plugin did not load, or the device is absent */
} ferry_device_listing;

/* Opens each device that a compile with these options could name, and calls `visit` for it and for
 * each plugin that does not load. A listing is valid during its visit. `options` and `hooks` may
 * be NULL. */
FERRY_API ferry_status ferry_list_devices(const ferry_options *options, const ferry_hooks *hooks,
                                          void (*visit)(void *context,
                                                        const ferry_device_listing *listing),
                                          void *context, ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
