/* A work-group splits into teams, each of which walks one line and folds what its members found.
 * Every work-item must reach every fold, so a team past the last line walks an empty one. */

typedef struct team {
    int line;
    int member, size;
    int first; /* its first slot in the work-group's scratch array */
    int length;
    int leads; /* true of one member, if the line exists */
} team;

/* Adjacent work-items read adjacent elements: of one line if it is dense, else of several. */
FUNCTION team team_of(line_set lines) {
    team own;
    own.size = lines.team < GROUP ? lines.team : GROUP;
    int teams = GROUP / own.size;
    int which = lines.inner > 1 ? LOCAL_INDEX % teams : LOCAL_INDEX / own.size;
    own.member = lines.inner > 1 ? LOCAL_INDEX / teams : LOCAL_INDEX % own.size;
    own.line = GROUP_INDEX * teams + which;
    own.first = which * own.size;
    own.length = own.line < lines.count ? lines.length : 0;
    own.leads = own.line < lines.count && own.member == 0;
    return own;
}

/* Unrolled, a work-item's arrays stay in registers. A small group's would not fit there. */
#if GROUP >= 64
#define UNROLL _Pragma("unroll")
#else
#define UNROLL
#endif

/* A tiled kernel is written for LANES lanes, and each work-item of a smaller group stands for
 * several. `own` counts those, and LANE(own) is each one's number in the group. */
#define OWN_LANES (LANES / GROUP)
#define FOR_LANES(own) UNROLL for (int own = 0; own < OWN_LANES; own++)
#define LANE(own) (LOCAL_INDEX + (own)*GROUP)
#define FOR_EACH(at, count) UNROLL for (int at = 0; at < (count); at++)

#define FOR_SHARE(at, own) for (int at = (own).member; at < (own).length; at += (own).size)

/* Leaves the whole team's result in each member's `value`. Two levels of 16 serve a team of 256
 * with three barriers, where a binary tree needs nine. */
#define FOLD_WIDTH 16
#define TEAM_FOLD(own, scratch, value, combine)                                                    \
    scratch[own.first + own.member] = value;                                                       \
    BARRIER;                                                                                       \
    if (own.member < FOLD_WIDTH) {                                                                 \
        for (int slot = own.member + FOLD_WIDTH; slot < own.size; slot += FOLD_WIDTH) {            \
            value = combine(value, scratch[own.first + slot]);                                     \
        }                                                                                          \
        scratch[own.first + own.member] = value;                                                   \
    }                                                                                              \
    BARRIER;                                                                                       \
    value = scratch[own.first];                                                                    \
    for (int slot = 1; slot < own.size && slot < FOLD_WIDTH; slot++) {                             \
        value = combine(value, scratch[own.first + slot]);                                         \
    }                                                                                              \
    BARRIER

#define PLUS(a, b) ((a) + (b))

FUNCTION float team_sum(team own, LOCAL float *scratch, float value) {
    TEAM_FOLD(own, scratch, value, PLUS);
    return value;
}

FUNCTION float team_maximum(team own, LOCAL float *scratch, float value) {
    TEAM_FOLD(own, scratch, value, real_maximum);
    return value;
}
