/* Reductions and scans along one axis, for elements of type T. */

#ifdef WANT_reduce
/* [outer, length, inner] to [outer, parts, inner], by COMBINE(a, b), whose identity is START. */
KERNEL NAME(BUFFER(x), BUFFER(y), reduce_parameters p) {
    BIND(const T, x);
    BIND(T, y);
    SPECIALIZE(reduce_parameters);
    SHARED T scratch[GROUP];
    team own = team_of(p.lines);
    int inner = p.lines.inner;
    int first = own.line / inner % p.parts * p.span;
    int end = min(first + p.span, own.length);
    int start = own.line / inner / p.parts * own.length * inner + own.line % inner;
    T total = START;
    for (int at = first + own.member; at < end; at += own.size) {
        T term = x[start + at * inner];
        total = COMBINE(total, term);
    }
    TEAM_FOLD(own, scratch, total, COMBINE);
    if (own.leads) {
        y[own.line] = AVERAGES ? (T)(total / p.divisor) : total;
    }
}
#endif

#ifdef WANT_locate
/* The index of the first element that no other BEATS(challenger, holder). */
KERNEL NAME(BUFFER(x), BUFFER(y), line_set lines) {
    BIND(const T, x);
    BIND(i64, y);
    SHARED int scratch[GROUP];
    team own = team_of(lines);
    x += own.length ? line_start(lines, own.line) : 0;
    int best = 0;
    FOR_SHARE(at, own) {
        best = BEATS(x[at * lines.inner], x[best * lines.inner]) ? at : best;
    }
#define WINS(a, b) BEATS(x[(a)*lines.inner], x[(b)*lines.inner])
#define BETTER(a, b) (WINS(a, b) ? (a) : WINS(b, a) ? (b) : min(a, b))
    TEAM_FOLD(own, scratch, best, BETTER);
#undef WINS
#undef BETTER
    if (own.leads) {
        y[own.line] = best;
    }
}
#endif

#ifdef WANT_rank
/* The indices of the first `count` elements in order, where BEATS(a, b) is whether a is greater.
 * Each round finds the first that comes after the last round's; -1 is none. */
KERNEL NAME(BUFFER(x), BUFFER(y), ranking_parameters p) {
    BIND(const T, x);
    BIND(i64, y);
    SHARED int scratch[GROUP];
    team own = team_of(p.lines);
    int inner = p.lines.inner, last = -1;
    x += own.length ? line_start(p.lines, own.line) : 0;
#define ABOVE(a, b) BEATS(x[(a)*inner], x[(b)*inner])
#define BEFORE(a, b) (ABOVE(a, b) ? p.greatest : ABOVE(b, a) ? !p.greatest : (a) < (b))
#define FIRST(a, b) ((b) < 0 || ((a) >= 0 && BEFORE(a, b)) ? (a) : (b))
    for (int place = 0; place < p.count; place++) {
        int best = -1;
        FOR_SHARE(at, own) {
            best = last < 0 || BEFORE(last, at) ? FIRST(best, at) : best;
        }
        TEAM_FOLD(own, scratch, best, FIRST);
        last = best;
        if (own.leads) {
            y[(own.line / inner * p.count + place) * inner + own.line % inner] = best;
        }
    }
#undef ABOVE
#undef BEFORE
#undef FIRST
}
#endif

#ifdef WANT_cumsum
/* Each member sums one stretch of the line, and then scans it from the sum of those before. */
KERNEL NAME(BUFFER(x), BUFFER(y), line_set lines) {
    BIND(const T, x);
    BIND(T, y);
    SHARED T scratch[GROUP];
    team own = team_of(lines);
    int start = line_start(lines, own.line), span = (own.length + own.size - 1) / own.size;
    int first = own.member * span, end = min(first + span, own.length);
    T total = 0;
    for (int at = first; at < end; at++) {
        total = COMBINE(total, x[start + at * lines.inner]);
    }
    scratch[own.first + own.member] = total;
    BARRIER;
    T before = 0;
    for (int member = 0; member < own.member; member++) {
        before = COMBINE(before, scratch[own.first + member]);
    }
    total = 0;
    for (int at = first; at < end; at++) {
        total = COMBINE(total, x[start + at * lines.inner]);
        y[start + at * lines.inner] = COMBINE(before, total);
    }
}
#endif
