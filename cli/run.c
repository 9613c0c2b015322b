/* `ferry run`: one pass of an ONNX model over whole input files. */
#include "cli/commands.h"
#include "cli/output.h"

#include <errno.h>
#include <ferry/ferry.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* An input or an output, with its elements. */
typedef struct port {
    const ferry_onnx_tensor *info; /* until the model is destroyed */
    char *name;
    const char *path;
    ferry_type type;
    ferry_shape shape;
    void *data;
    size_t size;
    char number[24]; /* an output's name in the program, since a model may list one twice */
} port;

typedef struct session {
    ferry_onnx *model;
    ferry_program *program;
    ferry_executor *executor;
    port *ports; /* the inputs, then the outputs */
    size_t input_count, output_count;
    ferry_value *values;
    ferry_feed *feeds;
    ferry_fetch *fetches;
    size_t feed_count;
} session;

static ferry_status fail_memory(ferry_error *error) {
    return COMPLAIN(error, FERRY_ERROR_MEMORY, "out of host memory");
}

static ferry_status open_port(port *port, const ferry_onnx_tensor *info, ferry_error *error) {
    port->info = info;
    port->name = strdup(info->name);
    return port->name ? FERRY_OK : fail_memory(error);
}

static ferry_status list_ports(session *session, ferry_error *error) {
    while (ferry_onnx_input(session->model, session->input_count)) {
        session->input_count++;
    }
    while (ferry_onnx_output(session->model, session->output_count)) {
        session->output_count++;
    }
    size_t count = session->input_count + session->output_count;
    session->ports = calloc(count + 1, sizeof *session->ports);
    session->values = calloc(count + 1, sizeof *session->values);
    session->feeds = calloc(count + 1, sizeof *session->feeds);
    session->fetches = calloc(count + 1, sizeof *session->fetches);
    if (!session->ports || !session->values || !session->feeds || !session->fetches) {
        return fail_memory(error);
    }
    for (size_t i = 0; i < session->input_count; i++) {
        PASS_UP(open_port(&session->ports[i], ferry_onnx_input(session->model, i), error));
    }
    port *outputs = session->ports + session->input_count;
    for (size_t i = 0; i < session->output_count; i++) {
        PASS_UP(open_port(&outputs[i], ferry_onnx_output(session->model, i), error));
    }
    return FERRY_OK;
}

static words input_names(const session *session) {
    words names = {"none"};
    size_t length = 0;
    for (size_t i = 0; i < session->input_count && length < sizeof names.text; i++) {
        length += (size_t)snprintf(names.text + length, sizeof names.text - length, "%s'%s'",
                                   i ? ", " : "", name_words(session->ports[i].name).text);
    }
    return names;
}

/* Names and paths may both hold '=', so the longest name that fits wins. */
static ferry_status assign_file(session *session, const char *word, ferry_error *error) {
    port *chosen = NULL;
    const char *path = word;
    for (size_t i = 0; i < session->input_count; i++) {
        size_t length = strlen(session->ports[i].name);
        if (strncmp(word, session->ports[i].name, length) == 0 && word[length] == '=' &&
            word + length >= path) {
            chosen = &session->ports[i];
            path = word + length + 1;
        }
    }
    if (!chosen && session->input_count == 1 && !strchr(word, '=')) {
        chosen = &session->ports[0];
    }
    if (!chosen) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "--input %s names no input; use NAME=FILE, where the model has %s", word,
                        input_names(session).text);
    }
    if (chosen->path) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "input '%s' is given twice",
                        name_words(chosen->name).text);
    }
    chosen->path = path;
    return FERRY_OK;
}

static ferry_status make_room(port *port, ferry_type type, ferry_shape shape, ferry_error *error) {
    port->type = type;
    port->shape = shape;
    port->size = (size_t)ferry_shape_count(&shape) * ferry_type_size(type);
    port->data = malloc(port->size + 1);
    return port->data ? FERRY_OK : fail_memory(error);
}

/* `list` may be NULL. */
static bool is_listed(const char *list, const char *name) {
    for (const char *at = list; at && *at; at += strspn(at, ", ")) {
        words glob = format_words("%.*s", (int)strcspn(at, ","), at);
        if (strcmp(glob.text, name) == 0 || fnmatch(glob.text, name, FNM_NOESCAPE) == 0) {
            return true;
        }
        at += strcspn(at, ",");
    }
    return false;
}

/* Nothing says how the model's training data was prepared, so bytes that may be pixels need a word
 * from the user. */
static ferry_status check_bytes(const port *input, const float *numbers, ferry_error *error) {
    float doubtful = input->shape.rank > 2 ? 2 : 64;
    for (int64_t at = 0, count = ferry_shape_count(&input->shape); at < count; at++) {
        if (numbers[at] >= doubtful) {
            return COMPLAIN(error, FERRY_ERROR_DATA,
                            "%s holds bytes that may be pixels; give --pixels '%s' to divide them "
                            "by 255, as training does, or --not-pixels '%s'",
                            input->path, input->name, input->name);
        }
    }
    return FERRY_OK;
}

static ferry_status convert(port *input, const ferry_array *array, bool divides, float *numbers,
                            ferry_error *error) {
    size_t count = (size_t)ferry_shape_count(&input->shape);
    PASS_UP(ferry_array_read(array, FERRY_F32, numbers, count * sizeof *numbers, error));
    PASS_UP(divides ? FERRY_OK : check_bytes(input, numbers, error));
    for (size_t at = 0; divides && at < count; at++) {
        numbers[at] /= 255;
    }
    ferry_array *ready = NULL;
    PASS_UP(ferry_array_wrap(input->path, FERRY_F32, input->shape, numbers, NULL, &ready, error));
    ferry_status status = ferry_array_read(ready, input->type, input->data, input->size, error);
    ferry_array_close(ready);
    return status;
}

static ferry_status read_elements(port *input, const ferry_array *array, const arguments *given,
                                  ferry_error *error) {
    const uint32_t floats = FERRY_TYPE_BIT(FERRY_F32) | FERRY_TYPE_BIT(FERRY_F64) |
                            FERRY_TYPE_BIT(FERRY_F16) | FERRY_TYPE_BIT(FERRY_BF16);
    const ferry_array_info *info = ferry_array_describe(array);
    bool divides = is_listed(given->pixels, input->name);
    PASS_UP(make_room(input, input->info->type, info->shape, error));
    if (!(floats & FERRY_TYPE_BIT(input->type)) || is_listed(given->not_pixels, input->name) ||
        (!divides && info->type != FERRY_U8)) {
        return ferry_array_read(array, input->type, input->data, input->size, error);
    }
    float *numbers = calloc((size_t)ferry_shape_count(&info->shape) + 1, sizeof *numbers);
    ferry_status status =
        numbers ? convert(input, array, divides, numbers, error) : fail_memory(error);
    free(numbers);
    return status;
}

static ferry_status read_input(port *input, const arguments *given, ferry_error *error) {
    if (!input->path) {
        words name = name_words(input->name);
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "the model needs --input %s=FILE", name.text);
    }
    ferry_array *array = NULL;
    PASS_UP(ferry_array_open(input->path, &FERRY_ARRAY_OPTIONS(.header = arguments_header(given)),
                             &printing_hooks, &array, error));
    ferry_status status = read_elements(input, array, given, error);
    ferry_array_close(array);
    return status;
}

static ferry_status build(session *session, const arguments *arguments, ferry_error *error) {
    uint64_t seed = arguments->seed == NOT_GIVEN ? 0 : (uint64_t)arguments->seed;
    session->program = ferry_program_create(seed, &printing_hooks);
    if (!session->program) {
        return fail_memory(error);
    }
    ferry_entry *entry = ferry_entry_create(session->program, "run");
    for (size_t i = 0; i < session->input_count; i++) {
        const port *input = &session->ports[i];
        if (input->info->decides_shape) {
            session->values[i] = ferry_constant(entry, input->type, input->shape, input->data);
        } else {
            session->values[i] = ferry_input(entry, input->name, input->type, input->shape);
            session->feeds[session->feed_count++] =
                (ferry_feed){input->name, input->data, input->size};
        }
    }
    /* Each node does what the file says, as in any other runtime. */
    ferry_value *results = session->values + session->input_count;
    ferry_onnx_apply(session->model, entry, FERRY_ONNX_AS_WRITTEN, session->values,
                     session->input_count, NULL, results, session->output_count);
    for (size_t i = 0; i < session->output_count; i++) {
        port *output = &session->ports[session->input_count + i];
        (void)snprintf(output->number, sizeof output->number, "%zu", i);
        ferry_output(results[i], output->number);
    }
    PASS_UP(ferry_program_status(session->program, error));
    for (size_t i = 0; i < session->output_count; i++) {
        port *output = &session->ports[session->input_count + i];
        PASS_UP(make_room(output, ferry_type_of(results[i]), ferry_shape_of(results[i]), error));
        session->fetches[i] = (ferry_fetch){output->number, output->data, output->size};
    }
    return FERRY_OK;
}

static ferry_status make_folder(const char *folder, ferry_error *error) {
    char path[PATH_MAX];
    size_t length = (size_t)snprintf(path, sizeof path, "%s/", folder);
    int code = length < sizeof path ? 0 : ENAMETOOLONG;
    for (size_t i = 1; code == 0 && i < length; i++) {
        if (path[i] == '/') {
            path[i] = '\0';
            code = mkdir(path, 0777) == 0 || errno == EEXIST ? 0 : errno;
            path[i] = '/';
        }
    }
    if (code != 0) {
        return COMPLAIN(error, FERRY_ERROR_FILE, "%s: cannot make the folder: %s", folder,
                        strerror(code));
    }
    return FERRY_OK;
}

static ferry_status write_output(const port *output, const char *folder, json_t *list,
                                 ferry_error *error) {
    char path[PATH_MAX + sizeof output->number + sizeof "/.npy"];
    (void)snprintf(path, sizeof path, "%s/%s.npy", folder, output->number);
    PASS_UP(ferry_write_npy(path, output->type, output->shape, output->data, error));
    if (!list) {
        print("%s  %s  %s %s\n", path, name_words(output->name).text, ferry_type_name(output->type),
              shape_words(&output->shape).text);
        return FERRY_OK;
    }
    json_t *item =
        json_pack("{so so ss so}", "name", json_name(output->name), "file", json_name(path), "type",
                  ferry_type_name(output->type), "shape", json_shape(&output->shape));
    return json_array_append_new(list, item) == 0 ? FERRY_OK : fail_memory(error);
}

static ferry_status write_outputs(const session *session, const arguments *arguments,
                                  ferry_error *error) {
    json_t *list = arguments->json ? json_array() : NULL;
    ferry_status status = arguments->json && !list ? fail_memory(error) : FERRY_OK;
    for (size_t i = 0; status == FERRY_OK && i < session->output_count; i++) {
        status = write_output(&session->ports[session->input_count + i],
                              arguments->output_directory, list, error);
    }
    if (status == FERRY_OK && list) {
        status = print_json(json_pack("{sO}", "outputs", list), error);
    }
    json_decref(list);
    return status;
}

static ferry_status run(session *session, const arguments *arguments, ferry_error *error) {
    if (!*arguments->output_directory) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "--output-dir is empty");
    }
    PASS_UP(ferry_onnx_load(arguments->model,
                            &FERRY_ONNX_OPTIONS(.freeze = "*", .plugins = arguments->plugins.items,
                                                .plugin_count = arguments->plugins.count),
                            &printing_hooks, &session->model, error));
    PASS_UP(list_ports(session, error));
    for (size_t i = 0; i < arguments->inputs.count; i++) {
        PASS_UP(assign_file(session, arguments->inputs.items[i], error));
    }
    bool pixels_found = !arguments->pixels;
    for (size_t i = 0; i < session->input_count; i++) {
        PASS_UP(read_input(&session->ports[i], arguments, error));
        pixels_found |= is_listed(arguments->pixels, session->ports[i].name);
    }
    if (!pixels_found) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "--pixels names no input; the model has %s",
                        input_names(session).text);
    }
    PASS_UP(build(session, arguments, error));
    /* The program has the weights now, and the executor is about to take another copy. */
    ferry_onnx_destroy(session->model);
    session->model = NULL;
    ferry_options options = arguments_placement(arguments);
    PASS_UP(ferry_compile(session->program, &options, &session->executor, error));
    PASS_UP(make_folder(arguments->output_directory, error));
    PASS_UP(ferry_run(session->executor, "run", session->feeds, session->feed_count,
                      session->fetches, session->output_count, error));
    PASS_UP(ferry_wait(session->executor, error));
    return write_outputs(session, arguments, error);
}

int command_run(const arguments *arguments) {
    session session = {0};
    ferry_error error = {FERRY_OK, ""};
    ferry_status status = run(&session, arguments, &error);
    ferry_executor_destroy(session.executor);
    ferry_program_destroy(session.program);
    ferry_onnx_destroy(session.model);
    for (size_t i = 0; session.ports && i < session.input_count + session.output_count; i++) {
        free(session.ports[i].name);
        free(session.ports[i].data);
    }
    free(session.ports);
    free(session.values);
    free(session.feeds);
    free(session.fetches);
    return conclude(status, &error);
}
