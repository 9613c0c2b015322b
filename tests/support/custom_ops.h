/* A custom op that uses all of the interface.
 *
 * blend(state, x; rate = 0.5) gives state * rate + x, which may overwrite `state`, and the sum of
 * x. Its kernels, for simnpu and cpu, take blocks of 8 through the workspace, and ranks up to 2. */
#ifndef FERRY_TESTS_SUPPORT_CUSTOM_OPS_H
#define FERRY_TESTS_SUPPORT_CUSTOM_OPS_H

#include <ferry/plugin.h>

#define ADD_CUSTOM_PLUGIN BUILD_DIRECTORY "/examples/add_custom.so"

extern const ferry_custom_op blend_op;
/* The same, but its one kernel, for `device`, leaves out a last block that is not full. */
ferry_custom_op blend_without_tail(const char *device);

#endif
