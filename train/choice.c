#include "train/choice.h"

#include "formats/onnx/named.h"
#include "graph/program.h"

#include <string.h>

ferry_status choice_begin(const ferry_training *training, ferry_program *program,
                          ferry_error *error) {
    bool split = text_split(&program->zone, training->train, ',', &program->train) &&
                 text_split(&program->zone, training->freeze, ',', &program->freeze);
    return split ? FERRY_OK : FAIL_MEMORY(error);
}

static ferry_status check_globs(const ferry_program *program, const text_list *globs,
                                ferry_error *error) {
    for (size_t index = 0; index < globs->count; index++) {
        suggestion nearest = {.word = globs->items[index]};
        bool matches = false;
        const ferry_state_info *state = NULL;
        for (size_t other = 0; !matches && (state = ferry_program_state(program, other)); other++) {
            if (state->role == FERRY_ROLE_PARAMETER) {
                matches = glob_matches(nearest.word, state->name);
                suggestion_offer(&nearest, state->name);
            }
        }
        if (!matches) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "'%s' matches no parameter's whole name%s",
                        nearest.word, suggestion_phrase(&nearest).text);
        }
    }
    return FERRY_OK;
}

static const program_variable *find_variable(const ferry_program *program, const char *name) {
    int32_t index = name ? map_find_name(&program->variable_names, name) : -1;
    return index < 0 ? NULL : program->variables.items[index];
}

static void warn_of_lone_biases(const ferry_program *program, zone *zone) {
    for (size_t index = 0; program->freeze.count && index < program->variables.count; index++) {
        const char *bias = program->variables.items[index]->info.name;
        if (!glob_matches("*.bias", bias) || !program->variables.items[index]->trainable) {
            continue;
        }
        const char *name = zone_format(zone, "%.*sweight", (int)(strlen(bias) - 4), bias);
        const program_variable *weight = find_variable(program, name);
        if (weight && !weight->trainable) {
            log_message(zone->hooks, FERRY_LOG_WARNING, "'%s' is frozen, but its bias '%s' trains",
                        name, bias);
        }
    }
}

ferry_status choice_check_globs(const ferry_program *program, zone *zone, ferry_error *error) {
    TRY(check_globs(program, &program->train, error));
    TRY(check_globs(program, &program->freeze, error));
    warn_of_lone_biases(program, zone);
    return FERRY_OK;
}

static ferry_status require_trained(const ferry_program *program, const char *name,
                                    ferry_error *error) {
    const program_variable *variable = find_variable(program, name);
    if (variable && variable->info.trained) {
        return FERRY_OK;
    }
    return FAIL(error, FERRY_ERROR_ARGUMENT,
                "--train names '%s', but no gradient of the loss reaches it", name);
}

ferry_status choice_check_trained(const ferry_training *training, const ferry_program *program,
                                  ferry_error *error) {
    size_t next = 0;
    for (const char *name; (name = onnx_next_named_variable(training->onnx, &next));) {
        TRY(require_trained(program, name, error));
    }
    for (size_t index = 0; index < program->train.count; index++) {
        const program_variable *named = find_variable(program, program->train.items[index]);
        TRY(named && named->trainable ? require_trained(program, named->info.name, error)
                                      : FERRY_OK);
    }
    return FERRY_OK;
}
