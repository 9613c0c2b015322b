/* Layer norm and RMS norm, whose lines are rows. */

#ifndef NORM_HELPERS
#define NORM_HELPERS
typedef struct moments {
    float mean, variance;
} moments;

/* The second pass also corrects the mean, which matters where it dwarfs the deviation. */
FUNCTION moments moments_of(team own, LOCAL float *scratch, GLOBAL const float *x,
                            norm_parameters p) {
    float count = (float)p.lines.length, sum = 0, rest = 0, squares = 0;
    FOR_SHARE(at, own) {
        sum += x[own.line * own.length + at];
    }
    sum = team_sum(own, scratch, sum);
    float rough = p.centred ? sum / count : 0.0f;
    FOR_SHARE(at, own) {
        float deviation = x[own.line * own.length + at] - rough;
        rest += deviation;
        squares += deviation * deviation;
    }
    rest = team_sum(own, scratch, rest);
    squares = team_sum(own, scratch, squares);
    float shift = p.centred && isfinite(rough) ? rest / count : 0.0f;
    moments of = {rough + shift, relu(squares / count - shift * shift)};
    return of;
}
#endif

#ifdef WANT_row_norm
KERNEL NAME(BUFFER(x), BUFFER(scale), BUFFER(bias), BUFFER(y), norm_parameters p) {
    BIND(const float, x);
    BIND(const float, scale);
    BIND(const float, bias);
    BIND(float, y);
    SPECIALIZE(norm_parameters);
    SHARED float scratch[GROUP];
    team own = team_of(p.lines);
    moments of = moments_of(own, scratch, x, p);
    float inverse = 1 / sqrt(of.variance + p.epsilon);
    FOR_SHARE(at, own) {
        int index = own.line * own.length + at;
        y[index] = (x[index] - of.mean) * inverse * scale[at] + (p.centred ? bias[at] : 0.0f);
    }
}
#endif

#ifdef WANT_row_norm_grad
/* Leaves each row's mean and inverse deviation in `kept`, for column_grads. */
KERNEL NAME(BUFFER(dy), BUFFER(x), BUFFER(scale), BUFFER(dx), BUFFER(kept), norm_parameters p) {
    BIND(const float, dy);
    BIND(const float, x);
    BIND(const float, scale);
    BIND(float, dx);
    BIND(float, kept);
    SPECIALIZE(norm_parameters);
    SHARED float scratch[GROUP];
    team own = team_of(p.lines);
    moments of = moments_of(own, scratch, x, p);
    float inverse = 1 / sqrt(of.variance + p.epsilon), sum = 0, weighted = 0;
    int start = own.line * own.length;
    FOR_SHARE(at, own) {
        float scaled = dy[start + at] * scale[at];
        sum += p.centred ? scaled : 0.0f;
        weighted += scaled * (x[start + at] - of.mean) * inverse;
    }
    sum = team_sum(own, scratch, sum);
    weighted = team_sum(own, scratch, weighted);
    FOR_SHARE(at, own) {
        float common = (sum + (x[start + at] - of.mean) * inverse * weighted) / (float)own.length;
        dx[start + at] = (dy[start + at] * scale[at] - common) * inverse;
    }
    if (own.leads) {
        kept[2 * own.line] = of.mean;
        kept[2 * own.line + 1] = inverse;
    }
}
#endif

#ifdef WANT_column_grads
/* Here the lines are the columns. */
KERNEL NAME(BUFFER(dy), BUFFER(x), BUFFER(kept), BUFFER(dscale), BUFFER(dbias), norm_parameters p) {
    BIND(const float, dy);
    BIND(const float, x);
    BIND(const float, kept);
    BIND(float, dscale);
    BIND(float, dbias);
    SPECIALIZE(norm_parameters);
    SHARED float scratch[GROUP];
    team own = team_of(p.lines);
    float sum = 0, weighted = 0;
    FOR_SHARE(row, own) {
        int index = row * p.lines.count + own.line;
        sum += dy[index];
        weighted += dy[index] * (x[index] - kept[2 * row]) * kept[2 * row + 1];
    }
    sum = team_sum(own, scratch, sum);
    weighted = team_sum(own, scratch, weighted);
    if (own.leads) {
        dscale[own.line] = weighted;
        if (p.centred) {
            dbias[own.line] = sum;
        }
    }
}
#endif
