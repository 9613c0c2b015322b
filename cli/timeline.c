#include "cli/timeline.h"

#include <errno.h>

#include <string.h>
#include <uv.h>

typedef struct recording {
    timeline *timeline;
    const ferry_report *report;
} recording;

static void add_event(timeline *timeline, json_t *event) {
    timeline->failed |= json_array_append_new(timeline->events, event) != 0;
}

/* The Trace Event Format has threads, so each queue passes for one. */
static json_int_t track_of(const recording *recording, const ferry_span *span) {
    static const char *const queues[] = {"compute", "upload", "download"};
    timeline *timeline = recording->timeline;
    words name = format_words("%s %s%s", device_words(recording->report, span->device).text,
                              queues[span->queue], span->awaited ? ", with a wait after each" : "");
    json_int_t track = json_integer_value(json_object_get(timeline->tracks, name.text));
    if (!track) {
        track = (json_int_t)json_object_size(timeline->tracks) + 1;
        timeline->failed |=
            json_object_set_new(timeline->tracks, name.text, json_integer(track)) != 0;
        add_event(timeline,
                  json_pack("{s:s, s:s, s:i, s:I, s:{s:s}}", "ph", "M", "name", "thread_name",
                            "pid", 1, "tid", track, "args", "name", name.text));
    }
    return track;
}

static void note_span(void *context, const ferry_span *span) {
    const recording *recording = context;
    timeline *timeline = recording->timeline;
    json_int_t duration = (json_int_t)(span->end - span->start);
    if (!json_object_get(timeline->totals, span->device)) {
        (void)json_object_set_new(timeline->totals, span->device, json_object());
    }
    json_t *ops = json_object_get(timeline->totals, span->device);
    words op = name_words(span->op);
    json_int_t total = json_integer_value(json_object_get(ops, op.text)) + duration;
    timeline->failed |= json_object_set_new(ops, op.text, json_integer(total)) != 0;
    if (timeline->events) {
        json_int_t track = track_of(recording, span);
        add_event(timeline,
                  json_pack("{s:s, s:o, s:s, s:i, s:I, s:f, s:f, s:{s:I}}", "ph", "X", "name",
                            json_name(span->name), "cat", op.text, "pid", 1, "tid", track, "ts",
                            (double)(span->start - timeline->origin) / 1e3, "dur",
                            (double)duration / 1e3, "args", "bytes", (json_int_t)span->size));
    }
}

ferry_status timeline_record(timeline *timeline, ferry_trainer *trainer, int steps,
                             const char *path, ferry_error *error) {
    *timeline = (struct timeline){
        steps, json_object(), json_object(), path ? json_array() : NULL, uv_hrtime(), false};
    recording recording = {timeline, ferry_trainer_progress(trainer)->report};
    ferry_tracer *tracer = NULL;
    ferry_status status =
        ferry_trace_begin(ferry_trainer_executor(trainer), note_span, &recording, &tracer, error);
    for (int step = 0; step < steps && status == FERRY_OK; step++) {
        status = ferry_trainer_step(trainer, error);
    }
    PASS_UP(ferry_trace_end(tracer, error));
    PASS_UP(status);
    if (timeline->failed || (path && !timeline->events)) {
        return COMPLAIN(error, FERRY_ERROR_MEMORY, "out of host memory");
    }
    if (path &&
        json_dump_file(timeline->events, path, JSON_COMPACT | JSON_REAL_PRECISION(13)) != 0) {
        return COMPLAIN(error, FERRY_ERROR_FILE, "%s: cannot write: %s", path, strerror(errno));
    }
    return FERRY_OK;
}

json_t *timeline_by_op(const timeline *timeline) {
    json_t *list = json_array();
    const char *device = NULL;
    json_t *ops = NULL;
    json_object_foreach(timeline->totals, device, ops) {
        const char *op = NULL;
        json_t *total = NULL;
        json_object_foreach(ops, op, total) {
            double time = (double)json_integer_value(total) / 1e3 / timeline->steps;
            size_t place = 0;
            while (json_real_value(json_object_get(json_array_get(list, place), "us")) > time) {
                place++;
            }
            if (json_array_insert_new(
                    list, place,
                    json_pack("{s:s, s:s, s:f}", "device", device, "op", op, "us", time)) != 0) {
                json_decref(list);
                return NULL;
            }
        }
    }
    return list;
}

void timeline_release(timeline *timeline) {
    json_decref(timeline->totals);
    json_decref(timeline->tracks);
    json_decref(timeline->events);
}
