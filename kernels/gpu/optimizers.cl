/* An optimizer, for several parameters in one launch. Each output may take the place of its input.
 *
 * UPDATE_BUFFERS lists the buffers of all parameters. CHOOSE finds the parameter that `element`
 * of their row is in, and calls TAKE(start, end) and POINT(array, index, buffer) for it.
 *
 * The op has so many INPUTS and OUTPUTS, and its first TENSORS inputs are not scalars. Its formula
 * comes in two parts: UNIFORMS declares what all elements share, and UPDATE(old, at) stores element
 * `at` of each output, given that of each tensor. */

#ifndef TAKE
#define TAKE(start, end) (element -= (start), count = (end) - (start))
#define AFTER(end) (((end) + UPDATE_BLOCK - 1) / UPDATE_BLOCK * UPDATE_BLOCK)
#define POINT(array, index, name) array[index] = (GLOBAL float *)(name##_block + name##_offset)
#endif

#ifdef WANT_update
KERNEL NAME(UPDATE_BUFFERS, optimizer_parameters p) {
    GLOBAL const float *inputs[INPUTS];
    GLOBAL float *outputs[OUTPUTS];
    int element = ITEM_INDEX / LANES * UPDATE_BLOCK + ITEM_INDEX % LANES, count = 0;
    CHOOSE;
    /* One in the gap before a parameter has a negative index. */
    if (element < 0) {
        return;
    }
    UNIFORMS;
    /* All loads come first, since the compiler cannot move them past a store that might alias. */
    float old[UPDATES_PER_ITEM][TENSORS] = {{0}};
    FOR_EACH(turn, UPDATES_PER_ITEM) {
        int at = element + turn * LANES;
        if (at < count) {
            FOR_EACH(tensor, TENSORS) {
                old[turn][tensor] = inputs[tensor][at];
            }
        }
    }
    FOR_EACH(turn, UPDATES_PER_ITEM) {
        int at = element + turn * LANES;
        if (at < count) {
            UPDATE(old[turn], at);
        }
    }
}
#endif
