/* Kernels that move elements of type T, through strides or through indices. */

#ifdef WANT_move
KERNEL NAME(BUFFER(from), BUFFER(to), move_parameters p) {
    BIND(const T, from);
    BIND(T, to);
    int at = ITEM_INDEX;
    if (at < p.count) {
        to[position_in(&p.to, at)] = from[position_in(&p.from, at)];
    }
}
#endif

#ifdef WANT_clear
KERNEL NAME(BUFFER(y), count_parameters p) {
    BIND(float, y);
    if (ITEM_INDEX < p.count) {
        y[ITEM_INDEX] = 0;
    }
}
#endif

#ifdef WANT_gather
KERNEL NAME(BUFFER(table), BUFFER(indices), BUFFER(y), BUFFER(fault), slice_parameters p) {
    BIND(const T, table);
    BIND(const char, indices);
    BIND(T, y);
    BIND(int, fault);
    int at = ITEM_INDEX;
    if (at < p.count) {
        int slice = at / p.width;
        int index = checked_index(indices, p.rule, slice % p.indices, fault);
        y[at] = table[(slice / p.indices * p.rule.length + index) * p.width + at % p.width];
    }
}
#endif

#ifdef WANT_link_indices
/* Chains the places that hold equal indices. links[2i] is the next after i, or p.indices, and
 * links[2i + 1] is whether i is the first. A search stops at the nearest equal index, so all of
 * them together read the list twice for each distinct index. */
KERNEL NAME(BUFFER(indices), BUFFER(links), BUFFER(fault), slice_parameters p) {
    BIND(const char, indices);
    BIND(int, links);
    BIND(int, fault);
    int at = ITEM_INDEX;
    if (at >= p.indices) {
        return;
    }
    int index = checked_index(indices, p.rule, at, fault), next = at + 1, previous = at - 1;
    while (next < p.indices && clamped_index(indices, p.rule, next) != index) {
        next++;
    }
    while (previous >= 0 && clamped_index(indices, p.rule, previous) != index) {
        previous--;
    }
    links[2 * at] = next;
    links[2 * at + 1] = previous < 0;
}
#endif

#ifdef WANT_gather_grad
/* The head of each chain sums it, in order. The table has been cleared. */
KERNEL NAME(BUFFER(dy), BUFFER(indices), BUFFER(links), BUFFER(table), slice_parameters p) {
    BIND(const float, dy);
    BIND(const char, indices);
    BIND(const int, links);
    BIND(float, table);
    int at = ITEM_INDEX;
    int column = at % p.width, head = at / p.width % p.indices, outer = at / p.width / p.indices;
    if (at >= p.count || !links[2 * head + 1]) {
        return;
    }
    float sum = 0;
    for (int place = head; place < p.indices; place = links[2 * place]) {
        sum += dy[(outer * p.indices + place) * p.width + column];
    }
    table[(outer * p.rule.length + clamped_index(indices, p.rule, head)) * p.width + column] = sum;
}
#endif

#ifdef WANT_gather_elements
KERNEL NAME(BUFFER(x), BUFFER(indices), BUFFER(y), BUFFER(fault), element_parameters p) {
    BIND(const T, x);
    BIND(const char, indices);
    BIND(T, y);
    BIND(int, fault);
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
