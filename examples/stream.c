/* Learns from a sensor that never stops, with an optimizer of its own, and infers between steps.
 * Kill it at any moment, and it goes on from its checkpoint. To bar the optimizer from the
 * simulated NPU: `CUSTOM_DEVICE_BLACK_LIST=signum ./stream simnpu,cpu`. */
#include <ferry/ferry.h>

#include <math.h>
#include <stdio.h>

static ferry_value net(const void *context, ferry_entry *entry, const ferry_value *x, bool train) {
    (void)context, (void)entry, (void)train;
    return ferry_dense(ferry_relu(ferry_dense(x[0], "hidden", 32)), "output", 2);
}

static void signum(const ferry_update *update) {
    ferry_value mean = ferry_slot(update, "mean", update->parameter);
    ferry_add_(ferry_mul_(mean, ferry_scalar(mean, 0.9)), update->gradient);
    ferry_sub_(update->parameter, ferry_mul(ferry_sign(mean), update->learning_rate));
}

static bool read_sensor(void *context, const ferry_row *row) {
    (void)context;
    float *x = row->inputs[0];
    x[0] = (float)sin((double)row->number), x[1] = (float)sin((double)row->number * 1.7);
    *(int64_t *)row->labels = x[0] * x[0] + x[1] * x[1] > 1;
    return true;
}

int main(int argc, char **argv) {
    ferry_model_input input = {.name = "x", .type = FERRY_F32, .shape = FERRY_SHAPE(2)};
    ferry_model model = FERRY_MODEL(.inputs = &input, .input_count = 1, .apply = net);
    ferry_optimizer own = ferry_optimizer_defaults(FERRY_SGD, 0.001);
    own.name = "signum", own.rule = signum;
    ferry_training training = FERRY_TRAINING(.model = &model, .optimizer = &own,
                                             .next_row = read_sensor, .inference_rows = 1);
    ferry_options options = FERRY_OPTIONS(.devices = argc > 1 ? argv[1] : NULL);
    ferry_schedule schedule = FERRY_SCHEDULE(.checkpoint = "stream.safetensors");
    ferry_trainer *trainer = NULL;
    ferry_error error;
    float x[2] = {0.9F, 0.9F}, y[2];
    bool failed = ferry_trainer_create(&training, &options, NULL, &trainer, &error) ||
                  ferry_trainer_resume(trainer, schedule.checkpoint, &error);
    while (!failed) {
        schedule.steps = ferry_trainer_progress(trainer)->steps + 1000;
        failed =
            ferry_trainer_run(trainer, &schedule, &error) ||
            ferry_run(ferry_trainer_executor(trainer), "infer", &(ferry_feed){"x", x, sizeof x}, 1,
                      &(ferry_fetch){"logits", y, sizeof y}, 1, &error);
        if (!failed) {
            fprintf(stderr, "step %lld: class %d\n", (long long)schedule.steps, y[1] > y[0]);
        }
    }
    fprintf(stderr, "%s\n", error.message);
    ferry_trainer_destroy(trainer);
    return 1;
}
