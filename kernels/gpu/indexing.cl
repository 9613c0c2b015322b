/* Kernels that move elements of type T, through strides or through indices. */

#ifdef WANT_move
KERNEL NAME(BUFFER(from), BUFFER(to), move_parameters p) {
    BIND(const T, from);
    BIND(T, to);
    SPECIALIZE(move_parameters);
    int at = ITEM_INDEX;
    if (at < p.count) {
        to[position_in(&p.to, at)] = from[position_in(&p.from, at)];
    }
}
#endif

#ifdef WANT_gather
KERNEL NAME(BUFFER(table), BUFFER(indices), BUFFER(y), BUFFER(fault), slice_parameters p) {
    BIND(const T, table);
    BIND(const char, indices);
    BIND(T, y);
    BIND(int, fault);
    SPECIALIZE(slice_parameters);
    int at = ITEM_INDEX;
    if (at < p.count) {
        int slice = at / p.width;
        int index = checked_index(indices, p.rule, slice % p.indices, fault);
        y[at] = table[(slice / p.indices * p.rule.length + index) * p.width + at % p.width];
    }
}
#endif

#ifndef SORT_HELPERS
#define SORT_HELPERS
/* Indices are sorted with their places, so that no two keys are equal. */
FUNCTION i64 sort_key(int index, int place) {
    return (i64)index << 32 | place;
}

/* How many of the sorted keys are less than this one. */
FUNCTION int count_below(GLOBAL const i64 *keys, int count, i64 key) {
    int low = 0;
    while (low < count) {
        int middle = (low + count) / 2, below = keys[middle] < key;
        low = below ? middle + 1 : low;
        count = below ? count : middle;
    }
    return low;
}
#endif

#ifdef WANT_sort_runs
/* In each pass of the sort, a key's place in its new run is the number of smaller keys there. */
KERNEL NAME(BUFFER(indices), BUFFER(keys), BUFFER(fault), slice_parameters p) {
    BIND(const char, indices);
    BIND(i64, keys);
    BIND(int, fault);
    int at = ITEM_INDEX, first = at / FIRST_RUN * FIRST_RUN, place = first;
    if (at >= p.indices) {
        return;
    }
    i64 key = sort_key(checked_index(indices, p.rule, at, fault), at);
    for (int other = first; other < min(first + FIRST_RUN, p.indices); other++) {
        place += sort_key(clamped_index(indices, p.rule, other), other) < key;
    }
    keys[place] = key;
}
#endif

#ifdef WANT_merge_runs
KERNEL NAME(BUFFER(keys), BUFFER(merged), slice_parameters p) {
    BIND(const i64, keys);
    BIND(i64, merged);
    int at = ITEM_INDEX, first = at / p.run / MERGED_RUNS * MERGED_RUNS * p.run, place = first;
    if (at >= p.indices) {
        return;
    }
    i64 key = keys[at];
    for (int run = 0; run < MERGED_RUNS && first < p.indices; run++, first += p.run) {
        place += count_below(keys + first, min(p.run, p.indices - first), key);
    }
    merged[place] = key;
}
#endif

#ifdef WANT_gather_grad
/* Each element of the table finds its index among the sorted keys, and sums its slices in order. */
KERNEL NAME(BUFFER(dy), BUFFER(keys), BUFFER(table), slice_parameters p) {
    BIND(const float, dy);
    BIND(const i64, keys);
    BIND(float, table);
    SPECIALIZE(slice_parameters);
    int at = ITEM_INDEX;
    if (at >= p.count) {
        return;
    }
    int column = at % p.width, index = at / p.width % p.rule.length;
    int first_slice = at / p.width / p.rule.length * p.indices;
    int next = count_below(keys, p.indices, sort_key(index, 0));
    int end = next < p.indices && keys[next] >> 32 == index
                  ? count_below(keys, p.indices, sort_key(index + 1, 0))
                  : next;
    float sum = 0;
    for (; next < end; next++) {
        sum += dy[(first_slice + (int)keys[next]) * p.width + column];
    }
    table[at] = sum;
}
#endif

#ifdef WANT_gather_elements
KERNEL NAME(BUFFER(x), BUFFER(indices), BUFFER(y), BUFFER(fault), element_parameters p) {
    BIND(const T, x);
    BIND(const char, indices);
    BIND(T, y);
    BIND(int, fault);
    SPECIALIZE(element_parameters);
    int at = ITEM_INDEX;
    if (at < p.lines.count * p.lines.length) {
        y[at] =
            x[position_in(&p.across, at) + checked_index(indices, p.rule, at, fault) * p.stride];
    }
}
#endif

#ifdef WANT_scatter
/* Applies COMBINE(old, update). Only the updates of one line can meet, so one work-item applies
 * them, in order. */
KERNEL NAME(BUFFER(updates), BUFFER(indices), BUFFER(y), BUFFER(fault), element_parameters p) {
    BIND(const T, updates);
    BIND(const char, indices);
    BIND(T, y);
    BIND(int, fault);
    if (ITEM_INDEX >= p.lines.count) {
        return;
    }
    int start = line_start(p.lines, ITEM_INDEX);
    y += position_in(&p.across, start);
    for (int along = 0; along < p.lines.length; along++) {
        int at = start + along * p.lines.inner;
        int target = checked_index(indices, p.rule, at, fault) * p.stride;
        y[target] = COMBINE(y[target], updates[at]);
    }
}
#endif
