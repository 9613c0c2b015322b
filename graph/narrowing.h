/* Computing only the part of a value that a slice takes. */
#ifndef FERRY_GRAPH_NARROWING_H
#define FERRY_GRAPH_NARROWING_H

#include "graph/program.h"

/* A node that is built again passes its name on, and gets this after it. */
#define WHOLE_SUFFIX "/whole"

/* Where the nodes from `first_node` on compute more than `results` and the state need, builds them
 * again for that, and replaces the results. The caller must hold no other value of those nodes. */
void narrow_results(ferry_entry *entry, size_t first_node, ferry_value *results, size_t count);

#endif
