/* Reading the user's pins, and matching nodes against them. */
#ifndef FERRY_SCHEDULER_PINS_H
#define FERRY_SCHEDULER_PINS_H

#include "devices/devices.h"
#include "graph/graph.h"
#include "scheduler/black_list.h"

typedef enum pin_kind {
    PIN_ANY,  /* a node's name, a glob over those, or an op's name */
    PIN_NODE, /* exactly this node */
    PIN_OP,   /* ops, named as in a black list */
    PIN_COPY  /* a copy that the scheduler inserts, if it does */
} pin_kind;

/* A pin as it was given. */
typedef struct pin_request {
    pin_kind kind;
    const char *pattern;
    const char *device;
    const char *entry; /* NULL for all */
    size_t line;       /* 0 unless it is from a table */
} pin_request;

struct ferry_assignment {
    ferry_hooks hooks;
    zone zone;
    const char *name; /* for messages */
    VECTOR(pin_request) requests;
};

typedef struct pin {
    pin_kind kind;
    const char *pattern;
    const char *entry;
    const char *place; /* "FILE, line 3: " to start a message with, or "" */
    size_t line;
    op_selection ops;
    int32_t device;
    int32_t next; /* the next pin of the same name, or -1 */
    /* Of a copy that has passed to an op which stands in for loose ones. */
    bool passed, backward;
    int32_t origin;
} pin;

/* A node finds the pins that name it by hashing, so a long table costs no more for each node. */
typedef struct pin_list {
    pin *items;
    size_t count;
    map names;                      /* to the first pin of each */
    index_vector general;           /* the pins that are globs or name ops */
    VECTOR(pin) passed, passed_ops; /* from pins on names, and on ops; see loose_pins.h */
    map passed_names;               /* from a stand-in's name to the first of its `passed` */
} pin_list;

bool pin_is_glob(const pin *pin);
bool pin_is_for_entry(const pin *pin, const char *entry);
bool pin_names_ops(pin_kind kind, const char *pattern);

/* Each pin must name a listed device, and match a node that the user built. */
ferry_status pins_read(zone *zone, const ferry_program *program, const ferry_options *options,
                       const device_set *devices, pin_list *pins, ferry_error *error);
/* The pin that decides the node, or NULL. */
const pin *pins_find(const pin_list *pins, const graph *graph, const graph_node *node);

#endif
