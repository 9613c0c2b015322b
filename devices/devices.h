/* The open devices of one executor, in order of priority. */
#ifndef FERRY_DEVICES_DEVICES_H
#define FERRY_DEVICES_DEVICES_H

#include "devices/host.h"
#include "devices/registry.h"

enum {
    MAX_DEVICES = 8
};

/* A set of devices, and so of their memories: bit i stands for device i. */
typedef uint32_t device_mask;

static inline device_mask device_bit(int32_t index) {
    return UINT32_C(1) << index;
}

/* The member of highest priority, or -1 if there is none. */
static inline int32_t first_device(device_mask mask) {
    return mask ? __builtin_ctz(mask) : -1;
}

typedef struct collective_service collective_service;

typedef struct device {
    const char *name;  /* as in the device list */
    const char *alias; /* the driver's name, where the list says `npu` or `gpu`; else `name` */
    const ferry_driver *driver;
    ferry_device *handle;
    ferry_device_info info;
    int32_t memory; /* the device whose memory it works in: itself, or the CPU */
    ferry_type
        compute_type; /* in which it does f32 work where it can: f32, or the precision asked for */
    const collective_service *collectives; /* or NULL */
} device;

/* A device may offer to run collective ops, which combine a tensor with those of the other ranks.
 * They work in its memory, in a queue of their own. The host's service is MPI. */
struct collective_service {
    /* Its driver has kernels, `synchronize` and events, and neither memory nor copies. */
    device queue;
    /* Comes between launches, for a service that moves data only while it is called. */
    void (*poll)(ferry_device *handle);
    /* This rank has given up a step that the others go on with. */
    void (*fail)(ferry_device *handle, const ferry_error *failure);
};

typedef struct device_set {
    registry registry;
    host_services services;
    device items[MAX_DEVICES];
    int32_t count;
    int32_t cpu;     /* the last */
    bool found_none; /* accelerators were looked for, and there is none */
    long thread;     /* that the devices are attached to */
} device_set;

/* What launches a device's work: the device itself or, for a collective op, its service. */
static inline const device *launcher_of(const device_set *set, int32_t device, bool collective) {
    return collective ? &set->items[device].collectives->queue : &set->items[device];
}

/* The devices that may have queues are the first so many. */
static inline int32_t devices_with_queues(const device_set *set) {
    return set->cpu + (set->items[set->cpu].collectives != NULL);
}

/* Copies and checks the caller's options, which may be NULL. */
ferry_status options_read(const ferry_options *given, ferry_options *options, ferry_error *error);
/* Gives a program the custom ops that the caller's options name. */
ferry_status options_register_ops(const ferry_options *given, ferry_program *program,
                                  ferry_error *error);

/* The set must not move, and the hooks must outlive it. Close it even after a failure. */
ferry_status devices_open(device_set *set, const ferry_options *options, const ferry_hooks *hooks,
                          ferry_error *error);
/* The same for a program with these custom ops, which must outlive the set. */
ferry_status devices_open_for(device_set *set, const op_table *ops, const ferry_options *options,
                              const ferry_hooks *hooks, ferry_error *error);
void devices_close(device_set *set);

/* Comes before calls to the devices, wherever the user may have changed threads. */
ferry_status devices_attach(device_set *set, ferry_error *error);
/* The device of this name or alias, or -1. */
int32_t devices_find(const device_set *set, const char *name);

/* Whether it stores the type and, if that is a floating-point one, computes in it. */
bool device_has_type(const device *device, ferry_type type);
/* Whether it runs groups of this fusion whose first node is of `op` and gives `type`. */
bool device_fuses(const device *device, ferry_fusion fusion, const op_descriptor *op,
                  ferry_type type);
/* Whether the device has the node's types and a kernel for it. If not, `why` says so. */
bool device_runs(const device *device, const ferry_node *node, ferry_error *why);

static inline int32_t memory_of(const device_set *set, int32_t device) {
    return set->items[device].memory;
}

/* Passes on a driver's status. For a failure, puts the device and `action` before its message. */
ferry_status device_result(const device *device, const char *action, ferry_status status,
                           ferry_error *error);

#endif
