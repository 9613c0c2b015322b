/* Batch norm. A work-group reads one part of one channel, once, into registers: SPAN is the part's
 * length, rounded up. A kernel that both GATHERS and APPLIES has whole channels. Otherwise the first
 * launch leaves two numbers for each part in `partials`, and each group of the second joins them. */

#ifndef BATCH_NORM_HELPERS
#define BATCH_NORM_HELPERS
typedef struct portion {
    team own;
    int channel, first, count;
} portion;

FUNCTION int part_length(const batch_norm_parameters *p, int part) {
    return min(p->span, p->length - part * p->span);
}

FUNCTION portion portion_of(const batch_norm_parameters *p) {
    line_set parts = {p->channels * p->parts, p->span, 1, GROUP};
    int part = GROUP_INDEX % p->parts;
    portion of = {team_of(parts), GROUP_INDEX / p->parts, part * p->span, part_length(p, part)};
    return of;
}

/* Where the element that a work-item holds in this place lies, or -1. */
FUNCTION int held_index(const batch_norm_parameters *p, portion of, int place) {
    int within = LOCAL_INDEX + place * GROUP;
    u32 at = of.first + within;
    return within < of.count ? (int)((at / p->run * p->channels + of.channel) * p->run + at % p->run)
                             : -1;
}

/* From a rough mean and the sums of the deviations from it and of their squares. Correcting the
 * mean matters where it dwarfs the deviation. */
FUNCTION void combine_moments(team own, LOCAL float *scratch, float count, float rest,
                             float squares, float *mean, float *variance) {
    rest = team_sum(own, scratch, rest);
    squares = team_sum(own, scratch, squares);
    float shift = isfinite(*mean) ? rest / count : 0.0f;
    *mean += shift;
    *variance = relu(squares / count - shift * shift);
}
#endif

#ifdef WANT_batch_norm
KERNEL NAME(BUFFER(x), BUFFER(scale), BUFFER(bias), BUFFER(partials), BUFFER(means),
            BUFFER(variances), RESULT, batch_norm_parameters p) {
    BIND(const float, x);
    BIND(const float, scale);
    BIND(const float, bias);
    BIND(float, partials);
    BIND(float, means);
    BIND(float, variances);
    SPECIALIZE(batch_norm_parameters);
    SHARED float scratch[GROUP];
    portion of = portion_of(&p);
    float held[SPAN / GROUP], sum = 0, rest = 0, squares = 0, mean = 0, variance = 0;
    FOR_EACH(place, SPAN / GROUP) {
        int index = held_index(&p, of, place);
        held[place] = index < 0 ? 0.0f : x[index];
    }
#if GATHERS
    FOR_EACH(place, SPAN / GROUP) {
        sum += held[place];
    }
    mean = team_sum(of.own, scratch, sum) / (float)of.count;
    FOR_EACH(place, SPAN / GROUP) {
        float deviation = LOCAL_INDEX + place * GROUP < of.count ? held[place] - mean : 0.0f;
        rest += deviation;
        squares += deviation * deviation;
    }
    combine_moments(of.own, scratch, (float)of.count, rest, squares, &mean, &variance);
#else
    partials += 2 * of.channel * p.parts;
    for (int part = LOCAL_INDEX; part < p.parts; part += GROUP) {
        sum += (float)part_length(&p, part) * partials[2 * part];
    }
    mean = team_sum(of.own, scratch, sum) / (float)p.length;
    for (int part = LOCAL_INDEX; part < p.parts; part += GROUP) {
        float count = (float)part_length(&p, part), deviation = partials[2 * part] - mean;
        rest += count * deviation;
        squares += count * (partials[2 * part + 1] + deviation * deviation);
    }
    combine_moments(of.own, scratch, (float)p.length, rest, squares, &mean, &variance);
#endif
#if APPLIES
    float inverse = 1 / sqrt(variance + p.epsilon);
    float gain = scale[of.channel], shift = bias[of.channel];
    FOR_EACH(place, SPAN / GROUP) {
        int index = held_index(&p, of, place);
        if (index >= 0) {
            EMIT(index, (held[place] - mean) * inverse * gain + shift);
        }
    }
    if (of.own.leads && !of.first) {
        means[of.channel] = mean;
        variances[of.channel] = variance;
    }
#else
    if (of.own.leads) {
        partials[2 * GROUP_INDEX] = mean;
        partials[2 * GROUP_INDEX + 1] = variance;
    }
#endif
}
#endif

#ifdef WANT_batch_norm_grad
KERNEL NAME(BUFFER(dy), BUFFER(x), BUFFER(scale), BUFFER(mean), BUFFER(variance), BUFFER(partials),
            BUFFER(dx), BUFFER(dscale), BUFFER(dbias), batch_norm_parameters p) {
    BIND(const float, dy);
    BIND(const float, x);
    BIND(const float, scale);
    BIND(const float, mean);
    BIND(const float, variance);
    BIND(float, partials);
    BIND(float, dx);
    BIND(float, dscale);
    BIND(float, dbias);
    SPECIALIZE(batch_norm_parameters);
    SHARED float scratch[GROUP];
    portion of = portion_of(&p);
    float centre = mean[of.channel], inverse = 1 / sqrt(variance[of.channel] + p.epsilon);
    float slopes[SPAN / GROUP], normals[SPAN / GROUP], sum = 0, weighted = 0;
    FOR_EACH(place, SPAN / GROUP) {
        int index = held_index(&p, of, place);
        slopes[place] = index < 0 ? 0.0f : dy[index];
        normals[place] = index < 0 ? 0.0f : (x[index] - centre) * inverse;
    }
#if GATHERS
    FOR_EACH(place, SPAN / GROUP) {
        sum += slopes[place];
        weighted += slopes[place] * normals[place];
    }
#else
    partials += 2 * of.channel * p.parts;
    for (int part = LOCAL_INDEX; part < p.parts; part += GROUP) {
        sum += partials[2 * part];
        weighted += partials[2 * part + 1];
    }
#endif
    sum = team_sum(of.own, scratch, sum);
    weighted = team_sum(of.own, scratch, weighted);
#if APPLIES
    float gain = scale[of.channel] * inverse;
    float mean_slope = sum / (float)p.length, mean_weighted = weighted / (float)p.length;
    FOR_EACH(place, SPAN / GROUP) {
        int index = held_index(&p, of, place);
        if (index >= 0) {
            dx[index] = (slopes[place] - (mean_slope + normals[place] * mean_weighted)) * gain;
        }
    }
    if (of.own.leads && !of.first) {
        dscale[of.channel] = weighted;
        dbias[of.channel] = sum;
    }
#else
    if (of.own.leads) {
        partials[2 * GROUP_INDEX] = sum;
        partials[2 * GROUP_INDEX + 1] = weighted;
    }
#endif
}
#endif
