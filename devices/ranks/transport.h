/* What the library needs of the `mpi` plugin. The two are built together, so this is no public ABI.
 */
#ifndef FERRY_DEVICES_RANKS_TRANSPORT_H
#define FERRY_DEVICES_RANKS_TRANSPORT_H

#include <ferry/program.h>

#define TRANSPORT_FILE "mpi.so"
#define TRANSPORT_SYMBOL "ferry_transport"

static inline bool is_transport_file(const char *path) {
    const char *slash = strrchr(path, '/');
    return strcmp(slash ? slash + 1 : path, TRANSPORT_FILE) == 0;
}

typedef struct transport_link transport_link;

typedef struct transport_place {
    int index, count;
    int core_sharers; /* the most ranks that may run on one of this rank's cores */
    bool any_thread;  /* may make calls, one at a time; otherwise only the one that joined */
} transport_place;

typedef enum transport_signal {
    SIGNAL_QUESTION, /* are you waiting too? */
    SIGNAL_ANSWER
} transport_signal;

/* `gather`, `sum` and `broadcast` only begin their work, and one at a time is under way. Every rank
 * must begin the same, with the same size, which is at most INT_MAX. */
typedef struct transport {
    const char *version; /* FERRY_VERSION */
    size_t link_size;    /* the library gives each link so many zeroed bytes */
    ferry_status (*join)(transport_link *link, transport_place *place, ferry_error *error);
    /* Waits for the other ranks. */
    void (*leave)(transport_link *link);

    /* `items` has `size` bytes for each rank, and this rank's are filled in. */
    ferry_status (*gather)(transport_link *link, void *items, size_t size, ferry_error *error);
    /* Of f32 or f64. The two must not overlap. */
    ferry_status (*sum)(transport_link *link, const void *terms, void *sums, size_t count,
                        ferry_type type, ferry_error *error);
    /* From rank 0. */
    ferry_status (*broadcast)(transport_link *link, void *bytes, size_t size, ferry_error *error);
    /* Takes the work as far as it goes without waiting. */
    ferry_status (*advance)(transport_link *link, bool *done, ferry_error *error);

    /* Signals pass between two ranks, beside that work, and neither call waits. The second sets
     * `rank` to -1 where none has come. */
    ferry_status (*send)(transport_link *link, int rank, transport_signal signal,
                         ferry_error *error);
    ferry_status (*receive)(transport_link *link, int *rank, transport_signal *signal,
                            ferry_error *error);
} transport;

#endif
