/* The interface between Ferry and a device or a custom op, and the basic types that the rest of
 * Ferry shares.
 *
 * A plugin is a shared object that exports one function, ferry_plugin_entry. It needs this header
 * alone and links no symbol of Ferry's: services reach it through ferry_host.
 *
 * Compatibility. A plugin's source builds with every later release, which may add fields, optional
 * functions and enumerators. Its binary serves one FERRY_ABI_VERSION. Set each `struct_size` to the
 * struct's sizeof, and leave zero what you do not use.
 *
 * Errors. A function that takes a ferry_error and fails writes a message there. The pointer that
 * Ferry passes to a plugin is never NULL. Nothing may abort, exit or print. */
#ifndef FERRY_PLUGIN_H
#define FERRY_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_API __attribute__((visibility("default")))

/* Rises with each release that changes a struct of this header. */
#define FERRY_ABI_VERSION 2
#define FERRY_MAX_RANK 8

/* ---- Errors ---- */

typedef enum ferry_status {
    FERRY_OK = 0,
    FERRY_ERROR_ARGUMENT,    /* a wrong call or option: an unknown name, a bad value */
    FERRY_ERROR_PROGRAM,     /* the program or model is not well formed */
    FERRY_ERROR_PLACEMENT,   /* a pin or strict mode cannot be met */
    FERRY_ERROR_DATA,        /* bad values: a wrong size, a label or index out of range */
    FERRY_ERROR_FILE,        /* a file is missing, damaged or cannot be written */
    FERRY_ERROR_MEMORY,      /* the host or a device has too little memory */
    FERRY_ERROR_DEVICE,      /* a device or its plugin failed */
    FERRY_ERROR_UNSUPPORTED, /* well formed, but not something that this side can do */
    FERRY_ERROR_STATE,       /* a failed step left the state half updated */
    FERRY_ERROR_CANCELLED,
    FERRY_ERROR_INTERNAL /* a fault in Ferry, such as a plan that the verifier rejects */
} ferry_status;

typedef struct ferry_error {
    ferry_status status;
    char message[1020]; /* one line, with no final newline */
} ferry_error;

typedef enum ferry_log_level {
    FERRY_LOG_INFO,
    FERRY_LOG_WARNING
} ferry_log_level;

/* ---- Tensors ---- */

typedef enum ferry_type {
    FERRY_F32,
    FERRY_F64,
    FERRY_F16,
    FERRY_BF16,
    FERRY_I64,
    FERRY_I32,
    FERRY_I16,
    FERRY_I8,
    FERRY_U64,
    FERRY_U32,
    FERRY_U16,
    FERRY_U8,
    FERRY_BOOL, /* one byte, 0 or 1 */
    FERRY_C64   /* two f32: real, imaginary */
} ferry_type;

#define FERRY_TYPE_BIT(type) (UINT32_C(1) << (type))

/* Bytes in one element, or 0 for an unknown type. */
static inline size_t ferry_type_size(ferry_type type) {
    static const unsigned char sizes[] = {4, 8, 2, 2, 8, 4, 2, 1, 8, 4, 2, 1, 1, 8};
    return (size_t)type < sizeof sizes ? sizes[type] : 0;
}

typedef struct ferry_shape {
    int32_t rank;
    int64_t dims[FERRY_MAX_RANK];
} ferry_shape;

static inline int64_t ferry_shape_count(const ferry_shape *shape) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < shape->rank; axis++) {
        count *= shape->dims[axis];
    }
    return count;
}

/* A quantised tensor stores integers, its levels, each of which stands for the real number
 * (level - zero point) * scale. The scales and the zero points are further inputs of the same node,
 * so they may be constants or be measured in each step. There is one zero point, or one for each
 * scale. */
typedef struct ferry_quantization {
    /* Of a level, or 0 if the tensor is not quantised. With 4, the operand's type and shape are
     * those of its bytes. Each holds two elements of the last axis, the first in its low half. */
    uint8_t bits;
    uint8_t scales, zero_points; /* indices into the node's inputs */
    int8_t axis;                 /* along which the scale changes, or -1 if there is one scale */
    /* With 0, each index of that axis has a scale. Otherwise each block of so many elements along
     * it has, and the scales' other axes are the tensor's. */
    uint16_t block_size;
} ferry_quantization;

/* A tensor as a node sees it. Element (i, j, ...) lies `offset + i * strides[0] + j * strides[1]
 * + ...` elements of `type` into its buffer. An input's strides may be zero or negative. An output
 * is dense in row-major order, with offset 0, and fills its buffer. */
typedef struct ferry_operand {
    ferry_type type;
    int32_t buffer; /* an index into the region's buffers */
    ferry_shape shape;
    int64_t strides[FERRY_MAX_RANK];
    int64_t offset;
    bool constant; /* its buffer is one that no step writes; see ferry_constants */
    ferry_quantization quantization;
} ferry_operand;

/* ---- Nodes and regions ---- */

typedef enum ferry_attribute_kind {
    FERRY_ATTRIBUTE_INTEGER,
    FERRY_ATTRIBUTE_REAL,
    FERRY_ATTRIBUTE_LIST
} ferry_attribute_kind;

typedef struct ferry_attribute {
    const char *name;
    ferry_attribute_kind kind; /* says which of the next three holds the value */
    int64_t integer;
    double real;
    ferry_shape list;
} ferry_attribute;

typedef struct ferry_custom_op ferry_custom_op;

/* One application of an op. docs/ops.md gives each op's meaning and the order of its inputs and
 * attributes. When a meaning changes, the op's version rises; refuse versions you do not know. */
typedef struct ferry_node {
    size_t struct_size;
    const char *op;
    uint32_t version;
    const char *name; /* for messages */
    const ferry_attribute *attributes;
    size_t attribute_count;
    const ferry_operand *inputs;
    size_t input_count;
    const ferry_operand *outputs;
    size_t output_count;
    const ferry_custom_op *custom; /* NULL for an op of Ferry's own */
} ferry_node;

/* The node's attribute of this name, or NULL. */
static inline const ferry_attribute *ferry_node_attribute(const ferry_node *node,
                                                          const char *name) {
    for (size_t at = 0; at < node->attribute_count; at++) {
        if (strcmp(node->attributes[at].name, name) == 0) {
            return &node->attributes[at];
        }
    }
    return NULL;
}

#define FERRY_MAX_TERMS 64

/* One value in a formula, for one element. It is a float of the node's type, or a condition. */
typedef struct ferry_formula_term {
    const char *op; /* an elementwise op that has no attribute; NULL for an input or a number */
    double number;
    uint8_t operands[3], operand_count; /* the op's inputs, which are earlier terms */
    bool uniform;                       /* it is the same for every element */
    bool condition;                     /* a comparison's result, which only `where` takes */
} ferry_formula_term;

/* What a node computes, in simpler ops, with its attributes already put in. The first terms are the
 * node's inputs, converted to its type. */
typedef struct ferry_formula {
    size_t term_count;
    ferry_formula_term terms[FERRY_MAX_TERMS];
    uint8_t outputs[4]; /* the term of each of the node's outputs */
    /* The node is an optimizer's update, whose inputs are dense tensors of one shape, and then
     * scalars. Otherwise it is elementwise. */
    bool update;
} ferry_formula;

typedef struct ferry_buffer {
    size_t size;  /* in bytes; may be 0 */
    bool written; /* by exactly one node of the region; otherwise the region only reads it */
    /* For a written binding, the read binding whose bytes it is given, or -1. Running the nodes
     * in order is then safe if the writing node reads each element before it writes that
     * element. Always -1 on a device without FERRY_DEVICE_IN_PLACE. */
    int32_t overwrites;
} ferry_buffer;

/* How a kernel wants a constant laid out. Kernels of one device that give the same function and the
 * same layout for a constant share one packed copy. */
typedef struct ferry_packing {
    size_t size; /* of the packed copy */
    /* Runs on the host, before the first launch and again after the user has written the constant.
     * `constant` is the start of the buffer. `packed` is aligned to 64 bytes, and not zeroed. */
    void (*pack)(const void *layout, const void *constant, void *packed);
    const void *layout; /* all else that `pack` needs, with any padding zeroed; Ferry copies it */
    size_t layout_size;
} ferry_packing;

/* What a device may do with the buffer of a constant operand, during `prepare` alone.
 *
 * The user may still write such a variable between steps. Ferry then releases each kernel that has
 * read it, and prepares its region again before the next launch. */
typedef struct ferry_constants ferry_constants;
struct ferry_constants {
    /* The buffer's bytes, aligned for its elements and valid until `prepare` returns. After NULL,
     * the compile fails with the cause, whatever `prepare` returns. */
    const void *(*read)(const ferry_constants *constants, int32_t buffer);
    /* Says that the kernel keeps all that it needs of the buffer. Its binding is then empty, and
     * Ferry neither uploads the constant nor holds it in the device's memory for this kernel. */
    void (*bake)(const ferry_constants *constants, int32_t buffer);
    /* Has the buffer bound in packed form, in place of the original. False if Ferry will not. */
    bool (*pack)(const ferry_constants *constants, int32_t buffer, const ferry_packing *packing);
};

/* The ways in which the nodes of one region can be fused. */
typedef enum ferry_fusion {
    FERRY_FUSION_NONE, /* one node, or a segment */
    /* Elementwise nodes. The last has the group's shape, and so has each node that writes a
     * binding. The result of such a node is read only at the same index; a smaller node's result
     * may be read through any view. */
    FERRY_FUSION_ELEMENTWISE,
    /* A leader, such as a `matmul`, and then such a group. The group reads only the leader's first
     * output, at its own index, and the leader reads nothing that the group writes. */
    FERRY_FUSION_EPILOGUE,
    /* A leader, and then the optimizer's update whose gradient it computes. Nothing else reads the
     * gradient, and the leader reads nothing that the update writes. */
    FERRY_FUSION_GRADIENT_UPDATE,
    /* Any number of optimizers' updates, none of which touches what another writes. */
    FERRY_FUSION_UPDATES,
    /* Only on the CPU: nodes that treat each channel of the same images alone, such as batch norm
     * and a depthwise convolution. A node's first output may overwrite an input of its shape. */
    FERRY_FUSION_CHANNELS
} ferry_fusion;

/* A kind of group that a device runs in one launch. Ferry ignores a fusion that it lacks. */
typedef struct ferry_pattern {
    ferry_fusion fusion;
    uint32_t types; /* of the first node's first output: a mask of FERRY_TYPE_BIT, or 0 for all */
    const char *leader; /* the name of an op of Ferry's own, for a fusion that has a leader */
} ferry_pattern;

/* The work of one launch, with its nodes in a valid order. The first `binding_count` buffers are
 * bound at each launch. The others pass values between nodes, and the device keeps them where it
 * likes: in registers, or in its workspace. Constants are bindings too. */
typedef struct ferry_region {
    size_t struct_size;
    const ferry_node *const *nodes;
    size_t node_count;
    const ferry_buffer *buffers;
    size_t buffer_count;
    size_t binding_count;
    ferry_fusion fusion; /* the pattern that its nodes match */
    const char *entry;   /* the name of the entry that it is in, or NULL; for messages */
    const ferry_constants *constants; /* NULL where none is on offer, as after `prepare` */
} ferry_region;

/* ---- Devices ---- */

/* The plugin defines these five as it likes. Ferry only passes the pointers back. */
typedef struct ferry_device ferry_device;
typedef struct ferry_memory ferry_memory;
typedef struct ferry_kernel ferry_kernel;
typedef struct ferry_event ferry_event;
typedef struct ferry_recording ferry_recording;

/* Bytes of a device's memory. */
typedef struct ferry_binding {
    ferry_memory *memory;
    size_t offset;
    size_t size;
    /* Names the contents: those that the bytes hold when read, or will hold once written. Equal
     * versions mean equal contents, so a device may cache a packed copy of a weight. It is 0 for
     * a workspace, and for a copy that carries several tensors and the padding between them. */
    uint64_t version;
} ferry_binding;

/* The arguments of one `launch`. */
typedef struct ferry_recorded_launch {
    ferry_kernel *kernel;
    const ferry_binding *bindings;
    const ferry_binding *workspace;
} ferry_recorded_launch;

typedef enum ferry_device_kind {
    FERRY_KIND_CPU,
    FERRY_KIND_GPU,
    FERRY_KIND_NPU
} ferry_device_kind;

/* What one region may hold. */
typedef enum ferry_granularity {
    FERRY_GRANULARITY_NODE, /* one node */
    /* One node, a group of FERRY_FUSION_ELEMENTWISE, or one that matches the device's `patterns`.
     */
    FERRY_GRANULARITY_FUSED,
    FERRY_GRANULARITY_SEGMENT /* as many nodes as possible, for a device that compiles graphs */
} ferry_granularity;

enum {
    FERRY_DEVICE_SIMULATED = 1 << 0, /* no hardware: never chosen for `gpu` or `npu` */
    FERRY_DEVICE_DENSE = 1 << 1,     /* inputs must be dense, except those of `copy` */
    /* Honours ferry_buffer.overwrites. Without it, updating state takes a `copy` first. */
    FERRY_DEVICE_IN_PLACE = 1 << 2,
    /* Works in the host's memory: Ferry calls `share`, `map` and `unmap`, and copies nothing. */
    FERRY_DEVICE_SHARED = 1 << 3,
    /* Reads ferry_operand.quantization. No other device is offered a node with such an operand. */
    FERRY_DEVICE_QUANTIZED = 1 << 8,
    /* With FERRY_DEVICE_SIMULATED: its vendor's real software, on an emulator of the hardware. */
    FERRY_DEVICE_EMULATED = 1 << 9
};

/* What a device sustains, for placement by cost. For any that is 0, Ferry takes a usual figure. */
typedef struct ferry_rates {
    double flops;            /* arithmetic operations a second */
    double memory_bandwidth; /* bytes a second */
    double launch_seconds;   /* for each launch, whatever its work */
    double link_bandwidth;   /* bytes a second, to or from the host */
    double link_seconds;     /* for each copy or handover, whatever its size */
} ferry_rates;

/* Ferry zeroes this and sets `struct_size`; `open` fills in the rest. Zero is always valid. */
typedef struct ferry_device_info {
    size_t struct_size;
    const char *description; /* lives until `close` */
    ferry_device_kind kind;
    ferry_granularity granularity;
    uint32_t flags;
    /* Masks of FERRY_TYPE_BIT, where 0 means every type. Ferry offers a node only if the device
     * stores all of its operands' types, and computes in the floating-point ones. */
    uint32_t stored_types;
    uint32_t computed_types;
    size_t buffer_alignment;  /* of each binding's offset: a power of two; Ferry uses at least 64 */
    size_t operand_alignment; /* of each input's first byte, except those of `copy` */
    size_t tail_padding;      /* bytes past each binding's end that kernels may read */
    uint64_t capacity;        /* bytes of memory; 0 if unknown */
    ferry_rates rates;
    /* A power of two, for a device that makes a block of several allocations of this size. A
     * kernel's binding that is no larger then lies within one of them. A copy may span several. */
    uint64_t largest_allocation;
    /* What else FERRY_GRANULARITY_FUSED may put in one region. They live until `close`. */
    const ferry_pattern *patterns;
    size_t pattern_count;
} ferry_device_info;

/* `simnpu.schedule=lazy` reaches the device as {"schedule", "lazy"}. Valid during `open`. */
typedef struct ferry_device_option {
    const char *key;
    const char *value;
} ferry_device_option;

/* The CPU's code for a region. */
typedef struct ferry_host_kernel ferry_host_kernel;

/* Services for a device, valid until its `close`. Any thread may call them. */
typedef struct ferry_host ferry_host;
struct ferry_host {
    size_t struct_size;
    /* Zeroed host memory from the user's allocator, aligned to 64 bytes, or NULL. */
    void *(*allocate)(const ferry_host *host, size_t size);
    void (*free)(const ferry_host *host, void *memory);
    void (*log)(const ferry_host *host, ferry_log_level level, const char *message);
    /* Calls task(context, i) for each i below `count` on Ferry's threads, and waits for all. */
    void (*parallel_for)(const ferry_host *host, size_t count,
                         void (*task)(void *context, size_t index), void *context);
    /* Run a region with the CPU's own kernels, to the same bits. The region must outlive the
     * kernel. `buffers` holds a host pointer for each binding, and `workspace` is aligned to 64
     * bytes. Running allocates nothing; one kernel runs on one thread at a time. */
    ferry_status (*prepare_on_host)(const ferry_host *host, const ferry_region *region,
                                    ferry_host_kernel **kernel, size_t *workspace_size,
                                    ferry_error *error);
    ferry_status (*run_on_host)(const ferry_host *host, ferry_host_kernel *kernel,
                                void *const *buffers, void *workspace, ferry_error *error);
    void (*release_on_host)(const ferry_host *host, ferry_host_kernel *kernel);
    /* The name of each op that a device may be offered, then NULL. */
    const char *(*op_name)(const ferry_host *host, size_t index);
    /* How many threads Ferry computes on: as the user asked, or else as the cores and the process's
     * quota allow. A device that computes on the CPU uses no more. */
    size_t thread_count;
    /* Gives the node's formula, or false if its op has none. A device that generates code from
     * formulas runs every optimizer and most activations, those of later releases too. */
    bool (*formula_of)(const ferry_host *host, const ferry_node *node, ferry_formula *formula);
};

typedef enum ferry_queue {
    FERRY_QUEUE_COMPUTE,
    FERRY_QUEUE_UPLOAD,
    FERRY_QUEUE_DOWNLOAD
} ferry_queue;

/* A kind of device. Only `name`, `open`, `close`, `allocate`, `free`, `upload` and `download` are
 * required; each later group is optional as a whole.
 *
 * Threads. Calls to one device never overlap. They all come from the thread that last called
 * `attach`, which is called after `open` and again whenever the user changes threads.
 *
 * Order. What `upload`, `download` and `launch` mean depends on the groups that are present:
 *   - without `synchronize`, each has finished when it returns;
 *   - with `synchronize` alone, they join one queue that runs in order;
 *   - with events too, each joins its own ferry_queue. A queue runs in order, and only events
 *     order one queue against another.
 * Ferry leaves the host bytes of a queued copy alone until it has waited for the copy. The
 * ferry_binding structs themselves are valid only during the call. */
typedef struct ferry_driver {
    size_t struct_size;
    const char *name; /* as in a device list: lower case, not ending in a digit */

    /* Returns FERRY_ERROR_ARGUMENT for a bad option, and FERRY_ERROR_UNSUPPORTED, with the
     * reason, where the hardware or its runtime is absent. */
    ferry_status (*open)(const ferry_host *host, const ferry_device_option *options,
                         size_t option_count, ferry_device_info *info, ferry_device **device,
                         ferry_error *error);
    /* Comes after all memory, kernels and events have been released. */
    void (*close)(ferry_device *device);

    /* FERRY_ERROR_MEMORY makes Ferry move work to the next device. `size` is never 0. It comes
     * after every region has been prepared, so a device may build its kernels here, or in `share`.
     * If it cannot, FERRY_ERROR_UNSUPPORTED makes Ferry ask `supports` about each node once more.
     */
    ferry_status (*allocate)(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error);
    void (*free)(ferry_device *device, ferry_memory *memory);
    ferry_status (*upload)(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error);
    ferry_status (*download)(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error);

    /* -- Kernels -- */

    /* A quick answer about one node, whose operands' `buffer` means nothing yet. A refusal may
     * leave a few words in why->message, which `ferry plan` shows. */
    bool (*supports)(ferry_device *device, const ferry_node *node, ferry_error *why);
    /* Makes code for a region, which stays valid until `release`. FERRY_ERROR_UNSUPPORTED or
     * FERRY_ERROR_MEMORY declines it, and its nodes move to the next device. */
    ferry_status (*prepare)(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                            size_t *workspace_size, ferry_error *error);
    /* The workspace's contents are undefined at each launch. A kernel that meets an index out of
     * range clamps it, and FERRY_ERROR_DATA is reported, here or as a failure of queued work. */
    ferry_status (*launch)(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error);
    void (*release)(ferry_device *device, ferry_kernel *kernel);

    /* -- A thread-local context -- */

    ferry_status (*attach)(ferry_device *device, ferry_error *error);

    /* -- A queue -- */

    /* Returns once no work is queued or running, even when it fails. A failure of queued work is
     * returned by each `wait_event` from then on, until `synchronize` has returned it. */
    ferry_status (*synchronize)(ferry_device *device, ferry_error *error);

    /* -- Events, which need `synchronize` -- */

    ferry_status (*create_event)(ferry_device *device, ferry_event **event, ferry_error *error);
    void (*destroy_event)(ferry_device *device, ferry_event *event);
    /* Makes the event stand for all that `queue` holds now. An event is recorded again at every
     * step; a wait refers to the last record before it. */
    ferry_status (*record_event)(ferry_device *device, ferry_event *event, ferry_queue queue,
                                 ferry_error *error);
    /* Blocks the caller. */
    ferry_status (*wait_event)(ferry_device *device, ferry_event *event, ferry_error *error);
    /* Holds back the work that joins `queue` from now on, and does not block the caller. */
    ferry_status (*queue_wait_event)(ferry_device *device, ferry_queue queue, ferry_event *event,
                                     ferry_error *error);

    /* -- Staged host buffers -- */

    /* Announces a block of host memory that steps will copy to and from, so that the device can
     * lock its pages. Copies outside a step, such as a read of state, may use any host memory. */
    ferry_status (*lock_pages)(ferry_device *device, void *block, size_t size, ferry_error *error);
    void (*unlock_pages)(ferry_device *device, void *block);

    /* -- Memory shared with the host, for FERRY_DEVICE_SHARED -- */

    /* Gives a block of host memory, aligned to `buffer_alignment`, a handle that `free` releases.
     * Each byte belongs to one side at a time, at first the host, and only that side touches it. */
    ferry_status (*share)(ferry_device *device, void *block, size_t size, ferry_memory **memory,
                          ferry_error *error);
    /* `map` hands bytes to the host and is ordered as a download; `unmap` hands them to the device
     * and is ordered as an upload. Both keep the contents. A range need not match an earlier one.
     */
    ferry_status (*map)(ferry_device *device, const ferry_binding *bytes, ferry_error *error);
    ferry_status (*unmap)(ferry_device *device, const ferry_binding *bytes, ferry_error *error);

    /* -- A look before `open` -- */

    /* Whether the device could be of this kind. Where not, a list that asks for `gpu` or `npu`
     * passes it by unopened, so a run on the CPU does not pay for a vendor's runtime. */
    bool (*may_be)(ferry_device_kind kind);

    /* -- Timelines -- */

    /* When the work that the event stands for ended, in nanoseconds of CLOCK_MONOTONIC, or 0 if
     * that is not known. The event has been waited for. */
    ferry_status (*time_event)(ferry_device *device, ferry_event *event, uint64_t *time,
                               ferry_error *error);
    /* Makes the events that `time_event` is asked about, where they cost more than others. */
    ferry_status (*create_timed_event)(ferry_device *device, ferry_event **event,
                                       ferry_error *error);

    /* -- Recordings -- */

    /* Notes launches that follow each other in every step, and runs none of them. Their bindings
     * have no versions. With FERRY_ERROR_UNSUPPORTED, Ferry launches them one at a time. */
    ferry_status (*record)(ferry_device *device, const ferry_recorded_launch *launches,
                           size_t count, ferry_recording **recording, ferry_error *error);
    /* Has the effect of those launches, in their order. */
    ferry_status (*replay)(ferry_device *device, ferry_recording *recording, ferry_error *error);
    /* Comes before the kernels are released and the memory is freed. */
    void (*discard)(ferry_device *device, ferry_recording *recording);

    /* -- More for FERRY_DEVICE_SHARED -- */

    /* Host memory that the device can share at no cost, aligned to `alignment`. Ferry passes it to
     * `share`, and frees it last. With FERRY_ERROR_UNSUPPORTED it shares memory of its own. */
    ferry_status (*allocate_host)(ferry_device *device, size_t size, size_t alignment, void **block,
                                  ferry_error *error);
    void (*free_host)(ferry_device *device, void *block);
    /* For a device that can unmap only what it has mapped as a whole. It comes while the host has
     * every byte and touches none, and lists each range of one block that `map` and `unmap` will be
     * given. Where Ferry does not call it, it unmaps only the whole block or one mapped range. */
    ferry_status (*announce_ranges)(ferry_device *device, const ferry_binding *ranges, size_t count,
                                    ferry_error *error);
} ferry_driver;

/* ---- Custom ops. docs/custom-ops.md has an example. ----
 * Their functions may be called from any thread, and depend on nothing but their arguments. */

#define FERRY_MAX_CUSTOM_INPUTS 16
#define FERRY_MAX_CUSTOM_OUTPUTS 4
#define FERRY_MAX_CUSTOM_ATTRIBUTES 8

typedef struct ferry_custom_input {
    const char *name;
    uint32_t types; /* a mask of FERRY_TYPE_BIT */
} ferry_custom_input;

typedef struct ferry_custom_output {
    const char *name;
    /* The name of an input whose bytes this output may be given, or NULL. The twin and every kernel
     * must allow for that. It lets the op update state in place. */
    const char *overwrites;
} ferry_custom_output;

/* How one node's work is cut into blocks, which may run in any order or at once. */
typedef struct ferry_tiling {
    size_t struct_size;
    size_t core_count;     /* from the device: how many blocks it runs at once */
    size_t block_count;    /* `tile` sets this and the rest; with 0, nothing is launched */
    size_t block_size;     /* threads in each block, on a GPU */
    size_t workspace_size; /* bytes that the blocks share; undefined at each launch */
    uint64_t data[16];     /* whatever the kernel needs to know of the shapes and attributes */
} ferry_tiling;

/* The arguments of code that works through host pointers. Every operand is dense. */
typedef struct ferry_custom_call {
    size_t struct_size;
    const ferry_node *node;
    const void *const *inputs; /* each one's first element */
    void *const *outputs;
    /* For one block of a kernel. The twin gets NULL, 0 and NULL. */
    const ferry_tiling *tiling;
    size_t block;
    void *workspace;
} ferry_custom_call;

/* A custom op on one kind of device, which says whether it takes `run` or `code`. */
typedef struct ferry_custom_kernel {
    size_t struct_size;
    const char *device; /* a driver's name */
    /* Runs on the host, at compile time. A failure refuses the node, which then falls back. */
    ferry_status (*tile)(const ferry_node *node, ferry_tiling *tiling, ferry_error *why);
    bool (*run)(const ferry_custom_call *call); /* one block; its result is as for `compute` */
    const void *code;                           /* source text, or a binary */
    size_t code_size;                           /* 0 for text that ends with a NUL */
} ferry_custom_kernel;

/* A tensor in a gradient rule. 0 is none. */
typedef int32_t ferry_term;

/* What a gradient rule builds with. An error sticks, so the rule needs no checks. */
typedef struct ferry_backward ferry_backward;
struct ferry_backward {
    size_t struct_size;
    const ferry_node *node;
    const ferry_term *inputs;
    const ferry_term *outputs;
    const ferry_term *output_gradients; /* zeros, for an output that the loss does not use */
    /* The rule sets those that exist, each of its input's type and shape. Unused ones cost nothing.
     */
    ferry_term *input_gradients;
    /* Applies an op of docs/ops.md, or a custom one. Result i is the returned number plus i. */
    ferry_term (*apply)(const ferry_backward *backward, const char *op, const ferry_term *inputs,
                        size_t input_count, const ferry_attribute *attributes,
                        size_t attribute_count);
    /* A constant of rank 0, with the type of `like`. */
    ferry_term (*scalar)(const ferry_backward *backward, ferry_term like, double number);
};

/* Only `name`, the inputs, the outputs and `compute` are required. What it points to must outlive
 * all that use the op. */
struct ferry_custom_op {
    size_t struct_size;
    const char *name;      /* lower-case letters, digits and _ */
    const char *onnx_name; /* a domain, a dot and an op, such as "com.example.AddCustom" */
    const ferry_custom_input *inputs;
    size_t input_count;
    const ferry_custom_output *outputs;
    size_t output_count;
    const ferry_attribute *attributes; /* with their defaults */
    size_t attribute_count;
    /* Checks the node, and sets each output's type and shape, which start as the first input's.
     * Without it, every operand has one type and shape. */
    ferry_status (*infer)(const ferry_node *node, ferry_operand *outputs, ferry_error *error);
    /* The CPU twin, which defines the op. Returns false where it had to clamp an index. */
    bool (*compute)(const ferry_custom_call *call);
    /* Without it, a gradient that reaches the op is an error. */
    void (*gradient)(const ferry_backward *backward);
    const ferry_custom_kernel *const *kernels;
    size_t kernel_count;
    /* How far a kernel may be from the twin, relative to the result's largest magnitude. */
    double tolerance;
    const char *const *cases; /* for `ferry conform`, such as "add_custom [7,33] [7,33]" */
    size_t case_count;
    /* So many of the first inputs have rows on their first axis, as every output has, and each row
     * of an output depends on that row of them alone. Only then can a batch be split. */
    size_t row_input_count;
};

/* For a driver: the node's kernel for it, or NULL. */
static inline const ferry_custom_kernel *ferry_custom_kernel_for(const ferry_node *node,
                                                                 const char *driver) {
    for (size_t at = 0; node->custom && at < node->custom->kernel_count; at++) {
        if (strcmp(node->custom->kernels[at]->device, driver) == 0) {
            return node->custom->kernels[at];
        }
    }
    return NULL;
}

/* For a driver: starts from one block of one thread, and lets the kernel tile the node. */
static inline ferry_status ferry_custom_tile(const ferry_custom_kernel *kernel,
                                             const ferry_node *node, size_t core_count,
                                             ferry_tiling *tiling, ferry_error *why) {
    ferry_tiling start = {sizeof start, core_count, 1, 1, 0, {0}};
    *tiling = start;
    return kernel->tile(node, tiling, why);
}

/* ---- Plugins ---- */

typedef struct ferry_plugin {
    size_t struct_size;
    uint32_t abi_version; /* FERRY_ABI_VERSION */
    const ferry_driver *const *drivers;
    size_t driver_count;
    const ferry_custom_op *const *ops;
    size_t op_count;
} ferry_plugin;

/* A plugin may be linked into a program, in place of being loaded. Compile its sources with
 * -DFERRY_LINK_AS=NAME, where NAME is an identifier that nothing else in the program has, and link
 * the objects. Ferry then finds its devices and ops with no call. */
#ifdef FERRY_LINK_AS
#define ferry_plugin_entry FERRY_LINK_AS
#endif

/* The one function that a plugin defines. Its result lives as long as the plugin is loaded. */
FERRY_API const ferry_plugin *ferry_plugin_entry(void);

#ifdef FERRY_LINK_AS
#if __has_attribute(retain)
__attribute__((retain))
#endif
__attribute__((used, section("ferry_plugins"))) static const ferry_plugin
    *(*const ferry_linked_entry)(void) = ferry_plugin_entry;
#endif

#ifdef __cplusplus
}
#endif

#endif
