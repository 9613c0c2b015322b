/* Pretrained language models: their losses beside those of transformers, and what is refused. The
 * files are from tests/data/make_language.py. */
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <dirent.h>
#include <jansson.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATA "tests/data/language/"

enum {
    ROWS = 3,
    LENGTH = 24,
    STEPS = 3,
    CASE_COUNT = 11
};

/* ---- Files ---- */

typedef struct file_name {
    char text[512];
} file_name;

static file_name joined(const char *first, const char *second) {
    file_name name;
    ck_assert_int_lt(snprintf(name.text, sizeof name.text, "%s%s", first, second),
                     sizeof name.text);
    return name;
}

/* Copies a file or a folder of the fixtures to "model", or for a file "model.gguf". */
static const char *copy_model(const char *name) {
    file_name from = joined(DATA, name);
    DIR *folder = opendir(from.text);
    if (!folder) {
        contents file = read_contents(from.text);
        return scratch_write("model.gguf", file.bytes, file.size);
    }
    (void)mkdir(scratch_path("model"), 0777);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] != '.') {
            contents file = read_contents(joined(joined(from.text, "/").text, entry->d_name).text);
            scratch_write(joined("model/", entry->d_name).text, file.bytes, file.size);
        }
    }
    (void)closedir(folder);
    return scratch_path("model");
}

static void change_config(const char *members) {
    json_t *config = json_load_file(scratch_path("model/config.json"), 0, NULL);
    json_t *changes = json_loads(joined(joined("{", members).text, "}").text, 0, NULL);
    ck_assert_int_eq(json_object_update_new(config, changes), 0);
    ck_assert_int_eq(json_dump_file(config, scratch_path("model/config.json"), 0), 0);
    json_decref(config);
}

/* Writes over the bytes that are `distance` after the start of the first `mark`. */
static void patch(const char *name, const char *mark, size_t distance, const char *bytes) {
    contents file = read_contents(scratch_path(name));
    char *found = memmem(file.bytes, file.size, mark, strlen(mark));
    ck_assert_msg(found, "%s has no %s", name, mark);
    for (size_t at = 0; bytes[at]; at++) {
        found[distance + at] = bytes[at];
    }
    scratch_write(name, file.bytes, file.size);
}

/* ---- Training ---- */

typedef struct job {
    ferry_language *language;
    int32_t ids[ROWS][LENGTH], labels[ROWS][LENGTH];
    ferry_array *inputs, *targets;
    ferry_trainer *trainer;
} job;

static void read_rows(job *job) {
    FILE *file = fopen(DATA "rows.jsonl", "re");
    ck_assert_ptr_nonnull(file);
    for (size_t row = 0; row < ROWS; row++) {
        json_t *line = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
        const json_t *ids = json_object_get(line, "input_ids");
        const json_t *labels = json_object_get(line, "labels");
        for (size_t at = 0; at < LENGTH; at++) {
            const json_t *next = json_array_get(labels ? labels : ids, at + 1);
            job->ids[row][at] = (int32_t)json_integer_value(json_array_get(ids, at));
            job->labels[row][at] = next ? (int32_t)json_integer_value(next) : -100;
        }
        json_decref(line);
    }
    (void)fclose(file);
    ferry_shape shape = FERRY_SHAPE(ROWS, LENGTH);
    ASSERT_OK(ferry_array_wrap("ids", FERRY_I32, shape, job->ids, NULL, &job->inputs, &error));
    ASSERT_OK(ferry_array_wrap("next", FERRY_I32, shape, job->labels, NULL, &job->targets, &error));
}

/* With a rank of 0, every weight trains. */
static void start(job *job, const char *path, int64_t rank, const char *devices) {
    read_rows(job);
    ASSERT_OK(ferry_language_open(path, NULL, &job->language, &error));
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_SGD, 0.05);
    ferry_lora lora = FERRY_LORA(.rank = rank);
    ferry_training training =
        FERRY_TRAINING(.model = ferry_language_model(job->language), .optimizer = &optimizer,
                       .data = {(const ferry_array *const *)&job->inputs, job->targets},
                       .batch = ROWS, .lora = rank ? &lora : NULL);
    ferry_options options =
        FERRY_OPTIONS(.devices = devices, .threads = 1, .black_list = "attention,rms_norm");
    ASSERT_OK(ferry_trainer_create(&training, &options, NULL, &job->trainer, &error));
}

static double step(job *job) {
    ASSERT_OK(ferry_trainer_step(job->trainer, &error));
    return ferry_trainer_progress(job->trainer)->loss;
}

static void end(job *job) {
    ferry_trainer_destroy(job->trainer);
    ferry_language_close(job->language);
    ferry_array_close(job->inputs);
    ferry_array_close(job->targets);
}

static double first_loss(const char *path) {
    job job;
    start(&job, path, 2, "cpu");
    double loss = step(&job);
    end(&job);
    return loss;
}

START_TEST(losses_are_those_of_transformers) {
    json_t *cases = json_load_file(DATA "expected.json", 0, NULL);
    ck_assert_uint_eq(json_array_size(cases), CASE_COUNT);
    const json_t *expected = json_array_get(cases, (size_t)_i);
    const char *name = json_string_value(json_object_get(expected, "model"));
    const json_t *config = json_object_get(expected, "config");
    const json_t *losses = json_object_get(expected, "losses");
    file_name path = joined(DATA, name);
    if (json_is_object(config)) {
        path = joined(copy_model(name), "/");
        ck_assert_int_eq(json_dump_file(config, scratch_path("model/config.json"), 0), 0);
    }
    ck_assert_double_eq_tol(first_loss(path.text), json_real_value(json_array_get(losses, 0)),
                            1e-5);
    if (!strstr(name, ".gguf")) {
        job job;
        start(&job, path.text, 0, "cpu");
        for (size_t at = 0; at < STEPS; at++) {
            ck_assert_double_eq_tol(step(&job), json_real_value(json_array_get(losses, at)), 1e-5);
        }
        end(&job);
    }
    json_decref(cases);
}

START_TEST(an_adapter_trains_alike_on_either_file_and_on_any_device) {
    job folder, other;
    start(&folder, DATA "llama3", 2, "cpu");
    start(&other, DATA "llama3.gguf", 2, _i ? "simnpu,cpu" : "cpu");
    for (int at = 0; at < STEPS; at++) {
        ck_assert_double_eq_tol(step(&folder), step(&other), 1e-5);
    }
    const char *name = "model.layers.0.self_attn.k_proj.lora_B.weight";
    float first[24 * 2], second[24 * 2];
    ASSERT_OK(ferry_read_state(ferry_trainer_executor(folder.trainer), name, first, sizeof first,
                               &error));
    ASSERT_OK(ferry_read_state(ferry_trainer_executor(other.trainer), name, second, sizeof second,
                               &error));
    for (size_t at = 0; at < COUNT_OF(first); at++) {
        ck_assert(first[at] != 0);
        ck_assert_float_eq_tol(first[at], second[at], 1e-6F);
    }
    end(&folder);
    end(&other);
}

START_TEST(frozen_matrices_keep_their_types_and_stay_out_of_checkpoints) {
    job job;
    start(&job, _i ? DATA "blocks.gguf" : DATA "llama", 1, "cpu");
    ferry_schedule schedule = FERRY_SCHEDULE(.steps = 1, .checkpoint = scratch_path("run"));
    ASSERT_OK(ferry_trainer_run(job.trainer, &schedule, &error));
    double second = step(&job);
    size_t matrices = 0;
    const ferry_state_info *state = NULL;
    contents saved = read_contents(scratch_path("run"));
    for (size_t at = 0; (state = ferry_executor_state(ferry_trainer_executor(job.trainer), at));
         at++) {
        if (state->shape.rank == 2 && !state->trained) {
            ck_assert_int_eq(state->type, _i ? FERRY_U8 : FERRY_BF16);
            ck_assert(!strstr(saved.bytes + 8, joined("\"", state->name).text));
            matrices++;
        }
    }
    ck_assert_uint_eq(matrices, 15);
    end(&job);
    start(&job, _i ? DATA "blocks.gguf" : DATA "llama", 1, "cpu");
    ASSERT_OK(ferry_trainer_resume(job.trainer, scratch_path("run"), &error));
    ck_assert_double_eq(step(&job), second);
    end(&job);
}

START_TEST(a_checkpoint_is_refused_for_other_settings) {
    job job;
    start(&job, copy_model("llama"), 1, "cpu");
    ferry_schedule schedule = FERRY_SCHEDULE(.steps = 1, .checkpoint = scratch_path("run"));
    ASSERT_OK(ferry_trainer_run(job.trainer, &schedule, &error));
    end(&job);
    change_config("\"rope_theta\": 200");
    start(&job, scratch_path("model"), 1, "cpu");
    ferry_error error;
    ck_assert_int_ne(ferry_trainer_resume(job.trainer, scratch_path("run"), &error), FERRY_OK);
    ck_assert_msg(strstr(error.message, "rotation"), "%s", error.message);
    end(&job);
}

START_TEST(a_saved_folder_goes_on_where_training_stopped) {
    job job;
    start(&job, DATA "llama3", 0, "cpu");
    (void)step(&job);
    ferry_executor *executor = ferry_trainer_executor(job.trainer);
    ASSERT_OK(ferry_language_save(job.language, NULL, scratch_path("tuned"), &error));
    ck_assert_uint_eq(scratch_count(), 0);
    for (int again = 0; again < 2; again++) {
        ASSERT_OK(ferry_language_save(job.language, executor, scratch_path("tuned"), &error));
    }
    ck_assert_double_eq_tol(first_loss(scratch_path("tuned")), step(&job), 1e-6);
    ASSERT_FAILS(ferry_language_save(job.language, NULL, DATA "llama3/.", &error),
                 FERRY_ERROR_ARGUMENT, "that the model came from");
    ASSERT_FAILS(ferry_language_save(job.language, executor, copy_model("llama"), &error),
                 FERRY_ERROR_FILE, "holds another model");
    end(&job);
}

/* ---- What is taken, and what is refused ---- */

static void expect_refusal(const char *path, ferry_status status, const char *words) {
    ferry_language *language = NULL;
    ASSERT_FAILS(ferry_language_open(path, NULL, &language, &error), status, words);
    ck_assert_ptr_null(language);
}

static const struct {
    const char *change;
    ferry_status status;
    const char *words;
} refused_settings[] = {
    {"\"model_type\": \"gemma\"", FERRY_ERROR_UNSUPPORTED, "model_type is \"gemma\""},
    {"\"model_type\": null", FERRY_ERROR_FILE, "model_type is missing"},
    {"\"architectures\": [\"LlamaModel\"]", FERRY_ERROR_UNSUPPORTED, "\"LlamaModel\""},
    {"\"hidden_act\": \"gelu\"", FERRY_ERROR_UNSUPPORTED, "hidden_act is \"gelu\""},
    {"\"quantization_config\": {}", FERRY_ERROR_UNSUPPORTED, "quantization_config"},
    {"\"attention_dropout\": 0.1", FERRY_ERROR_UNSUPPORTED, "attention_dropout is 0.1"},
    {"\"partial_rotary_factor\": 0.5", FERRY_ERROR_UNSUPPORTED, "partial_rotary_factor is 0.5"},
    {"\"layer_types\": [\"full_attention\", \"sliding_attention\"]", FERRY_ERROR_UNSUPPORTED,
     "\"sliding_attention\""},
    {"\"model_type\": \"qwen2\", \"architectures\": null, \"use_sliding_window\": true",
     FERRY_ERROR_UNSUPPORTED, "use_sliding_window is true"},
    {"\"rope_scaling\": {\"type\": \"dynamic\", \"factor\": 2}", FERRY_ERROR_UNSUPPORTED,
     "rope_scaling.type is \"dynamic\""},
    {"\"rope_parameters\": {\"rope_type\": \"longrope\"}", FERRY_ERROR_UNSUPPORTED, "\"longrope\""},
    {"\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 2, \"mscale\": 2}",
     FERRY_ERROR_UNSUPPORTED, "rope_scaling.mscale is 2"},
    {"\"rope_scaling\": {\"factor\": 2}", FERRY_ERROR_UNSUPPORTED, "rope_scaling.factor is 2"},
    {"\"rope_scaling\": {\"type\": \"linear\"}", FERRY_ERROR_FILE, "factor is missing"},
    {"\"rope_scaling\": 2", FERRY_ERROR_FILE, "must be an object"},
    {"\"rope_theta\": -1", FERRY_ERROR_FILE, "rope_theta is -1"},
    {"\"rms_norm_eps\": \"small\"", FERRY_ERROR_FILE, "rms_norm_eps is \"small\""},
    {"\"rms_norm_eps\": null", FERRY_ERROR_FILE, "rms_norm_eps is missing"},
    {"\"hidden_size\": 1e18", FERRY_ERROR_FILE, "hidden_size is 1e18"},
    {"\"num_attention_heads\": 0", FERRY_ERROR_FILE, "num_attention_heads is 0"},
    {"\"num_key_value_heads\": 3", FERRY_ERROR_FILE, "must divide"},
    {"\"head_dim\": 7", FERRY_ERROR_FILE, "head_dim is 7"},
    {"\"head_dim\": 1000000000", FERRY_ERROR_FILE, "q_proj.weight' is [32, 32]"},
    {"\"vocab_size\": 49", FERRY_ERROR_FILE, "is [48, 32], but config.json calls for [49, 32]"},
    {"\"num_hidden_layers\": 1000000000", FERRY_ERROR_FILE, "no tensor 'model.layers.2."},
    {"\"attention_bias\": true", FERRY_ERROR_FILE, "q_proj.bias"},
    {"\"tie_word_embeddings\": false", FERRY_ERROR_FILE, "no tensor 'lm_head.weight'"}};

START_TEST(a_setting_is_refused_by_name) {
    const char *path = copy_model("llama");
    change_config(refused_settings[_i].change);
    expect_refusal(path, refused_settings[_i].status, refused_settings[_i].words);
}

/* In a GGUF header, four bytes of type follow a key. After a tensor's name come four of rank, eight
 * for each axis, and then its type. */
static const struct {
    const char *mark;
    size_t distance;
    const char *bytes;
    ferry_status status;
    const char *words;
} refused_headers[] = {
    {"llama", 0, "gemma", FERRY_ERROR_UNSUPPORTED, "general.architecture is \"gemma\""},
    {"llama.vocab_size", 6, "logit_gain", FERRY_ERROR_UNSUPPORTED, "llama.logit_gain is 48"},
    {"rope.dimension_count", 24, "\x08", FERRY_ERROR_UNSUPPORTED, "dimension_count is 8"},
    {"block_count", 18, "\x10", FERRY_ERROR_FILE, "no tensor 'blk.2."},
    {"token_embd.weight", 37, "\x19", FERRY_ERROR_UNSUPPORTED, "has the type I16"},
    {"token_embd.weight", 37, "\x63", FERRY_ERROR_UNSUPPORTED, "has the type 99"},
    {"token_embd.weight", 28, "\x7f", FERRY_ERROR_FILE, "too large"},
    {"GGUF", 4, "\x01", FERRY_ERROR_FILE, "version 1"},
    {"GGUF", 14, "\x01", FERRY_ERROR_FILE, "beyond the limit"},
    {"GGUF", 30, "\x01", FERRY_ERROR_FILE, "truncated or damaged"},
    {"GGUF", 0, "<html", FERRY_ERROR_FILE, "a web page"}};

START_TEST(a_gguf_header_is_refused_by_name) {
    const char *path = copy_model("llama3.gguf");
    patch("model.gguf", refused_headers[_i].mark, refused_headers[_i].distance,
          refused_headers[_i].bytes);
    expect_refusal(path, refused_headers[_i].status, refused_headers[_i].words);
}

START_TEST(missing_and_damaged_files_are_named) {
    const char *path = copy_model("llama3.gguf");
    for (off_t size = 40000; size > 4; size /= 3) {
        ck_assert_int_eq(truncate(path, size), 0);
        expect_refusal(path, FERRY_ERROR_FILE, "model.gguf is truncated");
    }
    expect_refusal(DATA "qwen2-00002-of-00002.gguf", FERRY_ERROR_FILE, "give the first");
    contents first = read_contents(DATA "qwen2-00001-of-00002.gguf");
    expect_refusal(scratch_write("a-00001-of-00002.gguf", first.bytes, first.size),
                   FERRY_ERROR_FILE, "a-00002-of-00002.gguf");
    expect_refusal(DATA "llama/model.safetensors", FERRY_ERROR_FILE, "give the folder");
    expect_refusal(DATA, FERRY_ERROR_FILE, "has no config.json");

    path = copy_model("llama3");
    const char *shard = scratch_path("model/model-00002-of-00002.safetensors");
    ck_assert_int_eq(truncate(shard, 9000), 0);
    expect_refusal(path, FERRY_ERROR_FILE, "00002-of-00002.safetensors is truncated");
    ck_assert_int_eq(unlink(shard), 0);
    expect_refusal(path, FERRY_ERROR_FILE, "00002-of-00002.safetensors");
    scratch_text("model/model.safetensors.index.json", "{\"weight_map\": {\"a\": \"../a\"}}");
    expect_refusal(path, FERRY_ERROR_FILE, "the shard '../a'");
    scratch_text("model/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    expect_refusal(path, FERRY_ERROR_FILE, "git lfs pull");
    scratch_text("model/config.json", "{\n\"a\": 1,\n}");
    expect_refusal(path, FERRY_ERROR_FILE, "in line 3");
    ck_assert_int_eq(truncate(scratch_path("model/config.json"), (off_t)1 << 33), 0);
    expect_refusal(path, FERRY_ERROR_FILE, "beyond the limit");
}

START_TEST(a_type_that_ferry_lacks_matters_only_where_it_is_needed) {
    char shard[] = "?\0\0\0\0\0\0\0"
                   "{\"spare\":{\"dtype\":\"F8_E4M3\",\"shape\":[1],\"data_offsets\":[0,1]}}";
    shard[0] = sizeof shard - 9;
    const char *path = copy_model("llama3");
    scratch_write("model/spare.safetensors", shard, sizeof shard);
    json_t *index = json_load_file(scratch_path("model/model.safetensors.index.json"), 0, NULL);
    json_object_set_new(json_object_get(index, "weight_map"), "spare",
                        json_string("spare.safetensors"));
    json_dump_file(index, scratch_path("model/model.safetensors.index.json"), 0);
    json_decref(index);
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_language *language = NULL;
    ASSERT_OK(ferry_language_open(path, &hooks.hooks, &language, &error));
    ck_assert_ptr_nonnull(strstr(hooks.log, "does not use 1 of its tensors, such as 'spare'"));
    ferry_language_close(language);

    path = copy_model("llama3.gguf");
    patch("model.gguf", "rope_freqs.weight", 29, "\x63");
    patch("model.gguf", "rope_freqs.weight", 0, "spare");
    ASSERT_OK(ferry_language_open(path, NULL, &language, &error));
    ferry_language_close(language);

    path = copy_model("llama");
    patch("model/model.safetensors", "BF16", 0, "F8E5");
    expect_refusal(path, FERRY_ERROR_UNSUPPORTED, "has the type F8E5");
}

START_TEST(either_tensor_serves_tied_layers_and_two_that_differ_are_untied) {
    const char *path = copy_model("qwen2");
    change_config("\"tie_word_embeddings\": true");
    ck_assert_double_eq(first_loss(path), first_loss(DATA "qwen2"));
    patch("model/model.safetensors", "embed_tokens", 0, "spare");
    ferry_language *language = NULL;
    ASSERT_OK(ferry_language_open(path, NULL, &language, &error));
    ck_assert(ferry_language_describe(language)->tied);
    ferry_language_close(language);
}

START_TEST(a_config_is_read_as_an_editor_leaves_it_and_weights_at_any_alignment) {
    const char *path = copy_model("llama");
    contents config = read_contents(scratch_path("model/config.json"));
    scratch_text(
        "model/config.json",
        joined("\xef\xbb\xbf{\"rope_theta\": 7, \"its_own\": [{}],\r\n", config.bytes + 1).text);
    contents file = read_contents(scratch_path("model/model.safetensors"));
    uint64_t header = 0;
    memcpy(&header, file.bytes, sizeof header);
    memmove(file.bytes + 9 + header, file.bytes + 8 + header, file.size - 8 - (size_t)header);
    file.bytes[8 + header++] = ' ';
    memcpy(file.bytes, &header, sizeof header);
    scratch_write("model/model.safetensors", file.bytes, file.size + 1);
    ck_assert_double_eq(first_loss(path), first_loss(DATA "llama"));
}

START_TEST(a_program_keeps_the_tensors_that_it_was_given) {
    ferry_tensors *tensors = NULL;
    ASSERT_OK(ferry_tensors_open(DATA "llama3.gguf", NULL, &tensors, &error));
    const ferry_stored_info *info = ferry_tensors_find(tensors, "rope_freqs.weight");
    ck_assert(info && info == ferry_tensors_at(tensors, 35) && !ferry_tensors_at(tensors, 36));
    ck_assert_str_eq(info->encoding, "F32");
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "most");
    ferry_output(ferry_max(ferry_stored_state(entry, tensors, info->name), FERRY_ALL_AXES, false),
                 "y");
    ferry_tensors_close(tensors);
    ferry_executor *executor = NULL;
    ASSERT_OK(
        ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu", .threads = 1), &executor, &error));
    float factor = 0;
    ASSERT_OK(ferry_run(executor, "most", NULL, 0, &(ferry_fetch){"y", &factor, sizeof factor}, 1,
                        &error));
    ck_assert_float_eq_tol(factor, 8, 1e-5F);
    (void)ferry_stored_parameter(entry, NULL, "absent");
    ASSERT_FAILS(ferry_program_status(program, &error), FERRY_ERROR_PROGRAM, "no tensor 'absent'");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

START_TEST(null_is_refused) {
    ferry_language *language = NULL;
    ferry_tensors *tensors = NULL;
    ASSERT_FAILS(ferry_language_open(NULL, NULL, &language, &error), FERRY_ERROR_ARGUMENT, "NULL");
    ASSERT_FAILS(ferry_language_open(DATA, NULL, NULL, &error), FERRY_ERROR_ARGUMENT, "NULL");
    ASSERT_FAILS(ferry_language_save(NULL, NULL, DATA, &error), FERRY_ERROR_ARGUMENT, "NULL");
    ASSERT_FAILS(ferry_tensors_open(NULL, NULL, &tensors, &error), FERRY_ERROR_ARGUMENT, "NULL");
    ck_assert(!ferry_language_model(NULL) && !ferry_language_describe(NULL) &&
              !ferry_language_file(NULL, 0));
    ck_assert(!ferry_tensors_at(NULL, 0) && !ferry_tensors_find(NULL, "a"));
    ck_assert_int_eq(ferry_stored_state(NULL, NULL, NULL).id, 0);
}

START_TEST(each_allocation_may_fail) {
    for (long failing = 1;; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_language *language = NULL;
        ferry_status status = ferry_language_open(
            _i ? DATA "qwen2-00001-of-00002.gguf" : DATA "llama3", &hooks.hooks, &language, NULL);
        ck_assert_int_eq(status, hooks.allocations < failing ? FERRY_OK : FERRY_ERROR_MEMORY);
        ferry_language_close(language);
        ck_assert_int_eq(hooks.live, 0);
        if (status == FERRY_OK) {
            break;
        }
    }
}

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, losses_are_those_of_transformers, 0, CASE_COUNT);
    tcase_add_loop_test(tests, an_adapter_trains_alike_on_either_file_and_on_any_device, 0, 2);
    tcase_add_loop_test(tests, frozen_matrices_keep_their_types_and_stay_out_of_checkpoints, 0, 2);
    tcase_add_test(tests, a_checkpoint_is_refused_for_other_settings);
    tcase_add_test(tests, a_saved_folder_goes_on_where_training_stopped);
    tcase_add_loop_test(tests, a_setting_is_refused_by_name, 0, COUNT_OF(refused_settings));
    tcase_add_loop_test(tests, a_gguf_header_is_refused_by_name, 0, COUNT_OF(refused_headers));
    tcase_add_test(tests, missing_and_damaged_files_are_named);
    tcase_add_test(tests, a_type_that_ferry_lacks_matters_only_where_it_is_needed);
    tcase_add_test(tests, either_tensor_serves_tied_layers_and_two_that_differ_are_untied);
    tcase_add_test(tests, a_config_is_read_as_an_editor_leaves_it_and_weights_at_any_alignment);
    tcase_add_test(tests, a_program_keeps_the_tensors_that_it_was_given);
    tcase_add_test(tests, null_is_refused);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, 2);
}
