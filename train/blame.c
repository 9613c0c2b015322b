/* Saying why a loss is not finite, as far as there is evidence. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static phrase describe_fault(double loss, int64_t step) {
    phrase fault;
    const char *value = isnan(loss) ? "NaN" : "infinity";
    if (step) {
        (void)snprintf(fault.text, sizeof fault.text,
                       "the loss at step %" PRId64 " is not finite (%s)", step, value);
    } else {
        (void)snprintf(fault.text, sizeof fault.text, "the test loss is not finite (%s)", value);
    }
    return fault;
}

bool blame_row(const dataset *data, const batch *batch, double loss, int64_t step,
               ferry_error *error) {
    for (size_t index = 0; index < data->field_count; index++) {
        const field *field = &data->fields[index];
        int64_t length = (int64_t)field->length;
        for (int64_t at = 0;
             field->array && batch->feeds[index].size && at < batch->row_count * length; at++) {
            if (!isfinite(element_real(field->type, batch->feeds[index].data, at))) {
                error_format(error, FERRY_ERROR_DATA, "%s, and neither is row %" PRId64 " of %s",
                             describe_fault(loss, step).text, batch->rows[at / length] + 1,
                             ferry_array_describe(field->array)->name);
                return true;
            }
        }
    }
    return false;
}

ferry_status blame_model(const ferry_trainer *trainer, double loss, int64_t step, double before,
                         ferry_error *error) {
    const double steep_rise = 100;
    const double high_rate = 10;
    phrase fault = describe_fault(loss, step);
    double rate = trainer->optimizer.learning_rate;
    if (before > steep_rise * fmax(trainer->least_loss, 1)) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s, after it rose from %.3g to %.3g; try a lower learning rate, or normalise "
                    "the data",
                    fault.text, trainer->least_loss, before);
    }
    if (step > 1 && rate >= high_rate) {
        return FAIL(error, FERRY_ERROR_DATA, "%s; try a lower learning rate than %g", fault.text,
                    rate);
    }
    return FAIL(error, FERRY_ERROR_DATA, "%s%s, though the batch is finite%s%s", fault.text,
                step == 1 ? " before any update" : "",
                trainer->optimizer.loss_scale > 0 ? "; in f16, a value may have passed 65,504" : "",
                step ? "; 'ferry check' with the same flags names the first node that is not" : "");
}
