/* Opening a folder of photos. Files are checked a group at a time, on all cores. Their paths and
 * labels go to spools, so that only the names in one folder are ever in memory together. */
#include "formats/images/array.h"

#include "base/thread_pool.h"
#include "formats/images/listing.h"
#include "formats/spool.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>
#include <uv.h>

enum {
    GROUP_SIZE = 64
};

typedef struct candidate {
    char path[PATH_MAX];
    file_verdict verdict;
    ferry_status status;
    ferry_error error;
} candidate;

/* Files of one kind, for one message about them all. */
typedef struct tally {
    int64_t count;
    const char *first;
} tally;

typedef struct collector {
    ferry_array *array;
    const ferry_array_info *known; /* the classes of `like`, or NULL */
    ferry_error *error;
    zone zone;
    thread_pool *pool;
    candidate *group;
    size_t waiting;
    spool paths, ends, labels;
    int64_t count;
    tally strays, suspects;
    char path[PATH_MAX]; /* of the folder that is being read */
} collector;

/* The folders that lead to the present one. */
typedef struct ancestor {
    struct stat identity;
    const struct ancestor *parent;
} ancestor;

/* ---- Files ---- */

static void judge_candidate(void *context, size_t index) {
    const collector *state = context;
    candidate *file = &state->group[index];
    file->status = listing_judge(file->path, &state->array->hooks, &file->verdict, &file->error);
}

static ferry_status take_candidate(collector *state, const candidate *file) {
    if (file->status != FERRY_OK) {
        return FAIL(state->error, file->status, "%s", file->error.message);
    }
    tally *kind = file->verdict == FILE_STRAY ? &state->strays : &state->suspects;
    if (file->verdict != FILE_IMAGE && kind->count++ == 0) {
        kind->first = zone_string(&state->zone, file->path);
    }
    if (file->verdict == FILE_STRAY) {
        return FERRY_OK;
    }
    state->count++;
    TRY(spool_write(&state->paths, file->path, strlen(file->path) + 1, state->error));
    return spool_write(&state->ends, &state->paths.bytes.size, sizeof(uint64_t), state->error);
}

static ferry_status take_group(collector *state) {
    size_t count = state->waiting;
    state->waiting = 0;
    thread_pool_run(state->pool, count, judge_candidate, state);
    for (size_t index = 0; index < count; index++) {
        TRY(take_candidate(state, &state->group[index]));
    }
    return FERRY_OK;
}

static ferry_status append_name(char *path, const char *name, ferry_error *error) {
    size_t length = strlen(path);
    const char *slash = length == 0 || path[length - 1] == '/' ? "" : "/";
    if ((size_t)snprintf(path + length, PATH_MAX - length, "%s%s", slash, name) >=
        PATH_MAX - length) {
        return FAIL(error, FERRY_ERROR_FILE, "a path is too long: %s", path);
    }
    return FERRY_OK;
}

static ferry_status add_files(collector *state, const text_list *names) {
    for (size_t index = 0; index < names->count; index++) {
        char *path = state->group[state->waiting++].path;
        memcpy(path, state->path, strlen(state->path) + 1);
        TRY(append_name(path, names->items[index], state->error));
        TRY(state->waiting == GROUP_SIZE ? take_group(state) : FERRY_OK);
    }
    return FERRY_OK;
}

/* Adds all that is in a subfolder, at any depth. A link back to a folder above it adds nothing. */
static ferry_status add_subfolder(collector *state, const char *name, const ancestor *parent) {
    size_t length = strlen(state->path);
    ancestor here = {.parent = parent};
    TRY(append_name(state->path, name, state->error));
    if (stat(state->path, &here.identity) != 0) {
        return FAIL_FILE(state->error, state->path, "open", uv_translate_sys_error(errno));
    }
    while (parent && (parent->identity.st_dev != here.identity.st_dev ||
                      parent->identity.st_ino != here.identity.st_ino)) {
        parent = parent->parent;
    }
    zone names = {.hooks = state->zone.hooks};
    listing found = {0};
    ferry_status status =
        parent ? FERRY_OK : listing_read(state->path, &names, &found, state->error);
    status = status == FERRY_OK ? add_files(state, &found.files) : status;
    for (size_t index = 0; status == FERRY_OK && index < found.folders.count; index++) {
        status = add_subfolder(state, found.folders.items[index], &here);
    }
    zone_release(&names);
    state->path[length] = '\0';
    return status;
}

/* ---- Classes ---- */

/* macOS stores an accent apart from its letter, and other systems store what was typed. */
static bool is_same_text(const char *first, const char *second) {
    const char *texts[] = {first, second};
    utf8proc_int32_t codes[2][NAME_MAX * 2];
    utf8proc_ssize_t counts[2];
    for (size_t at = 0; at < 2; at++) {
        counts[at] = utf8proc_decompose((const utf8proc_uint8_t *)texts[at], 0, codes[at],
                                        COUNT_OF(*codes), UTF8PROC_NULLTERM | UTF8PROC_DECOMPOSE);
    }
    return counts[0] == counts[1] && (size_t)counts[0] <= COUNT_OF(*codes) &&
           memcmp(codes[0], codes[1], (size_t)counts[0] * sizeof **codes) == 0;
}

static ferry_status find_known_class(const collector *state, const char *name, int32_t *label) {
    const ferry_array_info *known = state->known;
    suggestion nearest = {.word = name};
    for (int exact = 1; exact >= 0; exact--) {
        for (*label = 0; (size_t)*label < known->class_count; ++*label) {
            const char *other = known->class_names[*label];
            if (exact ? strcmp(name, other) == 0 : is_same_text(name, other)) {
                return FERRY_OK;
            }
            if (!exact) {
                suggestion_offer(&nearest, other);
            }
        }
    }
    return FAIL(state->error, FERRY_ERROR_FILE, "%s: the training data has no class '%s'%s",
                state->path, name, suggestion_phrase(&nearest).text);
}

/* A subfolder with images becomes a class, and is appended to `classes`. */
static ferry_status add_class(collector *state, char *name, const ancestor *top,
                              text_list *classes) {
    int64_t before = state->count;
    TRY(add_subfolder(state, name, top));
    TRY(take_group(state));
    if (state->count == before) {
        log_message(state->zone.hooks, FERRY_LOG_WARNING,
                    "%s: the subfolder '%s' holds no images, and is passed over", state->path,
                    name);
        return FERRY_OK;
    }
    int32_t label = (int32_t)classes->count;
    TRY(state->known ? find_known_class(state, name, &label) : FERRY_OK);
    for (int64_t row = before; row < state->count; row++) {
        TRY(spool_write(&state->labels, &label, sizeof label, state->error));
    }
    return VECTOR_PUSH(&state->zone, classes, name) ? FERRY_OK : FAIL_MEMORY(state->error);
}

static ferry_status make_labels(collector *state, const text_list *classes) {
    ferry_array *array = state->array;
    TRY(array_create(array->info.name, &array->hooks, &array->labels, state->error));
    ferry_array *labels = array->labels;
    size_t count = state->known ? state->known->class_count : classes->count;
    const char **names = ZONE_ARRAY(&labels->zone, const char *, count);
    for (size_t index = 0; names && index < count; index++) {
        names[index] = zone_string(&labels->zone, state->known ? state->known->class_names[index]
                                                               : classes->items[index]);
    }
    if (labels->zone.failed) {
        return FAIL_MEMORY(state->error);
    }
    labels->info.class_names = names;
    labels->info.class_count = count;
    TRY(spool_replace(&state->labels, FERRY_OK, &labels->source, state->error));
    array_header header = {
        .type = FERRY_I32, .shape = FERRY_SHAPE(state->count), .element_size = sizeof(int32_t)};
    return array_set_header(labels, &header, state->error);
}

/* Data sets often come as train/ and test/, each with the classes inside. */
static ferry_status refuse_splits(collector *state, const text_list *folders) {
    const char *training = NULL;
    bool has_others = false;
    for (size_t index = 0; index < folders->count; index++) {
        const char *name = folders->items[index];
        training = strncasecmp(name, "train", 5) == 0 ? name : training;
        has_others |= strncasecmp(name, "test", 4) == 0 || strncasecmp(name, "val", 3) == 0;
    }
    if (!training || !has_others) {
        return FERRY_OK;
    }
    char *path = memcpy(state->group->path, state->path, sizeof state->path);
    listing inside;
    TRY(append_name(path, training, state->error));
    TRY(listing_read(path, &state->zone, &inside, state->error));
    return inside.folders.count > inside.files.count
               ? FAIL(state->error, FERRY_ERROR_FILE,
                      "%s holds the parts of a data set, and not its classes; give one, such as %s",
                      state->path, path)
               : FERRY_OK;
}

/* ---- The folder ---- */

static void report(const collector *state, ferry_log_level level, const tally *files,
                   const char *what) {
    if (files->count == 1) {
        log_message(state->zone.hooks, level, "%s %s", files->first, what);
    } else if (files->count) {
        log_message(state->zone.hooks, level, "%s %s; so too %" PRId64 " more", files->first, what,
                    files->count - 1);
    }
}

static ferry_status collect(collector *state) {
    ferry_array *array = state->array;
    ancestor top = {0};
    listing found;
    text_list classes = {0};
    TRY(append_name(state->path, array->info.name, state->error));
    (void)stat(state->path, &top.identity);
    TRY(listing_read(state->path, &state->zone, &found, state->error));
    TRY(refuse_splits(state, &found.folders));
    TRY(spool_write(&state->ends, &(uint64_t){0}, sizeof(uint64_t), state->error));
    for (size_t index = 0; index < found.folders.count; index++) {
        TRY(add_class(state, found.folders.items[index], &top, &classes));
    }
    if (classes.count) {
        tally loose = {(int64_t)found.files.count, found.files.count ? *found.files.items : NULL};
        report(state, FERRY_LOG_INFO, &loose, "is in no class's subfolder, and is passed over");
        TRY(make_labels(state, &classes));
    } else {
        TRY(add_files(state, &found.files));
        TRY(take_group(state));
    }
    if (state->zone.failed) {
        return FAIL_MEMORY(state->error);
    }
    if (state->count == 0) {
        return FAIL(state->error, FERRY_ERROR_FILE, "%s is a folder with no JPEG or PNG images",
                    state->path);
    }
    report(state, FERRY_LOG_INFO, &state->strays, "is not taken as an image, and is passed over");
    report(state, FERRY_LOG_WARNING, &state->suspects, "has stray bytes, and may be damaged");
    images_set_count(array, state->count);
    TRY(spool_replace(&state->paths, FERRY_OK, &array->source, state->error));
    return spool_replace(&state->ends, FERRY_OK, &array->path_ends, state->error);
}

ferry_status images_load_folder(ferry_array *array, const ferry_array_options *options,
                                ferry_error *error) {
    spool empty = spool_start(array->info.name, &array->hooks);
    collector state = {array,          array_known_classes(options->like),
                       error,          {.hooks = &array->hooks},
                       .paths = empty, .ends = empty,
                       .labels = empty};
    state.group = ZONE_ARRAY(&state.zone, candidate, GROUP_SIZE);
    ferry_status status =
        state.group ? thread_pool_create(&array->hooks, options->threads, &state.pool, error)
                    : (ferry_status)FAIL_MEMORY(error);
    status = status == FERRY_OK ? collect(&state) : status;
    thread_pool_destroy(state.pool);
    source_close(&state.paths.bytes);
    source_close(&state.ends.bytes);
    source_close(&state.labels.bytes);
    zone_release(&state.zone);
    return status;
}
