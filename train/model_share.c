/* Applying the model to some of a batch's rows, so that they get what they would in the whole. */
#include "train/own_loss.h"
#include "train/trainer.h"

/* The tensors of the trace that the entry must have: the model's result, and what is fetched. */
typedef struct wanted {
    ferry_value *values;
    int64_t *runs;
    const char **outputs; /* the name under which the model gives each, or NULL */
    size_t count;
} wanted;

static void add_fetches(const ferry_training *training, ferry_entry *trace, wanted *wanted) {
    for (size_t index = 0; entry_ok(trace) && index < training->fetch_count; index++) {
        const char *name = training->fetches[index];
        int32_t value = fetch_find(trace, &(suggestion){.word = name});
        for (size_t at = 0; at < trace->outputs.count; at++) {
            if (strcmp(trace->outputs.items[at].name, name) == 0) {
                value = trace->outputs.items[at].value;
                wanted->outputs[wanted->count] = name;
            }
        }
        if (value >= 0) {
            wanted->values[wanted->count++] = handle_wrap(trace, value);
        }
    }
}

ferry_status model_apply_to_share(const trained_model *model, rebatch *share, ferry_value *inputs,
                                  bool training, ferry_value *logits, ferry_error *error) {
    ferry_entry *entry = share->entry;
    if (!entry) {
        return FAIL_MEMORY(error);
    }
    rebatch_begin(share);
    for (size_t index = 0; index < model->described.input_count; index++) {
        inputs[index] = rebatch_input_of(share, inputs[index], true);
    }
    TRY(ferry_program_status(entry->program, error));
    ferry_value result = model_apply(model, share->zone, share->trace, inputs, training);
    TRY(ferry_program_status(entry->program, error));
    bool is_loss = model->training->loss == FERRY_LOSS_MODEL;
    own_loss loss = is_loss ? own_loss_take_apart(share, result) : (own_loss){0};
    size_t results = is_loss ? loss.roots.count : 1, most = results + model->training->fetch_count;
    wanted wanted = {ZONE_ARRAY(share->zone, ferry_value, most),
                     ZONE_ARRAY(share->zone, int64_t, most),
                     ZONE_ARRAY(share->zone, const char *, most), results};
    if (share->zone->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < results; at++) {
        wanted.values[at] = is_loss ? handle_wrap(share->trace, loss.roots.items[at]) : result;
    }
    ferry_shape whole = ferry_shape_of(result);
    if (training) {
        add_fetches(model->training, share->trace, &wanted);
    }
    ferry_error reason = {0};
    if (rebatch_finish(share, wanted.values, wanted.runs, wanted.count, &reason) &&
        entry_ok(entry) &&
        (is_loss ? !own_loss_is_by_row(&loss, share, wanted.runs)
                 : wanted.runs[0] * share->traced_rows != ferry_shape_count(&whole))) {
        error_format(&reason, FERRY_ERROR_PROGRAM, "the model's result is not row by row");
    }
    if (reason.status != FERRY_OK && entry_ok(entry)) {
        return share->in_parts ? FAIL(error, reason.status, "%s", reason.message)
                               : FAIL(error, reason.status,
                                      "the batch cannot be shared among ranks, because %s; train "
                                      "in one process, without --distributed",
                                      reason.message);
    }
    for (size_t at = results; at < wanted.count; at++) {
        if (wanted.outputs[at] && map_find_name(&entry->output_names, wanted.outputs[at]) < 0) {
            ferry_output(wanted.values[at], wanted.outputs[at]);
        }
    }
    *logits = is_loss ? own_loss_rebuild(&loss, share, wanted.values) : wanted.values[0];
    return FERRY_OK;
}
