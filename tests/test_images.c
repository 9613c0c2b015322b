/* Images and folders of them. tests/data/make_images.py writes the fixtures. */
#include "formats/images/window.h"
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define IMAGES "tests/data/images"
#define PHOTOS "tests/data/photos/"

static ferry_array *open_array(const char *path) {
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_open(path, NULL, NULL, &array, &error));
    return array;
}

static void *read_bytes(const ferry_array *array, size_t *size) {
    *size = (size_t)ferry_shape_count(&ferry_array_describe(array)->shape);
    void *bytes = malloc(*size);
    ASSERT_OK(ferry_array_read(array, FERRY_U8, bytes, *size, &error));
    return bytes;
}

/* ---- Pixels ---- */

static const struct {
    const char *model, *expected;
    ferry_framing framing;
} framings[] = {
    {PHOTOS "colour.onnx", PHOTOS "bilinear.npy", {12, .width = 12}},
    {PHOTOS "colour.onnx", PHOTOS "bicubic.npy", {10, 12, 15, FERRY_INTERPOLATION_BICUBIC}},
    {PHOTOS "mono.onnx", PHOTOS "grey.npy", {12, .width = 12}}};

START_TEST(every_kind_of_image_comes_out_as_from_torchvision) {
    ferry_onnx *model = NULL;
    ferry_array *images = open_array(IMAGES), *expected = open_array(framings[_i].expected);
    ferry_array *prepared = NULL;
    ASSERT_OK(ferry_onnx_load(framings[_i].model, NULL, NULL, &model, &error));
    ferry_training training = FERRY_TRAINING(.onnx = model, .framing = framings[_i].framing);
    ASSERT_OK(ferry_array_prepare(&training, 0, images, 0, -1, NULL, &prepared, &error));
    size_t size = 0, expected_size = 0;
    uint8_t *got = read_bytes(prepared, &size), *wanted = read_bytes(expected, &expected_size);
    ck_assert_uint_eq(size, expected_size);
    size_t row_size = size / (size_t)ferry_array_describe(images)->shape.dims[0];
    for (size_t at = 0; at < size; at++) {
        if (abs(got[at] - wanted[at]) > 2) {
            char path[PATH_MAX];
            ASSERT_OK(ferry_array_file(images, (int64_t)(at / row_size), path, PATH_MAX, &error));
            ck_abort_msg("%s has %d for %d, at %zu", path, got[at], wanted[at], at % row_size);
        }
    }
    ASSERT_FAILS(ferry_array_read(images, FERRY_U8, got, size, &error), FERRY_ERROR_DATA, "images");
    free(got);
    free(wanted);
    ferry_array_close(prepared);
    ferry_array_close(expected);
    ferry_array_close(images);
    ferry_onnx_destroy(model);
}
END_TEST

START_TEST(a_flip_mirrors_an_image_however_it_is_stored) {
    char path[64];
    (void)snprintf(path, sizeof path, IMAGES "/turned_%d.jpg", _i);
    contents bytes = read_contents(path);
    source file = source_in_memory(path, bytes.bytes, bytes.size);
    frame frame = {{6, 9, 10, FERRY_INTERPOLATION_BICUBIC}, .channels = 3};
    uint8_t plain[6][9][3], mirrored[6][9][3], got[6][9][3];
    ASSERT_OK(image_read(&file, &frame, **plain, &error));
    for (size_t at = 0; at < sizeof plain / 3; at++) {
        memcpy(mirrored[at / 9][8 - at % 9], plain[at / 9][at % 9], 3);
    }
    int flips = 0;
    for (frame.augment = FERRY_AUGMENT_FLIP; frame.key < 100; frame.key++) {
        ASSERT_OK(image_read(&file, &frame, **got, &error));
        bool flipped = memcmp(got, mirrored, sizeof got) == 0;
        ck_assert(flipped != (memcmp(got, plain, sizeof got) == 0));
        flips += flipped;
    }
    ck_assert(flips > 30 && flips < 70);
}
END_TEST

START_TEST(every_window_lies_in_its_image) {
    const int64_t sides[] = {1, 2, 7, 375, 500, MAX_IMAGE_SIDE};
    for (uint64_t key = 0; key < 3600; key++) {
        int64_t width = sides[key % 6], height = sides[key / 6 % 6];
        frame frame = {{24 - (int64_t)(key % 5) * 4, 16, 8, FERRY_INTERPOLATION_BILINEAR},
                       3,
                       key % 7 ? FERRY_AUGMENT_CROP : 0,
                       key};
        window part = window_choose(width, height, &frame);
        for (const span *span = &part.across; span;
             span = span == &part.across ? &part.down : NULL) {
            ck_assert(span->start >= 0 && span->length > 0 && span->first >= 0 &&
                      span->start + span->length <= (span == &part.down ? height : width) &&
                      span->first + span->kept <= span->resized);
        }
    }
}
END_TEST

/* ---- Damage ---- */

static void assert_refused(const char *name, const void *bytes, size_t size, const char *words) {
    ferry_array *array = NULL;
    const char *path = scratch_write(name, bytes, size);
    ASSERT_FAILS(ferry_array_open(scratch_path(""), NULL, NULL, &array, &error), FERRY_ERROR_FILE,
                 words);
    ASSERT_FAILS(ferry_array_open(scratch_path(""), NULL, NULL, &array, &error), FERRY_ERROR_FILE,
                 name);
    ck_assert_int_eq(unlink(path), 0);
}

static const char *const cut_files[] = {IMAGES "/baseline.JPG", IMAGES "/progressive.jpg",
                                        IMAGES "/alpha.png", IMAGES "/interlaced.png"};

START_TEST(an_image_that_lacks_any_of_its_pixels_is_refused) {
    contents whole = read_contents(cut_files[_i]);
    size_t needless = _i == 0 ? 2 : _i == 1 ? 0 : 12; /* a final marker or chunk */
    for (size_t size = 0; size <= whole.size; size++) {
        source file = source_in_memory("cut", whole.bytes, size);
        ferry_status status = image_check(&file, &(bool){false}, NULL);
        ck_assert_msg((status == FERRY_OK) == (size >= whole.size - needless), "at %zu", size);
    }
}
END_TEST

START_TEST(bad_files_are_named_with_their_cause) {
    contents png = read_contents(IMAGES "/alpha.png"), jpeg = read_contents(IMAGES "/baseline.JPG");
    static const char heic[] = "\0\0\0\030ftypheic\0\0\0\0";
    assert_refused("IMG_1.HEIC", heic, sizeof heic, "HEIC format");
    assert_refused("saved.jpg", "RIFF....WEBPVP8 ", 16, "WebP format");
    assert_refused("empty.jpg", "", 0, "is empty");
    assert_refused("page.png", "<html><body>", 12, "a web page");
    assert_refused("grey.pgm", "P5 1 1 255 x", 12, "not a JPEG or PNG");
    assert_refused("half.png", png.bytes, png.size / 2, "truncated");
    png.bytes[png.size / 2] ^= 1;
    assert_refused("flipped.png", png.bytes, png.size, "is damaged");

    memcpy(png.bytes + 16, (const uint8_t[]){0, 0, 0x4e, 0x20, 0, 0, 0x4e, 0x20}, 8);
    uint32_t checksum = __builtin_bswap32((uint32_t)crc32(0, (const Bytef *)png.bytes + 12, 17));
    memcpy(png.bytes + 29, &checksum, sizeof checksum);
    assert_refused("huge.png", png.bytes, png.size, "too large: it has 20000 by 20000");
    char *sides = (char *)memmem(jpeg.bytes, jpeg.size, "\xff\xc0", 2) + 5;
    memset(sides, 0xff, 4);
    assert_refused("huge.jpg", jpeg.bytes, jpeg.size, "too large: it has 65535 by 65535");
    memset(sides, 0x30, 4);
    assert_refused("hollow.jpg", jpeg.bytes, jpeg.size, "is damaged");
    sides[-4] = (char)0xc2;
    assert_refused("progressive.jpg", jpeg.bytes, jpeg.size, "64 million");
}
END_TEST

/* ---- Folders ---- */

/* Makes the folders on the way. With a NULL fixture, the file holds text. */
static void put(const char *name, const char *fixture) {
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
        char folder[128];
        (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - name), name);
        (void)mkdir(scratch_path(folder), 0777);
    }
    contents bytes = fixture ? read_contents(fixture) : (contents){"text", 4};
    scratch_write(name, bytes.bytes, bytes.size);
}

static void put_images(const char *const *names) {
    for (; *names; names++) {
        put(*names, IMAGES "/grey.jpg");
    }
}

/* Each row as NAME=CLASS:NUMBER. */
static const char *list_rows(const ferry_array *folder) {
    static char list[512];
    const ferry_array *labels = ferry_array_labels(folder);
    size_t length = 0;
    for (int64_t row = 0; row < ferry_array_describe(folder)->shape.dims[0]; row++) {
        char path[PATH_MAX];
        int32_t label = 0;
        ASSERT_OK(ferry_array_file(folder, row, path, sizeof path, &error));
        ASSERT_OK(ferry_array_read_rows(labels, &row, 1, FERRY_I32, &label, sizeof label, &error));
        length += (size_t)snprintf(list + length, sizeof list - length, "%s=%s:%d ",
                                   strrchr(path, '/') + 1,
                                   ferry_array_describe(labels)->class_names[label], label);
    }
    return list;
}

START_TEST(a_folder_as_people_keep_it_gives_its_photos_alone) {
    put_images((const char *[]){"p/dog/b.JPG", "p/dog/a.jpg", "p/dog/2024/may/c.jpg", "p/Cat/d.jpg",
                                "p/loose.jpg", "p/.trash/x.jpg", "p/dog/@eaDir/a.jpg",
                                "p/dog/a.jpg_original", "p/__MACOSX/dog/a.jpg", NULL});
    const char *strays[] = {"p/.DS_Store",     "p/dog/._a.jpg", "p/dog/Thumbs.db",
                            "p/dog/notes.txt", "p/dog/a.HEIC",  "p/bird/README"};
    for (size_t index = 0; index < COUNT_OF(strays); index++) {
        put(strays[index], NULL);
    }
    ck_assert_int_eq(symlink("..", scratch_path("p/dog/up")), 0);
    ck_assert_int_eq(symlink("../dog/a.jpg", scratch_path("p/Cat/link.jpg")), 0);
    ck_assert_int_eq(mkfifo(scratch_path("p/dog/pipe.jpg"), 0600), 0);
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_array *folder = NULL;
    ASSERT_OK(ferry_array_open(scratch_path("p"), NULL, &hooks.hooks, &folder, &error));
    ck_assert_str_eq(list_rows(folder),
                     "d.jpg=Cat:0 link.jpg=Cat:0 a.jpg=dog:1 b.JPG=dog:1 c.jpg=dog:1 ");
    ck_assert(strstr(hooks.log, "'bird' holds no images") && strstr(hooks.log, "loose.jpg"));
    ferry_array_close(folder);
    ck_assert_int_eq(hooks.live, 0);
}
END_TEST

START_TEST(a_test_folder_takes_the_numbers_of_the_training_folder) {
    put_images((const char *[]){"train/ant/a.jpg", "train/bee/b.jpg", "train/\xc3\xa9lan/c.jpg",
                                "test/bee/d.jpg", "test/e\xcc\x81lan/e.jpg", NULL});
    ferry_array *training = open_array(scratch_path("train")), *test = NULL;
    ferry_array_options options = FERRY_ARRAY_OPTIONS(.like = training);
    ASSERT_OK(ferry_array_open(scratch_path("test"), &options, NULL, &test, &error));
    ck_assert_str_eq(list_rows(test), "d.jpg=bee:1 e.jpg=\xc3\xa9lan:2 ");
    ferry_array_close(test);
    put("test/ants/f.jpg", IMAGES "/grey.jpg");
    ASSERT_FAILS(ferry_array_open(scratch_path("test"), &options, NULL, &test, &error),
                 FERRY_ERROR_FILE, "no class 'ants'; did you mean 'ant'");
    ASSERT_FAILS(ferry_array_open(scratch_path(""), NULL, NULL, &test, &error), FERRY_ERROR_FILE,
                 "holds the parts of a data set");
    ferry_array_close(training);
}
END_TEST

/* ---- Training ---- */

static ferry_status load_and_prepare(const ferry_hooks *hooks, ferry_error *error) {
    ferry_array *folder = NULL, *prepared = NULL;
    ferry_onnx *model = NULL;
    ferry_status status = ferry_array_open(scratch_path("p"), &FERRY_ARRAY_OPTIONS(.threads = 1),
                                           hooks, &folder, error);
    if (status == FERRY_OK) {
        status = ferry_onnx_load(scratch_path("tuned.onnx"),
                                 &FERRY_ONNX_OPTIONS(.labels = ferry_array_labels(folder)), hooks,
                                 &model, error);
    }
    if (status == FERRY_OK) {
        status = ferry_array_prepare(&FERRY_TRAINING(.onnx = model), 0, folder, 0, -1, hooks,
                                     &prepared, error);
    }
    ferry_array_close(prepared);
    ferry_array_close(folder);
    ferry_onnx_destroy(model);
    return status;
}

static ferry_trainer *create_trainer(ferry_training training, const ferry_array *folder) {
    ferry_trainer *trainer = NULL;
    training.data = training.test = (ferry_dataset){&folder, ferry_array_labels(folder)};
    ASSERT_OK(
        ferry_trainer_create(&training, &FERRY_OPTIONS(.devices = "cpu"), NULL, &trainer, &error));
    return trainer;
}

static ferry_array *make_photos(ferry_onnx **model) {
    put("p/caf\xe9/1.png", IMAGES "/exif_after_pixels.png");
    put("p/caf\xe9/2.png", IMAGES "/interlaced.png");
    put("p/d\"og/1.jpg", IMAGES "/turned_6.jpg");
    put("p/d\"og/2.jpg", IMAGES "/cmyk.jpg");
    ferry_array *folder = open_array(scratch_path("p"));
    ferry_onnx_options options =
        FERRY_ONNX_OPTIONS(.labels = ferry_array_labels(folder), .train = "head.*");
    ASSERT_OK(ferry_onnx_load(PHOTOS "fixed.onnx", &options, NULL, model, &error));
    return folder;
}

START_TEST(only_the_rows_that_train_are_changed_and_in_each_epoch_anew) {
    ferry_onnx *model = NULL;
    ferry_array *folder = make_photos(&model);
    ferry_optimizer still = ferry_optimizer_defaults(FERRY_SGD, 0);
    double tested[2], validated[2];
    for (unsigned crops = 0; crops < 2; crops++) {
        ferry_trainer *trainer = create_trainer(
            FERRY_TRAINING(.onnx = model, .optimizer = &still, .no_shuffle = true,
                           .validation = 0.5, .augment = crops ? FERRY_AUGMENT_CROP : 0),
            folder);
        const ferry_progress *progress = ferry_trainer_progress(trainer);
        ASSERT_OK(ferry_trainer_step(trainer, &error));
        double first = progress->loss;
        ASSERT_OK(ferry_trainer_step(trainer, &error));
        ck_assert((fabs(progress->loss - first) > 1e-5) == crops);
        ck_assert((progress->cached_bytes == 0) == crops);
        ASSERT_OK(ferry_trainer_evaluate(trainer, &tested[crops], NULL, &error));
        ASSERT_OK(ferry_trainer_validate(trainer, &validated[crops], NULL, &error));
        ferry_trainer_destroy(trainer);
    }
    ck_assert_double_eq(tested[0], tested[1]);
    ck_assert_double_eq(validated[0], validated[1]);
    ferry_onnx_destroy(model);
    ferry_array_close(folder);
}
END_TEST

START_TEST(a_saved_model_names_its_classes_and_any_allocation_may_fail) {
    ferry_onnx *model = NULL;
    ferry_array *folder = make_photos(&model);
    ferry_trainer *trainer = create_trainer(
        FERRY_TRAINING(.onnx = model, .mean = (const double[]){0.5}, .mean_count = 1), folder);
    ASSERT_OK(ferry_onnx_save(model, ferry_trainer_executor(trainer), scratch_path("tuned.onnx"),
                              &error));
    ck_assert_int_eq(unlink(scratch_path("p/d\"og/2.jpg")), 0);
    ASSERT_FAILS(ferry_trainer_step(trainer, &error), FERRY_ERROR_FILE, "2.jpg: cannot open");
    ferry_trainer_destroy(trainer);
    ferry_onnx_destroy(model);
    ferry_array_close(folder);

    ASSERT_OK(ferry_onnx_load(scratch_path("tuned.onnx"), NULL, NULL, &model, &error));
    ck_assert_str_eq(ferry_onnx_class(model, 0), "caf\xc3\xa9");
    ck_assert_ptr_null(ferry_onnx_class(model, 2));
    ferry_prediction best = ferry_onnx_classify(model, FERRY_F64, (double[]){7, 7 + log(3)}, 2);
    ck_assert_str_eq(best.name, "d\"og");
    ck_assert_double_eq_tol(best.probability, 0.75, 1e-12);
    best = ferry_onnx_classify(model, FERRY_F64, (double[]){-log(4)}, 1);
    ck_assert(best.index == 0 && fabs(best.probability - 0.8) < 1e-12);
    ck_assert_int_eq(ferry_onnx_classify(model, FERRY_F64, (double[]){1, NAN}, 2).index, -1);
    ferry_onnx_destroy(model);

    for (long failing = 1;; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_error error;
        ferry_status status = load_and_prepare(&hooks.hooks, &error);
        ck_assert_int_eq(hooks.live, 0);
        ck_assert_int_eq(status, hooks.allocations < failing ? FERRY_OK : FERRY_ERROR_MEMORY);
        if (status == FERRY_OK) {
            ck_assert_str_eq(hooks.log, "");
            break;
        }
    }
}
END_TEST

START_TEST(a_build_without_decoders_says_so) {
    ferry_array *array = NULL;
    puts("Skipped: the tests of images, since this build has no libjpeg and libpng.");
    ASSERT_FAILS(ferry_array_open(IMAGES, NULL, NULL, &array, &error), FERRY_ERROR_UNSUPPORTED,
                 "built without libjpeg");
}
END_TEST

void add_tests(TCase *tests) {
    if (!HAS_DECODERS) {
        tcase_add_test(tests, a_build_without_decoders_says_so);
        return;
    }
    scratch_use(tests);
    tcase_add_loop_test(tests, every_kind_of_image_comes_out_as_from_torchvision, 0,
                        COUNT_OF(framings));
    tcase_add_loop_test(tests, a_flip_mirrors_an_image_however_it_is_stored, 1, 9);
    tcase_add_test(tests, every_window_lies_in_its_image);
    tcase_add_loop_test(tests, an_image_that_lacks_any_of_its_pixels_is_refused, 0,
                        COUNT_OF(cut_files));
    tcase_add_test(tests, bad_files_are_named_with_their_cause);
    tcase_add_test(tests, a_folder_as_people_keep_it_gives_its_photos_alone);
    tcase_add_test(tests, a_test_folder_takes_the_numbers_of_the_training_folder);
    tcase_add_test(tests, only_the_rows_that_train_are_changed_and_in_each_epoch_anew);
    tcase_add_test(tests, a_saved_model_names_its_classes_and_any_allocation_may_fail);
}
