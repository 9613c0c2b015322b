/* The words in which OpenCL C and CUDA C++ differ. Every other file here is written in these.
 *
 * A program is this file and the other helpers, then one copy of a kernel's file for each kernel
 * that it holds. The host defines GROUP, the size of every work-group, a power of two; and around
 * each copy NAME, WANT_ and the kernel's name, and whatever the kernel's comment asks for.
 *
 * A kernel takes its buffers, then one struct `p` from parameters.h. Positions are ints, since the
 * host declines larger tensors. No result depends on the order in which work-items run.
 *
 * SPECIALIZE(type) may set `p` to the value that it already has. The compiler then knows it, unrolls
 * loops, and divides by constants. A kernel whose last buffers are RESULT stores each element of its
 * result once, with EMIT(index, value), which also runs the elementwise nodes that follow it. */

#ifdef __OPENCL_VERSION__

/* A product and a sum round separately, as on the CPU, unless a kernel asks for multiply_add. */
#pragma OPENCL FP_CONTRACT OFF

typedef long i64;
typedef ulong u64;

#define FUNCTION static inline __attribute__((always_inline))
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define GLOBAL __global
#define SHARED __local /* declares a work-group's array */
#define LOCAL __local  /* qualifies a pointer to one */
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GROUP_INDEX ((int)get_group_id(0))
#define LOCAL_INDEX ((int)get_local_id(0))
#define FLOAT_OF_BITS(bits) as_float(bits)
#define BITS_OF_FLOAT(number) as_uint(number)
#define COMPLEX(real, imaginary) ((float2)(real, imaginary))
#define COMPARE_AND_SWAP atomic_cmpxchg

FUNCTION float multiply_add(float a, float b, float c) {
#pragma OPENCL FP_CONTRACT ON
    return a * b + c;
}

#else

typedef long long i64;
typedef unsigned long long u64;

#define FUNCTION static __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP) void
#define GLOBAL
#define SHARED __shared__
#define LOCAL
#define BARRIER __syncthreads()
#define GROUP_INDEX ((int)blockIdx.x)
#define LOCAL_INDEX ((int)threadIdx.x)
#define FLOAT_OF_BITS(bits) __uint_as_float(bits)
#define BITS_OF_FLOAT(number) __float_as_uint(number)
#define COMPLEX(real, imaginary) make_float2(real, imaginary)
#define COMPARE_AND_SWAP atomicCAS

FUNCTION float multiply_add(float a, float b, float c) {
    return fmaf(a, b, c);
}

#endif

typedef float f32;
typedef float2 c64;
typedef int i32;
typedef short i16;
typedef signed char i8;
typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;
/* Kernels only load and store these two, through the functions of scalars.cl. */
typedef u16 f16;
typedef u16 bf16;

#define INFINITE FLOAT_OF_BITS(0x7f800000u)
#define ITEM_INDEX (GROUP_INDEX * GROUP + LOCAL_INDEX)
#define VECTOR_ALIGNED __attribute__((aligned(16)))

/* A buffer arrives as a block and an offset in bytes, and BIND makes a pointer of the two. Buffers
 * may alias, so none is `restrict`. */
#define BUFFER(name) GLOBAL char *name##_block, u64 name##_offset
#define BIND(type, name) GLOBAL type *name = (GLOBAL type *)(name##_block + name##_offset)
