/* What other programs write down of a model's images: metadata, and files of configuration. */
#include "formats/folder.h"
#include "formats/onnx/model.h"
#include "formats/onnx/photos.h"

#include <math.h>
#include <string.h>
#include <strings.h>

enum {
    LARGEST_CONFIG = 16 << 20, /* it may name tens of thousands of classes */
    MOST_CHANNELS = 4,
    LONGEST_SIDE = 1 << 16,
    PILLOW_BICUBIC = 3
};

static double real_or(json_reader value, double otherwise) {
    double number = 0;
    return json_kind(value) && json_read_real(&value, &number) ? number : otherwise;
}

static bool is_off(json_reader config, const char *key) {
    return json_kind(json_member(config, key)) == 'f';
}

static bool is_on(json_reader config, const char *key) {
    return json_kind(json_member(config, key)) == 't';
}

/* A list of numbers, or one. It is empty for anything else. */
static real_list read_numbers(json_reader value, zone *zone) {
    real_list list = {0};
    bool is_list = json_kind(value) == '[' && json_enter(&value, '[');
    for (bool more = is_list ? json_next(&value) : json_kind(value) != 0; more;
         more = is_list && json_next(&value)) {
        double number = real_or(json_take(&value), NAN);
        if (!isfinite(number) || list.count == MOST_CHANNELS || !VECTOR_PUSH(zone, &list, number)) {
            return (real_list){0};
        }
    }
    return list;
}

static int64_t side_of(double length) {
    return length >= 1 && length <= LONGEST_SIDE ? (int64_t)length : 0;
}

static void set_resize(ferry_framing *framing, double share) {
    int64_t side = framing->height < framing->width ? framing->height : framing->width;
    framing->resize = share > 0 && share < 1 ? side_of((double)side / share) : framing->resize;
    framing->resize = framing->resize < side ? 0 : framing->resize;
}

/* Sets the mean and the deviation, if the two are there. */
static bool read_normalisation(json_reader mean, json_reader deviation, zone *zone,
                               preparation *stated) {
    stated->mean = read_numbers(mean, zone);
    stated->deviation = read_numbers(deviation, zone);
    bool valid = stated->mean.count && stated->deviation.count;
    double greatest = 0;
    for (size_t i = 0; valid && i < stated->deviation.count; i++) {
        valid = stated->deviation.items[i] > 0;
        greatest = fmax(greatest, stated->deviation.items[i]);
    }
    for (size_t i = 0; i < stated->mean.count; i++) {
        greatest = fmax(greatest, stated->mean.items[i]);
    }
    /* Some libraries count in grey levels. */
    stated->pixels = greatest > 2 ? PIXELS_NO : PIXELS_YES;
    return valid;
}

/* ---- Hugging Face's preprocessor_config.json ---- */

static void read_sizes(json_reader config, ferry_framing *framing) {
    json_reader size = json_member(config, "size"), crop = json_member(config, "crop_size");
    double shorter = real_or(size, real_or(json_member(size, "shortest_edge"), 0));
    bool crops = json_kind(crop) && !is_off(config, "do_center_crop");
    json_reader last = crops ? crop : size;
    double side = real_or(last, crops ? 0 : shorter);
    framing->height = side_of(real_or(json_member(last, "height"), side));
    framing->width = side_of(real_or(json_member(last, "width"), side));
    framing->resize = crops ? side_of(real_or(json_member(size, "height"), shorter)) : 0;
    set_resize(framing, real_or(json_member(config, "crop_pct"), 0));
    framing->interpolation = real_or(json_member(config, "resample"), 0) == PILLOW_BICUBIC
                                 ? FERRY_INTERPOLATION_BICUBIC
                                 : FERRY_INTERPOLATION_BILINEAR;
}

/* It computes (byte * factor - offset - mean) / std. */
static bool read_processor(json_reader config, zone *zone, photo_statement *found) {
    preparation *stated = &found->stated;
    json_reader mean = json_member(config, "image_mean");
    bool normalises = json_kind(mean) && !is_off(config, "do_normalize");
    double factor =
        is_off(config, "do_rescale") ? 1 : real_or(json_member(config, "rescale_factor"), 1. / 255);
    if (normalises && !read_normalisation(mean, json_member(config, "image_std"), zone, stated)) {
        return false;
    }
    if (!normalises) {
        (void)(VECTOR_PUSH(zone, &stated->mean, 0) && VECTOR_PUSH(zone, &stated->deviation, 1));
    }
    stated->pixels = factor == 1 ? PIXELS_NO : PIXELS_YES;
    double white = factor == 1 ? 1 : factor * UINT8_MAX;
    for (size_t i = 0; i < stated->mean.count; i++) {
        stated->mean.items[i] = (stated->mean.items[i] + is_on(config, "rescale_offset")) / white;
    }
    for (size_t i = 0; i < stated->deviation.count; i++) {
        double *deviation = &stated->deviation.items[i];
        *deviation *= (is_on(config, "include_top") ? *deviation : 1) / white;
    }
    found->is_bgr = is_on(config, "do_flip_channel_order");
    read_sizes(config, &stated->framing);
    return factor > 0;
}

static ferry_status look_at_processor(const char *path, zone *zone, photo_statement *found,
                                      ferry_error *error) {
    json_reader config;
    TRY(json_file_read(path, LARGEST_CONFIG, zone, &config, error));
    /* Models of sound have such a file too. */
    if (!json_kind(json_member(config, "image_mean")) &&
        !json_kind(json_member(config, "do_rescale")) &&
        !json_kind(json_member(config, "resample"))) {
        return FERRY_OK;
    }
    found->source = path;
    return read_processor(config, zone, found) || zone->failed
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_FILE,
                      "%s has a wrong image_mean, image_std or rescale_factor", path);
}

/* ---- timm's config.json ---- */

/* Many programs have a file of this name, so one that is not timm's is passed over. */
static ferry_status look_at_config(const char *path, zone *zone, photo_statement *found,
                                   ferry_error *error) {
    json_reader config;
    if (json_file_read(path, LARGEST_CONFIG, zone, &config, NULL) != FERRY_OK) {
        return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
    }
    json_reader inner = json_member(config, "pretrained_cfg");
    config = json_kind(inner) == '{' ? inner : config;
    real_list size = read_numbers(json_member(config, "input_size"), zone);
    preparation stated = {0};
    if (size.count == 3 && read_normalisation(json_member(config, "mean"),
                                              json_member(config, "std"), zone, &stated)) {
        stated.framing = (ferry_framing){side_of(size.items[1]), .width = side_of(size.items[2])};
        stated.framing.interpolation = json_is(json_member(config, "interpolation"), "bicubic")
                                           ? FERRY_INTERPOLATION_BICUBIC
                                           : FERRY_INTERPOLATION_BILINEAR;
        set_resize(&stated.framing, real_or(json_member(config, "crop_pct"), 0));
        *found = (photo_statement){path, .stated = stated};
    }
    return FERRY_OK;
}

static ferry_status look_in_folder(const char *folder, zone *zone, photo_statement *found,
                                   ferry_error *error) {
    static const char *const names[] = {"preprocessor_config.json", "config.json"};
    for (size_t i = 0; folder && !found->source && i < COUNT_OF(names); i++) {
        const char *path = folder_has(folder, names[i]) ? path_join(zone, folder, names[i]) : NULL;
        TRY(path ? (i ? look_at_config : look_at_processor)(path, zone, found, error) : FERRY_OK);
    }
    return FERRY_OK;
}

/* ---- Metadata ---- */

static const char *metadata(const ferry_onnx *model, const char *key) {
    for (size_t i = 0; i < model->file->n_metadata; i++) {
        if (strcasecmp(or_empty(model->file->metadata[i]->key), key) == 0) {
            return or_empty(model->file->metadata[i]->value);
        }
    }
    return "";
}

/* People write a list there as Python prints it, or with commas alone. */
static json_reader metadata_list(const ferry_onnx *model, const char *key, zone *zone) {
    const char *text = metadata(model, key);
    text = *text ? text : metadata(model, key + strlen("image_"));
    text += strspn(text, "[( ");
    text = zone_format(zone, "[%.*s]", (int)strcspn(text, "])"), text);
    json_reader list = {text, text ? text + strlen(text) : NULL, NULL};
    return text && !json_check(&(json_reader){list.at, list.end, NULL}) ? list : (json_reader){0};
}

static photo_statement look_at_metadata(const ferry_onnx *model, zone *zone) {
    const char *range = metadata(model, "Image.NominalPixelRange");
    photo_statement found = {
        "the model's metadata",
        .is_bgr = !strncasecmp(metadata(model, "Image.BitmapPixelFormat"), "Bgr", 3)};
    if (read_normalisation(metadata_list(model, "image_mean", zone),
                           metadata_list(model, "image_std", zone), zone, &found.stated)) {
        return found;
    }
    found.stated = (preparation){0};
    found.range = !strcasecmp(range, "NominalRange_0_255")                ? PIXELS_BYTES
                  : !strcasecmp(range, "Normalized_1_1")                  ? PIXELS_CENTRED
                  : !strcasecmp(range, "Normalized_0_1")                  ? PIXELS_UNIT
                  : !strcasecmp(metadata(model, "author"), "Ultralytics") ? PIXELS_UNIT
                                                                          : PIXELS_UNKNOWN;
    return found.range || found.is_bgr ? found : (photo_statement){0};
}

ferry_status photo_statement_find(const ferry_onnx *model, zone *zone, photo_statement *found,
                                  ferry_error *error) {
    *found = look_at_metadata(model, zone);
    const char *path = model->files.count ? model->files.items[0]->path : NULL;
    const char *slash = path ? strrchr(path, '/') : NULL;
    const char *folder = slash ? zone_format(zone, "%.*s", (int)(slash + 1 - path), path) : "./";
    TRY(look_in_folder(path ? folder : NULL, zone, found, error));
    /* A repository on Hugging Face's hub keeps its exports in a folder of their own. */
    if (folder && (strcmp(folder, "onnx/") == 0 || path_ends_with(folder, "/onnx/"))) {
        int length = (int)(strlen(folder) - strlen("onnx/"));
        TRY(look_in_folder(length ? zone_format(zone, "%.*s", length, folder) : "./", zone, found,
                           error));
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
