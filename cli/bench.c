/* ferry bench. */
#include "cli/commands.h"
#include "cli/language.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "cli/timeline.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

enum {
    LEAST_STEPS = 5,
    TRACED_STEPS = 5,
    OPS_SHOWN = 12,
    /* Beyond so many, only every second step's time is kept, then every fourth, and so on. The
     * measurement then adds little to the peak memory that it reports. */
    MAX_SAMPLES = 8192
};

typedef struct timing {
    double samples[MAX_SAMPLES]; /* in microseconds */
    size_t count;
    uint64_t steps, stride;
    double drain;
    uint64_t peak_memory;
    timeline timeline;
} timing;

static double microseconds(void) {
    return (double)uv_hrtime() / 1e3;
}

static void record(timing *timing, double duration) {
    if (timing->steps++ % timing->stride != 0) {
        return;
    }
    timing->samples[timing->count++] = duration;
    if (timing->count == MAX_SAMPLES) {
        timing->count /= 2;
        timing->stride *= 2;
        for (size_t index = 0; index < timing->count; index++) {
            timing->samples[index] = timing->samples[2 * index];
        }
    }
}

/* Steps follow each other as in training, so one pays for the work that the last left queued. */
static ferry_status time_steps(ferry_trainer *trainer, double seconds, uint64_t least_steps,
                               timing *timing, ferry_error *error) {
    timing->count = timing->steps = 0;
    timing->stride = 1;
    double last = microseconds();
    for (double end = last + seconds * 1e6; last < end || timing->steps < least_steps;) {
        PASS_UP(ferry_trainer_step(trainer, error));
        double now = microseconds();
        record(timing, now - last);
        last = now;
    }
    PASS_UP(ferry_wait(ferry_trainer_executor(trainer), error));
    timing->drain = microseconds() - last;
    return FERRY_OK;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Of sorted samples, with each step's share of the work that was still queued at the end. */
static double percentile(const timing *timing, size_t percent) {
    return timing->samples[timing->count * percent / 100] + timing->drain / (double)timing->steps;
}

static void print_ops(const ferry_report *report, const timeline *timeline) {
    json_t *ops = timeline_by_op(timeline);
    print("Time by op, the mean of %d more steps; queues may overlap\n", timeline->steps);
    double rest = 0;
    for (size_t at = 0; at < json_array_size(ops); at++) {
        const json_t *op = json_array_get(ops, at);
        double time = json_real_value(json_object_get(op, "us"));
        if (at < OPS_SHOWN) {
            print("  %10.1f us  %s on %s\n", time, json_string_value(json_object_get(op, "op")),
                  device_words(report, json_string_value(json_object_get(op, "device"))).text);
        } else {
            rest += time;
        }
    }
    if (json_array_size(ops) > OPS_SHOWN) {
        print("  %10.1f us  %zu more\n", rest, json_array_size(ops) - OPS_SHOWN);
    }
    json_decref(ops);
}

static ferry_status print_timing(const session *session, const timing *timing, ferry_error *error) {
    const ferry_progress *progress = ferry_trainer_progress(session->trainer);
    const ferry_report *report = progress->report;
    ferry_traffic traffic = progress->traffic;
    double median = percentile(timing, 50);
    int64_t tokens = session->data.text.rows
                         ? progress->positions
                         : progress->rows * session->sized.inputs[0].shape.dims[0];
    double token_rate = (double)tokens / median * 1e6;
    if (session->arguments->json) {
        json_t *result = json_pack(
            "{s:f, s:f, s:f, s:f, s:I, s:I, s:I, s:I, s:o, s:I, s:o, s:o}", "step_us", median,
            "step_us_p10", percentile(timing, 10), "step_us_p90", percentile(timing, 90),
            "compile_ms", session->compile_ms, "steps", (json_int_t)timing->steps, "batch",
            (json_int_t)progress->batch, "threads", (json_int_t)report->threads, "regions",
            (json_int_t)count_regions(report), "bytes_per_step", json_traffic(&traffic),
            "peak_memory", (json_int_t)timing->peak_memory, "devices", json_devices(report),
            "time_by_op", timeline_by_op(&timing->timeline));
        return print_json(with_language_keys(session, result, token_rate), error);
    }
    print("%s\n", session_words(session).text);
    print("  step          %.1f us, the median of %s (80%% took %.1f to %.1f us)\n", median,
          count_words(timing->steps).text, percentile(timing, 10), percentile(timing, 90));
    print("  rows a second %s\n",
          count_words((uint64_t)((double)progress->batch / median * 1e6)).text);
    if (session->language) {
        print("  speed         %.0f tokens a second\n", token_rate);
    }
    print("  regions       %s\n", count_words(count_regions(report)).text);
    print("  bytes a step  %s\n", traffic_words(&traffic).text);
    print("  threads       %zu\n", report->threads);
    print("  compile       %.1f ms\n", session->compile_ms);
    print("  peak memory   %s\n", size_words(timing->peak_memory).text);
    print_ops(report, &timing->timeline);
    return FERRY_OK;
}

static ferry_status measure(session *session, ferry_error *error) {
    double seconds = session->arguments->seconds == NOT_GIVEN ? 2 : session->arguments->seconds;
    const char *trace = session->arguments->trace;
    PASS_UP(check_own_file(session->arguments, "--trace", trace, error));
    timing timing;
    /* The first steps upload the state and touch each page. */
    PASS_UP(time_steps(session->trainer, seconds / 10, 2, &timing, error));
    PASS_UP(time_steps(session->trainer, seconds, LEAST_STEPS, &timing, error));
    qsort(timing.samples, timing.count, sizeof *timing.samples, compare);
    timing.peak_memory = ferry_peak_memory();
    ferry_status status =
        timeline_record(&timing.timeline, session->trainer, TRACED_STEPS, trace, error);
    status = status == FERRY_OK ? print_timing(session, &timing, error) : status;
    timeline_release(&timing.timeline);
    return status;
}

int command_bench(const arguments *arguments) {
    return with_session(arguments, measure);
}
