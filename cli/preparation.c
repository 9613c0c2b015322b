#include "cli/preparation.h"

#include "cli/output.h"

#include <stdlib.h>
#include <string.h>

/* Here and below, `text` may be NULL. */
static ferry_status parse_numbers(const char *flag, const char *text, double *numbers,
                                  size_t *count, ferry_error *error) {
    for (const char *at = text; at;) {
        char *end = NULL;
        double number = strtod(at, &end);
        if (end == at || (*end && *end != ',') || *count == MAX_CHANNELS) {
            return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                            "%s takes up to %d numbers with commas between, not '%s'", flag,
                            MAX_CHANNELS, text);
        }
        numbers[(*count)++] = number;
        at = *end ? end + 1 : NULL;
    }
    return FERRY_OK;
}

static ferry_status parse_size(const char *text, ferry_framing *framing, ferry_error *error) {
    if (!text) {
        return FERRY_OK;
    }
    char *end = NULL;
    framing->height = framing->width = strtoll(text, &end, 10);
    if (*end && strchr("xX,", *end)) {
        framing->width = strtoll(end + 1, &end, 10);
    }
    return *end || framing->height < 1 || framing->width < 1
               ? COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                          "--image-size takes a side such as 224, or a height and a width such as "
                          "240x320, not '%s'",
                          text)
               : FERRY_OK;
}

static ferry_status parse_augment(const char *text, unsigned *bits, ferry_error *error) {
    for (const char *at = text; at && *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        words word = format_words("%.*s", (int)strcspn(at, ", "), at);
        bool flips = strcasecmp(word.text, "flip") == 0;
        if (!flips && strcasecmp(word.text, "crop") != 0) {
            return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                            "--augment takes flip, crop or both, not '%s'", word.text);
        }
        *bits |= flips ? FERRY_AUGMENT_FLIP : FERRY_AUGMENT_CROP;
    }
    return FERRY_OK;
}

static ferry_status parse_class_weights(const arguments *given, channel_numbers *numbers,
                                        ferry_training *training, ferry_error *error) {
    const char *text = given->class_weights;
    training->label_smoothing = given->label_smoothing == NOT_GIVEN ? 0 : given->label_smoothing;
    training->balance_classes = text && strcasecmp(text, "balanced") == 0;
    training->class_weights = numbers->class_weights;
    return parse_numbers("--class-weights", training->balance_classes ? NULL : text,
                         numbers->class_weights, &training->class_weight_count, error);
}

ferry_status preparation_parse(const arguments *given, channel_numbers *numbers,
                               ferry_training *training, ferry_error *error) {
    training->layout = given->layout == NOT_GIVEN
                           ? FERRY_IMAGES_AS_MODEL
                           : (ferry_image_layout)(FERRY_IMAGES_NCHW + given->layout);
    training->padding = given->pad;
    training->pixels = given->pixels;
    training->not_pixels = given->not_pixels;
    training->mean = numbers->mean;
    training->deviation = numbers->deviation;
    training->no_preparation = given->no_preparation;
    PASS_UP(parse_class_weights(given, numbers, training, error));
    training->framing.resize = given->resize == NOT_GIVEN ? 0 : given->resize;
    training->framing.interpolation =
        given->interpolation == NOT_GIVEN
            ? FERRY_INTERPOLATION_DEFAULT
            : (ferry_interpolation)(FERRY_INTERPOLATION_BILINEAR + given->interpolation);
    PASS_UP(parse_size(given->image_size, &training->framing, error));
    PASS_UP(parse_augment(given->augment, &training->augment, error));
    PASS_UP(parse_numbers("--mean", given->mean, numbers->mean, &training->mean_count, error));
    return parse_numbers("--std", given->deviation, numbers->deviation, &training->deviation_count,
                         error);
}
