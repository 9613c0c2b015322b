/* Trains the built-in llama on the bytes of any text file, and prints a sample in its manner.
 *
 *   text FILE [STEPS [DEVICES]]
 *
 * One program holds two entries over the same weights: one learns, and one predicts. */
#include "models/models.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BATCH = 8,
    LENGTH = 64,
    BYTES = 256,
    SAMPLE_SIZE = 400
};

#define TEMPERATURE 0.7F

typedef struct text {
    FILE *file;
    long size;
} text;

static ferry_program *build_program(void) {
    const model_sizes *sizes = &llama_model.sizes;
    ferry_program *program = ferry_program_create(0, NULL);

    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_value passages =
        ferry_input(train, "passages", FERRY_I64, FERRY_SHAPE(BATCH, LENGTH + 1));
    ferry_value seen = ferry_slice(passages, 1, 0, LENGTH, 1);
    ferry_value next = ferry_slice(passages, 1, 1, LENGTH + 1, 1);
    ferry_value loss = ferry_cross_entropy(llama_model.apply(sizes, train, &seen, true), next);
    ferry_output(loss, "loss");
    ferry_optimizer adamw = ferry_optimizer_defaults(FERRY_ADAMW, 0.003);
    adamw.clip_norm = 1;
    ferry_minimize(loss, &adamw);

    ferry_entry *predict = ferry_entry_create(program, "predict");
    ferry_value context = ferry_input(predict, "context", FERRY_I64, FERRY_SHAPE(1, LENGTH));
    ferry_value logits = llama_model.apply(sizes, predict, &context, false);
    ferry_output(ferry_slice(logits, 1, LENGTH - 1, LENGTH, 1), "logits");
    return program;
}

/* From a random place. A text that is too short is repeated. */
static void read_passage(const text *text, int64_t *bytes, int count) {
    long place = (long)((double)rand() / ((double)RAND_MAX + 1) * (double)text->size);
    (void)fseek(text->file, place, SEEK_SET);
    for (int index = 0; index < count; index++) {
        if (place++ == text->size) {
            rewind(text->file);
            place = 1;
        }
        bytes[index] = getc(text->file);
    }
}

static ferry_status learn(ferry_executor *executor, const text *text, long steps,
                          ferry_error *error) {
    ferry_status status = FERRY_OK;
    for (long step = 1; step <= steps && status == FERRY_OK; step++) {
        int64_t passages[BATCH][LENGTH + 1];
        for (int row = 0; row < BATCH; row++) {
            read_passage(text, passages[row], LENGTH + 1);
        }
        float loss = 0;
        ferry_feed feed = {"passages", passages, sizeof passages};
        ferry_fetch fetch = {"loss", &loss, sizeof loss};
        status = ferry_run(executor, "train", &feed, 1, &fetch, 1, error);
        if (status == FERRY_OK && (step == 1 || step == steps || step % 100 == 0)) {
            fprintf(stderr, "step %4ld  loss %.3f\n", step, loss);
        }
    }
    return status;
}

/* The greatest logit after Gumbel noise is a draw from their softmax. */
static int draw(const float *logits) {
    int best = 0;
    double best_score = -INFINITY;
    for (int byte = 0; byte < BYTES; byte++) {
        double uniform = ((double)rand() + 1) / ((double)RAND_MAX + 2);
        double score = logits[byte] / TEMPERATURE - log(-log(uniform));
        if (score > best_score) {
            best = byte;
            best_score = score;
        }
    }
    return best;
}

static ferry_status print_sample(ferry_executor *executor, const text *text, int size,
                                 ferry_error *error) {
    int64_t context[LENGTH];
    float logits[BYTES];
    ferry_feed feed = {"context", context, sizeof context};
    ferry_fetch fetch = {"logits", logits, sizeof logits};
    read_passage(text, context, LENGTH);
    for (int count = 0; count < size; count++) {
        ferry_status status = ferry_run(executor, "predict", &feed, 1, &fetch, 1, error);
        if (status != FERRY_OK) {
            return status;
        }
        int byte = draw(logits);
        memmove(context, context + 1, sizeof context - sizeof *context);
        context[LENGTH - 1] = byte;
        putchar(byte >= ' ' || byte == '\n' || byte == '\t' ? byte : ' ');
    }
    putchar('\n');
    return FERRY_OK;
}

static int run(const text *text, long steps, const char *devices) {
    ferry_program *program = build_program();
    ferry_executor *executor = NULL;
    ferry_error error;
    /* A model that has hardly trained has little to say. */
    int sample_size = steps < SAMPLE_SIZE ? (int)steps : SAMPLE_SIZE;
    bool done =
        ferry_compile(program, &FERRY_OPTIONS(.devices = devices), &executor, &error) == FERRY_OK &&
        learn(executor, text, steps, &error) == FERRY_OK &&
        print_sample(executor, text, sample_size, &error) == FERRY_OK;
    if (!done) {
        fprintf(stderr, "%s\n", error.message);
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    char *end = "";
    long steps = argc > 2 ? strtol(argv[2], &end, 10) : 1000;
    if (argc < 2 || argc > 4 || *end || steps < 1) {
        fprintf(stderr, "usage: %s FILE [STEPS [DEVICES]]\n", argv[0]);
        return 2;
    }
    text text = {.file = fopen(argv[1], "rb")};
    if (!text.file) {
        perror(argv[1]);
        return EXIT_FAILURE;
    }
    if (getc(text.file) != EOF && fseek(text.file, 0, SEEK_END) == 0) {
        text.size = ftell(text.file);
    }
    int status = EXIT_FAILURE;
    if (text.size > 0) {
        status = run(&text, steps, argc > 3 ? argv[3] : NULL);
    } else {
        fprintf(stderr, "%s is empty, or is not a plain file\n", argv[1]);
    }
    (void)fclose(text.file);
    return status;
}
