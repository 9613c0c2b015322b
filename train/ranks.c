/* The life of a ferry_ranks, and giving it to a program. */
#include "devices/ranks/ranks.h"

#include "base/float_mode.h"
#include "graph/program.h"

#include <dlfcn.h>
#include <inttypes.h>

enum {
    USUAL_TIMEOUT = 600 /* seconds */
};

/* ---- Joining and leaving ---- */

static ferry_status load_transport(ferry_ranks *ranks, ferry_error *error) {
    text_list files = {0};
    if (!plugin_files_in_environment(&ranks->zone, &files) ||
        !plugin_files_own(&ranks->zone, &files)) {
        return FAIL_MEMORY(error);
    }
    const char *file = NULL;
    for (size_t at = 0; !file && at < files.count; at++) {
        file = is_transport_file(files.items[at]) ? files.items[at] : NULL;
    }
    if (!file) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                    "distributed training needs the plugin " TRANSPORT_FILE
                    ", which was not found; install Open MPI and build Ferry again");
    }
    ferry_plugin plugin;
    ferry_error why;
    ferry_status status = plugin_load(&ranks->zone, file, &ranks->libraries, &plugin, &why);
    if (status != FERRY_OK) {
        return FAIL(error, status == FERRY_ERROR_MEMORY ? status : FERRY_ERROR_UNSUPPORTED,
                    "cannot load the plugin %s: %s", file, why.message);
    }
    const transport *found = dlsym(ranks->libraries.items[0], TRANSPORT_SYMBOL);
    if (!found || strcmp(found->version, FERRY_VERSION) != 0) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s is not the plugin of Ferry " FERRY_VERSION,
                    file);
    }
    ranks->queue.protocol.transport = found;
    return FERRY_OK;
}

/* After a failure MPI is not finalised, so the launcher ends the job when this process exits. */
static ferry_status join(ferry_ranks *ranks, ferry_error *error) {
    protocol *protocol = &ranks->queue.protocol;
    TRY(load_transport(ranks, error));
    protocol->link = zone_allocate(&ranks->zone, 1, protocol->transport->link_size);
    if (!protocol->link) {
        return FAIL_MEMORY(error);
    }
    TRY(protocol->transport->join(protocol->link, &protocol->place, error));
    protocol->terms = zone_allocate(&ranks->zone, 1, PIECE_SIZE);
    protocol->answers = ZONE_ARRAY(&ranks->zone, answer, (size_t)protocol->place.count);
    protocol->reasons = ZONE_ARRAY(&ranks->zone, ferry_error, (size_t)protocol->place.count);
    protocol->watch.answered = ZONE_ARRAY(&ranks->zone, bool, (size_t)protocol->place.count);
    protocol->watch.limit = USUAL_TIMEOUT;
    return ranks->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

static void retain(void *owner) {
    ((ferry_ranks *)owner)->references++;
}

static void release(void *owner) {
    ferry_ranks *ranks = owner;
    if (--ranks->references == 0) {
        ferry_hooks hooks = ranks->hooks;
        queue_stop_thread(&ranks->queue);
        plugins_unload(&ranks->libraries);
        zone_release(&ranks->zone);
        heap_free(&hooks, ranks);
    }
}

ferry_status ferry_ranks_join(const ferry_hooks *hooks, ferry_ranks **ranks, ferry_error *error) {
    TRY(NOT_NULL(ranks, error));
    *ranks = NULL;
    ferry_hooks own;
    TRY(hooks_read(hooks, &own, error));
    ferry_ranks *made = heap_allocate_zeroed(&own, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->hooks = own;
    made->zone.hooks = &made->hooks;
    made->references = 1;
    ferry_status status = join(made, error);
    if (status != FERRY_OK) {
        release(made);
        return status;
    }
    *ranks = made;
    return FERRY_OK;
}

void ferry_ranks_leave(ferry_ranks *ranks) {
    if (!ranks) {
        return;
    }
    protocol *protocol = &ranks->queue.protocol;
    /* A job reports its errors on rank 0, which may be the one that is lost. */
    bool reported = queue_wait(&ranks->queue, NULL, NULL) != FERRY_OK && protocol->place.index == 0;
    (void)ranks_meet(ranks, "left", NULL);
    queue_stop_thread(&ranks->queue);
    if (!protocol->link_lost) {
        protocol->transport->leave(protocol->link);
    } else if (!reported) {
        log_message(&ranks->hooks, FERRY_LOG_WARNING, "rank %d has lost the others: %s",
                    protocol->place.index, protocol->outcome.message);
    }
    error_format(&protocol->outcome, FERRY_ERROR_ARGUMENT, "this process has left its ranks");
    release(ranks);
}

/* ---- Programs ---- */

void ferry_distribute(ferry_entry *entry, ferry_ranks *ranks, int64_t rows, int64_t batch) {
    DEFAULT_FLOAT_MODE();
    if (!ranks || !entry_ok(entry)) {
        return;
    }
    ferry_program *program = entry->program;
    if (rows < 0 || rows > batch || batch < 1) {
        build_fail(entry, "distribute", "a rank cannot have %" PRId64 " of %" PRId64 " rows", rows,
                   batch);
    } else if (entry->nodes.count || entry->distributed) {
        build_fail(entry, "distribute", "it comes once, before anything is built in the entry");
    } else if (program->ranks && program->ranks != ranks) {
        build_fail(entry, "distribute", "another entry of the program has other ranks");
    } else if (!program->ranks && VECTOR_PUSH(&program->assets, &program->owners,
                                              (shared_owner){ranks, retain, release})) {
        retain(ranks);
        program->ranks = ranks;
    }
    entry->distributed = true;
    entry->rank = ferry_ranks_index(ranks);
    entry->rank_count = ferry_ranks_count(ranks);
    entry->rows = rows;
    entry->batch = batch;
}
