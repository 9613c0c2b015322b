/* Reading an op's attributes by their names. Only the op's descriptor knows their order. */
#ifndef FERRY_BASE_ATTRIBUTES_H
#define FERRY_BASE_ATTRIBUTES_H

#include <ferry/plugin.h>

/* The op must have the attribute. For one that it may lack, there is ferry_node_attribute. */
static inline ferry_attribute *attribute_named(const ferry_attribute *attributes,
                                               const char *name) {
    while (strcmp(attributes->name, name) != 0) {
        attributes++;
    }
    return (ferry_attribute *)attributes;
}

/* `holder` points to a node, or to anything else that has `attributes`. */
#define INTEGER_OF(holder, name) (attribute_named((holder)->attributes, (name))->integer)
#define REAL_OF(holder, name) (attribute_named((holder)->attributes, (name))->real)
#define LIST_OF(holder, name) (attribute_named((holder)->attributes, (name))->list)

#endif
