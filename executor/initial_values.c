/* Constant and random initial values. */
#include "base/element.h"
#include "base/float_mode.h"
#include "base/random.h"
#include "executor/executor.h"

/* A variable being filled. A complex one that is random counts as twice as many floats. */
typedef struct filling {
    ferry_initializer initializer;
    ferry_type type;
    uint64_t key;
    char *data;
    size_t count;
    float_mode mode; /* the caller's, so that no bit depends on the thread */
} filling;

enum {
    CACHED_BYTES = 1 << 14,
    TASK_ELEMENTS = 1 << 19 /* a huge page of floats, so threads seldom wait for the same fault */
};

static void fill_constant(const filling *filling, char *data, size_t size) {
    element_set_real(filling->type, data, 0, filling->initializer.first);
    /* Each copy doubles what is filled, until its source would outgrow the cache. */
    for (size_t done = ferry_type_size(filling->type), run = done; done < size;) {
        memcpy(data + done, data, run < size - done ? run : size - done);
        done += run;
        run = done <= CACHED_BYTES ? done : run;
    }
}

static void fill_random(filling filling, size_t first, size_t end) {
    ferry_initializer given = filling.initializer;
    for (size_t at = first; at < end; at++) {
        double number =
            given.kind == FERRY_INITIALIZER_UNIFORM
                ? given.first + (given.second - given.first) * random_uniform(filling.key, at)
                : given.first + given.second * random_normal(filling.key, at);
        /* A call for each weight would cost more than its number does. */
        if (filling.type == FERRY_F32) {
            ((float *)filling.data)[at] = (float)number;
        } else {
            element_set_real(filling.type, filling.data, (int64_t)at, number);
        }
    }
}

static void fill_part(void *context, size_t task) {
    const filling *filling = context;
    size_t first = task * TASK_ELEMENTS;
    size_t count = filling->count - first < TASK_ELEMENTS ? filling->count - first : TASK_ELEMENTS;
    float_mode own = float_mode_get();
    float_mode_set(filling->mode);
    if (filling->initializer.kind == FERRY_INITIALIZER_CONSTANT) {
        size_t element = ferry_type_size(filling->type);
        fill_constant(filling, filling->data + first * element, count * element);
    } else {
        fill_random(*filling, first, first + count);
    }
    float_mode_set(own);
}

void initial_value_fill(const plan *plan, const plan_variable *variable, void *data) {
    const ferry_state_info *info = &variable->info;
    const ferry_initializer *initializer = &variable->initializer;
    const ferry_host *services = &plan->devices->services.table;
    bool pairs = info->type == FERRY_C64 && initializer->kind != FERRY_INITIALIZER_CONSTANT;
    filling filling = {.initializer = *initializer,
                       .type = pairs ? FERRY_F32 : info->type,
                       .key = random_key(plan->seed, info->name),
                       .data = data,
                       .count = (size_t)ferry_shape_count(&info->shape) * (pairs ? 2 : 1),
                       .mode = float_mode_get()};
    services->parallel_for(services, (filling.count + TASK_ELEMENTS - 1) / TASK_ELEMENTS, fill_part,
                           &filling);
}
