#include "base/pace.h"

#define STEP 1.03F
#define LEAST_SPEED 0.05F
/* Above this share of the fastest speed, threads get even shares. Those never change, so each
 * thread's part of the weights stays in its cache. */
#define ALIKE 0.7F

void pace_observe(pace *pace, uint64_t own_time, uint64_t first_threads_time) {
    if (own_time == 0) {
        /* One that is given no work would never show that it has become faster. */
        pace->speed += (1 - pace->speed) / 4096;
    } else if ((float)own_time * pace->speed < (float)first_threads_time) {
        pace->speed *= pace->speed < 1 / LEAST_SPEED ? STEP : 1;
    } else {
        pace->speed /= pace->speed > LEAST_SPEED ? STEP : 1;
    }
}

bool paces_weigh(pace *paces, size_t count) {
    float fastest = 0;
    bool even = true;
    for (size_t at = 0; at < count; at++) {
        fastest = paces[at].speed > fastest ? paces[at].speed : fastest;
    }
    for (size_t at = 0; at < count; at++) {
        bool alike = paces[at].speed >= ALIKE * fastest;
        paces[at].weight = alike ? 1 : paces[at].speed / fastest;
        even &= alike;
    }
    return even;
}

void paces_share(pace *paces, size_t count, uint32_t tasks) {
    double total = 0;
    uint32_t left = tasks;
    for (size_t at = 0; at < count; at++) {
        total += paces[at].weight;
    }
    for (size_t at = 0; at < count; at++) {
        paces[at].tasks = (uint32_t)((double)tasks * paces[at].weight / total);
        left -= paces[at].tasks;
    }
    for (; left > 0; left--) {
        pace *soonest = paces;
        for (pace *other = paces + 1; other < paces + count; other++) {
            if ((other->tasks + 1.0) * soonest->weight < (soonest->tasks + 1.0) * other->weight) {
                soonest = other;
            }
        }
        soonest->tasks++;
    }
}
