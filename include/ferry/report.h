/* What a compile decided for an entry, and why.
 *
 * The executor owns everything here. Each list is an array of pointers, which ends with NULL.
 * Devices are spelled as in the device list. */
#ifndef FERRY_REPORT_H
#define FERRY_REPORT_H

#include "executor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Bytes of payload that cross between memories. */
typedef struct ferry_traffic {
    uint64_t feed;     /* inputs, on their way to a device */
    uint64_t fetch;    /* outputs, on their way to the host */
    uint64_t internal; /* all else */
} ferry_traffic;

typedef struct ferry_tensor_report {
    const char *name;
    ferry_type type;
    ferry_shape shape;
    size_t size; /* in bytes */
} ferry_tensor_report;

/* A compute node, before fusion. */
typedef struct ferry_op_report {
    const char *name;
    const char *op;
    const char *device;
    const char *reason;
    const char *decomposed_from; /* the op that this node is a part of, or NULL */
    ferry_shape shape;           /* of its first output */
    size_t region;               /* the launch that runs it */
    bool recomputed;             /* it computes again what an earlier node did, to save memory */
} ferry_op_report;

/* One launch. */
typedef struct ferry_region_report {
    const char *device;
    size_t node_count;
    size_t workspace_size;
} ferry_region_report;

/* One copy between memories in a steady step. */
typedef struct ferry_copy_report {
    const char *value;
    const char *from;
    const char *to;
    size_t size;
    const char *kind; /* "feed", "fetch" or "internal" */
    const char *reason;
    size_t transfer; /* the driver call that makes it, from 0; small copies share one */
} ferry_copy_report;

/* A variable that the entry uses. */
typedef struct ferry_residence_report {
    const ferry_state_info *state;
    const char *devices; /* which hold it between steps, such as "simnpu,cpu"; or "file" */
    const char *updater; /* the device that writes it, or NULL */
    uint64_t streamed;   /* the bytes of it that each step reads, if it streams */
} ferry_residence_report;

/* One device's memory, which all entries share. */
typedef struct ferry_memory_report {
    const char *device;
    bool simulated;
    size_t state_size;      /* state and constants */
    size_t activation_size; /* with the workspaces */
    bool emulated;          /* it is simulated, by its vendor's emulator */
} ferry_memory_report;

/* The nodes of one op that the first device does not run, and what that costs in each step. */
typedef struct ferry_fallback_report {
    const char *op;
    const char *reason;
    size_t node_count;
    uint64_t size;  /* of the internal copies that its nodes read or send */
    size_t regions; /* its launches, and the breaks that it makes in the first device's work */
} ferry_fallback_report;

/* What one item of the black list did. */
typedef struct ferry_bar_report {
    const char *item;         /* as it was written */
    const char *const *nodes; /* that it kept off a device, and then NULL */
    size_t node_count;
} ferry_bar_report;

typedef struct ferry_report {
    const char *entry;
    const ferry_tensor_report *const *inputs;
    const ferry_tensor_report *const *outputs;
    const ferry_op_report *const *ops; /* in the order in which they run */
    const ferry_region_report *const *regions;
    const ferry_copy_report *const *copies;
    const ferry_residence_report *const *residences;
    const ferry_memory_report *const *memories;
    const ferry_fallback_report *const *fallbacks; /* the most costly first */
    ferry_traffic traffic;                         /* of a steady step, as planned */
    size_t threads;
    double estimated_seconds; /* of a steady step, from the devices' rates, with no overlap */
    const ferry_bar_report *const *bars; /* one for each item of the black list */
    uint64_t streamed;  /* the bytes of constants that each step reads, to keep within a limit */
    size_t loss_slices; /* of the classes, in which a cross entropy is computed; or 0 */
} ferry_report;

/* NULL if there is no such entry. */
FERRY_API const ferry_report *ferry_executor_report(const ferry_executor *executor,
                                                    const char *entry);

/* Replaces the file, atomically, with a drawing of the entry's plan in Graphviz's DOT language. */
FERRY_API ferry_status ferry_draw(const ferry_executor *executor, const char *entry,
                                  const char *path, ferry_error *error);

/* The bytes counted at the drivers' copy calls during the last ferry_run. `step` gets those of the
 * plan's own copies. `repair` gets those that first brought state and constants up to date, as a
 * first run, a change of entry or a write of state may need. Either may be NULL. */
FERRY_API void ferry_executor_traffic(const ferry_executor *executor, ferry_traffic *step,
                                      uint64_t *repair);

#ifdef __cplusplus
}
#endif

#endif
