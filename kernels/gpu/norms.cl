/* Batch norm, whose lines are channels, and layer norm and RMS norm, whose lines are rows. */

#ifndef NORM_HELPERS
#define NORM_HELPERS
typedef struct moments {
    float mean, variance;
} moments;

/* A row is a line with one run. */
FUNCTION int member_index(norm_parameters p, int line, int at) {
    return (at / p.run * p.lines.count + line) * p.run + at % p.run;
}

/* The second pass also corrects the mean, which matters where it dwarfs the deviation. */
FUNCTION moments moments_of(team own, LOCAL float *scratch, GLOBAL const float *x,
                            norm_parameters p) {
    float count = (float)p.lines.length, sum = 0, rest = 0, squares = 0;
    FOR_SHARE(at, own) {
        sum += x[member_index(p, own.line, at)];
    }
    sum = team_sum(own, scratch, sum);
    float rough = p.centred ? sum / count : 0.0f;
    FOR_SHARE(at, own) {
        float deviation = x[member_index(p, own.line, at)] - rough;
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

#ifdef WANT_batch_norm
KERNEL NAME(BUFFER(x), BUFFER(scale), BUFFER(bias), BUFFER(y), BUFFER(mean), BUFFER(variance),
            norm_parameters p) {
    BIND(const float, x);
    BIND(const float, scale);
    BIND(const float, bias);
    BIND(float, y);
    BIND(float, mean);
    BIND(float, variance);
    SHARED float scratch[GROUP];
    team own = team_of(p.lines);
    moments of = moments_of(own, scratch, x, p);
    float inverse = 1 / sqrt(of.variance + p.epsilon);
    FOR_SHARE(at, own) {
        int index = member_index(p, own.line, at);
        y[index] = (x[index] - of.mean) * inverse * scale[own.line] + bias[own.line];
    }
    if (own.leads) {
        mean[own.line] = of.mean;
        variance[own.line] = of.variance;
    }
}
#endif

#ifdef WANT_batch_norm_grad
KERNEL NAME(BUFFER(dy), BUFFER(x), BUFFER(scale), BUFFER(mean), BUFFER(variance), BUFFER(dx),
            BUFFER(dscale), BUFFER(dbias), norm_parameters p) {
    BIND(const float, dy);
    BIND(const float, x);
    BIND(const float, scale);
    BIND(const float, mean);
    BIND(const float, variance);
    BIND(float, dx);
    BIND(float, dscale);
    BIND(float, dbias);
    SHARED float scratch[GROUP];
    team own = team_of(p.lines);
    int channel = min(own.line, p.lines.count - 1);
    float centre = mean[channel], inverse = 1 / sqrt(variance[channel] + p.epsilon);
    float sum = 0, weighted = 0;
    FOR_SHARE(at, own) {
        int index = member_index(p, channel, at);
        sum += dy[index];
        weighted += dy[index] * (x[index] - centre) * inverse;
    }
    sum = team_sum(own, scratch, sum);
    weighted = team_sum(own, scratch, weighted);
    FOR_SHARE(at, own) {
        int index = member_index(p, channel, at);
        float common = (sum + (x[index] - centre) * inverse * weighted) / (float)own.length;
        dx[index] = (dy[index] - common) * scale[channel] * inverse;
    }
    if (own.leads) {
        dscale[channel] = weighted;
        dbias[channel] = sum;
    }
}
#endif

#ifdef WANT_row_norm
KERNEL NAME(BUFFER(x), BUFFER(scale), BUFFER(bias), BUFFER(y), norm_parameters p) {
    BIND(const float, x);
    BIND(const float, scale);
    BIND(const float, bias);
    BIND(float, y);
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
