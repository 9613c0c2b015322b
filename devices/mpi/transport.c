/* The `mpi` plugin: all of Ferry's calls to MPI. They use a communicator of their own, so they
 * never meet the caller's. */
#include "devices/ranks/transport.h"

#include "base/error.h"
#include "base/signals.h"

#include <mpi.h>
#include <sched.h>

struct transport_link {
    MPI_Comm world;
    MPI_Request request;
    bool initialized; /* by the join, so the link also finalises */
};

static ferry_status result(int code, ferry_error *error) {
    if (code == MPI_SUCCESS) {
        return FERRY_OK;
    }
    char words[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    (void)MPI_Error_string(code, words, &length);
    return FAIL(error, FERRY_ERROR_DEVICE, "MPI failed: %s", words);
}

static bool is_finalized(void) {
    int finalized = 0;
    return MPI_Finalized(&finalized) != MPI_SUCCESS || finalized;
}

static ferry_status check_usable(ferry_error *error) {
    return is_finalized() ? FAIL(error, FERRY_ERROR_DEVICE,
                                 "MPI has been finalised; to join ranks more than once, initialise "
                                 "and finalise it yourself")
                          : FERRY_OK;
}

static ferry_status initialize(transport_link *link, bool *any_thread, ferry_error *error) {
    int running = 0;
    int level = MPI_THREAD_SINGLE;
    TRY(check_usable(error));
    TRY(result(MPI_Initialized(&running), error));
    if (!running) {
        sigset_t previous = signals_block(); /* for the threads that MPI starts */
        int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
        signals_restore(&previous);
        TRY(result(code, error));
        link->initialized = true;
    }
    int is_main = 0;
    TRY(result(MPI_Query_thread(&level), error));
    TRY(result(MPI_Is_thread_main(&is_main), error));
    *any_thread = level >= MPI_THREAD_SERIALIZED;
    return *any_thread || is_main
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_ARGUMENT,
                      "only the thread that initialised MPI may call it; join on that one, or ask "
                      "for MPI_THREAD_SERIALIZED");
}

static ferry_status count_core_sharers(MPI_Comm world, int *sharers, ferry_error *error) {
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) != 0) {
        memset(&own, 0xff, sizeof own);
    }
    int users[CPU_SETSIZE];
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        users[core] = CPU_ISSET(core, &own) != 0;
    }
    MPI_Comm machine = MPI_COMM_NULL;
    TRY(result(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine),
               error));
    int code = MPI_Allreduce(MPI_IN_PLACE, users, CPU_SETSIZE, MPI_INT, MPI_SUM, machine);
    (void)MPI_Comm_free(&machine);
    *sharers = 1;
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        *sharers = CPU_ISSET(core, &own) && users[core] > *sharers ? users[core] : *sharers;
    }
    return result(code, error);
}

static ferry_status join(transport_link *link, transport_place *place, ferry_error *error) {
    TRY(initialize(link, &place->any_thread, error));
    TRY(result(MPI_Comm_dup(MPI_COMM_WORLD, &link->world), error));
    TRY(result(MPI_Comm_set_errhandler(link->world, MPI_ERRORS_RETURN), error));
    TRY(result(MPI_Comm_rank(link->world, &place->index), error));
    TRY(result(MPI_Comm_size(link->world, &place->count), error));
    return count_core_sharers(link->world, &place->core_sharers, error);
}

static void leave(transport_link *link) {
    if (is_finalized()) {
        return;
    }
    /* The first rank to exit with a failure ends the job, perhaps before another has said why. */
    (void)MPI_Barrier(link->world);
    (void)MPI_Comm_free(&link->world);
    if (link->initialized) {
        (void)MPI_Finalize();
    }
}

/* The analyser expects each request to be waited for in the function that makes it.
 * NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

static ferry_status gather(transport_link *link, void *items, size_t size, ferry_error *error) {
    TRY(check_usable(error));
    return result(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, items, (int)size, MPI_BYTE, link->world,
                                 &link->request),
                  error);
}

static ferry_status sum(transport_link *link, const void *terms, void *sums, size_t count,
                        ferry_type type, ferry_error *error) {
    return result(MPI_Iallreduce(terms, sums, (int)count,
                                 type == FERRY_F64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, link->world,
                                 &link->request),
                  error);
}

static ferry_status broadcast(transport_link *link, void *bytes, size_t size, ferry_error *error) {
    return result(MPI_Ibcast(bytes, (int)size, MPI_BYTE, 0, link->world, &link->request), error);
}

/* A signal is the tag of an empty message. */
static ferry_status send_signal(transport_link *link, int rank, transport_signal signal,
                                ferry_error *error) {
    MPI_Request request = MPI_REQUEST_NULL;
    TRY(result(MPI_Isend(NULL, 0, MPI_BYTE, rank, (int)signal, link->world, &request), error));
    return result(MPI_Request_free(&request), error);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static ferry_status advance(transport_link *link, bool *done, ferry_error *error) {
    int flag = 0;
    TRY(result(MPI_Test(&link->request, &flag, MPI_STATUS_IGNORE), error));
    *done = flag;
    return FERRY_OK;
}

static ferry_status receive_signal(transport_link *link, int *rank, transport_signal *signal,
                                   ferry_error *error) {
    int found = 0;
    MPI_Status status;
    *rank = -1;
    TRY(result(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, link->world, &found, &status), error));
    if (!found) {
        return FERRY_OK;
    }
    *rank = status.MPI_SOURCE;
    *signal = (transport_signal)status.MPI_TAG;
    return result(MPI_Recv(NULL, 0, MPI_BYTE, *rank, status.MPI_TAG, link->world, &status), error);
}

FERRY_API const transport ferry_transport = {.version = FERRY_VERSION,
                                             .link_size = sizeof(transport_link),
                                             .join = join,
                                             .leave = leave,
                                             .gather = gather,
                                             .sum = sum,
                                             .broadcast = broadcast,
                                             .advance = advance,
                                             .send = send_signal,
                                             .receive = receive_signal};

/* It has no devices or ops, but may share a folder with plugins that do. */
const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_plugin plugin = {.struct_size = sizeof plugin,
                                        .abi_version = FERRY_ABI_VERSION};
    return &plugin;
}
