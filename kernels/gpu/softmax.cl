/* Softmax, and the losses that are made of it. */

#ifndef SOFTMAX_HELPERS
#define SOFTMAX_HELPERS
/* log(sum(exp(x))) of a line, in two parts: added, a large peak would swallow the rest. */
typedef struct normalizer {
    float peak, sum;
} normalizer;

FUNCTION normalizer normalizer_of(team own, LOCAL float *scratch, GLOBAL const float *x, int start,
                                  int inner) {
    normalizer of = {-INFINITE, 0};
    FOR_SHARE(at, own) {
        of.peak = real_maximum(of.peak, x[start + at * inner]);
    }
    of.peak = team_maximum(own, scratch, of.peak);
    FOR_SHARE(at, own) {
        of.sum += exp(x[start + at * inner] - of.peak);
    }
    of.sum = team_sum(own, scratch, of.sum);
    return of;
}
#endif

#ifdef WANT_softmax
KERNEL NAME(BUFFER(x), BUFFER(y), softmax_parameters p) {
    BIND(const float, x);
    BIND(float, y);
    SPECIALIZE(softmax_parameters);
    SHARED float scratch[GROUP];
    team own = team_of(p.lines);
    int start = line_start(p.lines, own.line);
    normalizer of = normalizer_of(own, scratch, x, start, p.lines.inner);
    FOR_SHARE(at, own) {
        int index = start + at * p.lines.inner;
        float shifted = x[index] - of.peak;
        y[index] = p.logarithm ? shifted - log(of.sum) : exp(shifted) / of.sum;
    }
}
#endif

#ifdef WANT_softmax_grad
KERNEL NAME(BUFFER(dy), BUFFER(y), BUFFER(dx), softmax_parameters p) {
    BIND(const float, dy);
    BIND(const float, y);
    BIND(float, dx);
    SPECIALIZE(softmax_parameters);
    SHARED float scratch[GROUP];
    team own = team_of(p.lines);
    int start = line_start(p.lines, own.line);
    float sum = 0;
    FOR_SHARE(at, own) {
        int index = start + at * p.lines.inner;
        sum += p.logarithm ? dy[index] : dy[index] * y[index];
    }
    sum = team_sum(own, scratch, sum);
    FOR_SHARE(at, own) {
        int index = start + at * p.lines.inner;
        dx[index] = p.logarithm ? dy[index] - exp(y[index]) * sum : y[index] * (dy[index] - sum);
    }
}
#endif

#ifdef WANT_cross_entropy
KERNEL NAME(BUFFER(logits), BUFFER(labels), BUFFER(losses), BUFFER(fault), softmax_parameters p) {
    BIND(const float, logits);
    BIND(const char, labels);
    BIND(float, losses);
    BIND(int, fault);
    SPECIALIZE(softmax_parameters);
    SHARED float scratch[GROUP];
    team own = team_of(p.lines);
    int start = own.line * own.length;
    normalizer of = normalizer_of(own, scratch, logits, start, 1);
    if (own.leads) {
        int label = checked_index(labels, p.labels, own.line, fault);
        losses[own.line] = log(of.sum) - (logits[start + label] - of.peak);
    }
}
#endif

#ifdef WANT_cross_entropy_grad
KERNEL NAME(BUFFER(dy), BUFFER(logits), BUFFER(labels), BUFFER(dx), BUFFER(fault),
            softmax_parameters p) {
    BIND(const float, dy);
    BIND(const float, logits);
    BIND(const char, labels);
    BIND(float, dx);
    BIND(int, fault);
    SPECIALIZE(softmax_parameters);
    SHARED float scratch[GROUP];
    team own = team_of(p.lines);
    int start = own.line * own.length;
    normalizer of = normalizer_of(own, scratch, logits, start, 1);
    int label = own.length ? checked_index(labels, p.labels, own.line, fault) : 0;
    FOR_SHARE(at, own) {
        float probability = exp(logits[start + at] - of.peak) / of.sum;
        dx[start + at] = dy[own.line] * (probability - (at == label ? 1.0f : 0.0f));
    }
}
#endif
