/* The device `discrete`: `opencl` with a memory of its own, whatever it reports. It lets a runtime
 * on the CPU test copies. */
#ifndef FERRY_TESTS_SUPPORT_DISCRETE_H
#define FERRY_TESTS_SUPPORT_DISCRETE_H

#include <ferry/plugin.h>

/* The opencl plugin must have been built. */
const ferry_driver *discrete_driver(void);

#endif
