/* Linked in front of the C library, this makes any machine seem to have 256 processors. */
#include <sched.h>
#include <stdio.h>

int many_cores(pid_t thread, size_t size, cpu_set_t *set) __asm__("__wrap_sched_getaffinity");

int many_cores(pid_t thread, size_t size, cpu_set_t *set) {
    (void)thread;
    CPU_ZERO_S(size, set);
    for (size_t processor = 0; processor < 256; processor++) {
        CPU_SET_S(processor, size, set);
    }
    puts("256 processors");
    return 0;
}
