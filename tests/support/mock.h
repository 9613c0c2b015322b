/* `mock`: a device with only the required parts of the ABI, and `queued`: the same with one queue
 * and no events, which runs nothing until it is synchronised. Both compute on the host.
 *
 * Options: in_place=1, segment=1, flops=RATE (to declare), decline=OP (claim it, then refuse to
 * prepare it), and npu=1 (pass for a real NPU). */
#ifndef FERRY_TESTS_SUPPORT_MOCK_H
#define FERRY_TESTS_SUPPORT_MOCK_H

#include <ferry/plugin.h>

extern const ferry_driver *const mock_drivers[2];

#endif
