/* Weighing what a model's files state and show of its images. */
#include "formats/onnx/model.h"
#include "formats/onnx/photos.h"

#include <math.h>
#include <string.h>

/* Of the pixels of many photos, from 0 to 1. */
static const double PHOTO_DEVIATION = 0.27;
/* With batch norm folded in, five of timm's networks have gains from 1.1 to 3.2. For pixels from 0
 * to 1 they would be 4.4 times as great, and for bytes a 58th. */
static const double LEAST_GAIN = 0.08, GREATEST_GAIN = 4.5;

static const struct {
    const char *words, *flags;
    double mean[3], deviation[3];
    size_t count;
} RANGES[] = {[PIXELS_IMAGENET] = {"normalised by ImageNet's mean and deviation",
                                   "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225",
                                   {0.485, 0.456, 0.406},
                                   {0.229, 0.224, 0.225},
                                   3},
              [PIXELS_CENTRED] = {"scaled from -1 to 1", "--mean 0.5 --std 0.5", {0.5}, {0.5}, 1},
              [PIXELS_UNIT] = {"scaled from 0 to 1", "--mean 0 --std 1", {0}, {0}, 0},
              [PIXELS_BYTES] = {"left from 0 to 255", NULL, {0}, {0}, 0}};

/* A range, or with `doubt` a reason to stop. Either reason follows "because". */
typedef struct verdict {
    pixel_range range;
    const char *reason;
    bool doubt;
} verdict;

static bool is_within(double number, double least, double greatest) {
    return number >= least && number <= greatest;
}

static verdict judge_arithmetic(const photo_clues *clues) {
    bool takes_bytes =
        is_within(clues->scale, 1e-3, 0.05) || (clues->scale == 1 && clues->shift < -20);
    bool takes_unit = (is_within(clues->scale, 1.5, 10) && clues->shift < 0) ||
                      (clues->scale == 1 && is_within(clues->shift, -0.7, -0.1)) ||
                      clues->scale > 100;
    return (verdict){takes_bytes  ? PIXELS_BYTES
                     : takes_unit ? PIXELS_UNIT
                                  : PIXELS_UNKNOWN,
                     .reason = "the model normalises them itself"};
}

static verdict judge_calibration(const photo_clues *clues, bool colour, zone *zone) {
    double least = clues->least, greatest = clues->greatest;
    verdict found = {.reason =
                         zone_format(zone, "the model was quantised on numbers from %.3g to %.3g",
                                     least + 0.0, greatest)};
    if (colour && is_within(least, -2.8, -1.7) && is_within(greatest, 2.2, 2.8)) {
        found.range = PIXELS_IMAGENET;
    } else if (is_within(greatest, 0.9, 1.1) && (least == 0 || is_within(least, -1.1, -0.9))) {
        found.range = least == 0 ? PIXELS_UNIT : PIXELS_CENTRED;
    } else if (least == 0 && is_within(greatest, 230, 280)) {
        found.range = PIXELS_BYTES;
    }
    return found;
}

static verdict judge_statistics(const photo_clues *clues, bool colour, zone *zone) {
    double mean = clues->mean, deviation = clues->deviation;
    verdict found = {.reason =
                         zone_format(zone,
                                     "the model's first batch norm was trained on numbers with "
                                     "a mean near %.2f and a deviation near %.2f",
                                     mean, deviation)};
    if (colour && fabs(mean) < 0.4 && is_within(deviation, 0.8, 1.7)) {
        found.range = PIXELS_IMAGENET;
    } else if (is_within(mean, 0.1, 0.9) && is_within(deviation, 0.08, 0.4)) {
        found.range = PIXELS_UNIT;
    } else if (is_within(mean, 25, 230) && is_within(deviation, 20, 100)) {
        found.range = PIXELS_BYTES;
    } else if (fabs(mean) < 0.4 && is_within(deviation, 0.4, 0.75)) {
        /* Dull photos give these numbers under ImageNet's too, which TensorFlow seldom uses. */
        found.range = PIXELS_CENTRED;
        found.doubt = !clues->channels_last;
    }
    found.doubt |= !found.range;
    return found;
}

static verdict judge_by_custom(const ferry_onnx *model, const char *input, const photo_clues *clues,
                               bool colour) {
    const char *producer = or_empty(model->file->producer);
    bool from_keras = clues->channels_last || strcmp(producer, "tf2onnx") == 0 ||
                      strcmp(producer, "keras2onnx") == 0;
    if (strcmp(input, "pixel_values") == 0) {
        return (verdict){PIXELS_UNKNOWN,
                         "Hugging Face's models differ in them, and no preprocessor_config.json "
                         "lies beside this one",
                         true};
    }
    if (clues->takes_patches) {
        return (verdict){
            PIXELS_UNKNOWN,
            "the model's file does not state them, and vision transformers differ in them", true};
    }
    if (!clues->is_deep || !colour) {
        return (verdict){PIXELS_UNIT,
                         "nothing in the model's file shows how it was trained, and "
                         "that is usual for a small or a grey network",
                         false};
    }
    if (from_keras) {
        return (verdict){
            PIXELS_UNKNOWN,
            "the model's file does not state them, and TensorFlow's models differ in them", true};
    }
    if (clues->gain < LEAST_GAIN || clues->gain > GREATEST_GAIN) {
        return (verdict){clues->gain < LEAST_GAIN ? PIXELS_BYTES : PIXELS_UNIT,
                         "the model's first weights do not have the scale for ImageNet's", true};
    }
    return (verdict){PIXELS_IMAGENET,
                     "the networks of torchvision, timm and Paddle are mostly trained so, and "
                     "nothing in the model's file speaks against it",
                     false};
}

static verdict judge(const ferry_onnx *model, const char *input, const photo_clues *clues,
                     bool colour, zone *zone) {
    if (!isnan(clues->deviation)) {
        return judge_statistics(clues, colour, zone);
    }
    verdict found = judge_calibration(clues, colour, zone);
    return found.range ? found : judge_by_custom(model, input, clues, colour);
}

static void set_range(preparation *item, pixel_range range, zone *zone) {
    item->pixels = range == PIXELS_BYTES ? PIXELS_NO : PIXELS_YES;
    item->mean = item->deviation = (real_list){0};
    for (size_t i = 0; i < RANGES[range].count; i++) {
        (void)(VECTOR_PUSH(zone, &item->mean, RANGES[range].mean[i]) &&
               VECTOR_PUSH(zone, &item->deviation, RANGES[range].deviation[i]));
    }
}

static ferry_status refuse(const verdict *found, const char *input, zone *zone,
                           ferry_error *error) {
    const char *flags = RANGES[found->range].flags;
    flags = flags ? flags : zone_format(zone, "--not-pixels '%s'", input);
    const char *advice =
        found->range ? zone_format(zone, "the likeliest is %s", or_empty(flags))
                     : zone_format(zone, "the usual ones are %s, and %s",
                                   RANGES[PIXELS_CENTRED].flags, RANGES[PIXELS_IMAGENET].flags);
    return zone->failed
               ? FAIL_MEMORY(error)
               : FAIL(error, FERRY_ERROR_ARGUMENT,
                      "give the images' --mean and --std, because %s; %s", found->reason, advice);
}

/* A file of configuration may be another model's. */
static verdict check_statement(const photo_statement *statement, const preparation *item,
                               const photo_clues *clues, zone *zone) {
    double expected = PHOTO_DEVIATION * (item->pixels == PIXELS_NO ? UINT8_MAX : 1) /
                      (item->deviation.count ? item->deviation.items[0] : 1);
    verdict found = {statement->range, zone_format(zone, "%s says so", statement->source), false};
    if (fabs(log(clues->deviation / expected)) > log(1.8)) {
        found = judge_statistics(clues, true, zone);
        found.reason =
            zone_format(zone, "%s does not fit: %s", statement->source, or_empty(found.reason));
        found.doubt = true;
    }
    return found;
}

static const char *describe_numbers(const real_list *list, zone *zone) {
    const char *text = "";
    for (size_t i = 0; text && i < list->count; i++) {
        text = zone_format(zone, "%s%s%g", text, i ? "," : "", list->items[i]);
    }
    return or_empty(text);
}

ferry_status onnx_choose_photo_preparation(const ferry_onnx *model, const char *input,
                                           int64_t channels, bool told, zone *zone,
                                           const preparation **chosen, ferry_error *error) {
    photo_statement statement;
    TRY(photo_statement_find(model, zone, &statement, error));
    preparation item = statement.stated;
    item.input = input;
    item.bytes = true;
    if (told) {
        item = (preparation){input, PIXELS_YES, true, .framing = item.framing};
        *chosen = statement.source ? zone_copy(zone, &item, sizeof item) : NULL;
        return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
    }
    if (statement.is_bgr) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s says that the model takes blue first, and Ferry gives red first; export it "
                    "with its channels reversed, or to go on as it is give --mean and --std",
                    statement.source);
    }
    TRY(model_enter_files(model, error));
    photo_clues clues = photo_clues_find(model, input);
    TRY(model_leave_files(model, FERRY_OK, error));
    verdict found = judge_arithmetic(&clues);
    if (!found.range && statement.source) {
        if (statement.range) {
            set_range(&item, statement.range, zone);
        }
        found = check_statement(&statement, &item, &clues, zone);
    } else if (!found.range) {
        found = judge(model, input, &clues, channels == 3, zone);
    }
    TRY(found.doubt ? refuse(&found, input, zone, error) : FERRY_OK);
    if (found.range) {
        set_range(&item, found.range, zone);
    }
    const char *words = found.range
                            ? RANGES[found.range].words
                            : zone_format(zone, "normalised by the mean %s and the deviation %s",
                                          describe_numbers(&item.mean, zone),
                                          describe_numbers(&item.deviation, zone));
    *chosen = zone_copy(zone, &item, sizeof item);
    TRY(zone->failed ? FAIL_MEMORY(error) : FERRY_OK);
    log_message(zone->hooks, FERRY_LOG_INFO,
                "images are %s, because %s; --mean and --std change that", words, found.reason);
    return FERRY_OK;
}
