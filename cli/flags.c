#include "cli/flags.h"

#include "cli/results.h"

#include "models/models.h"

#include <stdio.h>

const command_info command_table[COMMAND_COUNT] = {
    [COMMAND_DEVICES] = {"devices", "list the devices, and why any is absent", "[FLAGS]"},
    [COMMAND_PLAN] = {"plan",
                      "show where each op of a training step runs and why, its copies and memory",
                      "MODEL [FLAGS]"},
    [COMMAND_TRAIN] = {"train", "train a model",
                       "MODEL --data [INPUT=]FILE... [--labels FILE] [FLAGS]"},
    [COMMAND_RUN] = {"run", "run an ONNX model once",
                     "MODEL --input [NAME=]FILE... [--output-dir DIR] [FLAGS]"},
    [COMMAND_BENCH] = {"bench", "time a training step", "MODEL [FLAGS]"},
    [COMMAND_CHECK] = {"check", "name the kernel that makes real steps wrong, or makes a NaN",
                       "MODEL [FLAGS]"},
    [COMMAND_CONFORM] = {"conform", "test a device against the ABI and the reference kernels",
                         "DEVICE [FLAGS]"}};

#define AT(member) offsetof(arguments, member)

/* Stands for the library's optimizers, as a flag's value. */
static const char ALGORITHMS[] = "";

words flag_value(const flag *flag) {
    words value = format_words("%s", flag->value ? flag->value : "");
    for (ferry_algorithm at = 0; flag->value == ALGORITHMS && ferry_algorithm_name(at); at++) {
        value = format_words("%s%s%s", value.text, at ? "|" : "", ferry_algorithm_name(at));
    }
    return value;
}

static const flag data_flags[] = {
    {"--data", "[INPUT=]FILE", FLAG_FILES, AT(data), "images, .npy, .npz, IDX, CSV or JSON Lines"},
    {"--labels", "FILE", FLAG_TEXT, AT(labels), "classes, or the targets of mse and bce"},
    {"--label-column", "COLUMN", FLAG_TEXT, AT(label_column),
     "a heading, an array's name, or a number from 1"},
    {"--classes-from-one", NULL, FLAG_SWITCH, AT(classes_from_one),
     "the label 1 is the first class"},
    {"--test-data", "[INPUT=]FILE", FLAG_FILES, AT(test_data), "evaluated after training"},
    {"--test-labels", "FILE", FLAG_TEXT, AT(test_labels), "its labels"},
    {"--length", "N", FLAG_POSITIVE, AT(length), "the most tokens in a row of text (default 256)"},
    {"--augment", "flip,crop", FLAG_LIST, AT(augment), "change the images that train, at random"},
    {"--standardise", NULL, FLAG_SWITCH, AT(standardise),
     "give each column mean 0 and deviation 1"},
    {"--no-shuffle", NULL, FLAG_SWITCH, AT(no_shuffle), "keep the rows in their order"},
    {"--no-cache", NULL, FLAG_SWITCH, AT(no_cache), "compute the frozen part in every epoch"},
    {"--no-buckets", NULL, FLAG_SWITCH, AT(no_buckets), "run every row with all its padding"},
    {0}};

static const flag preparation_flags[] = {
    {"--header", "yes|no", FLAG_CHOICE, AT(header),
     "whether a table's first row of numbers is a header"},
    {"--columns", "NAME,...", FLAG_LIST, AT(columns),
     "the columns of a table to use, in this order"},
    {"--drop-columns", "NAME,...", FLAG_LIST, AT(drop_columns),
     "those to leave out, such as an id"},
    {"--pad", "[INPUT=]X", FLAG_LIST, AT(pad), "what fills up rows of different lengths"},
    {"--image-size", "N|HxW", FLAG_TEXT, AT(image_size), "of the crop (default: the model's)"},
    {"--resize", "N", FLAG_POSITIVE, AT(resize), "an image's shorter side, before it is cropped"},
    {"--interpolation", "bilinear|bicubic", FLAG_CHOICE, AT(interpolation), "of that resize"},
    {"--validation", "FRACTION", FLAG_REAL, AT(validation),
     "hold out these rows, and evaluate after each epoch"},
    {"--layout", "nchw|nhwc", FLAG_CHOICE, AT(layout),
     "where arrays of images have their channels"},
    {"--pixels", "INPUT,...", FLAG_LIST, AT(pixels), "divide these, or 'labels', by 255"},
    {"--not-pixels", "INPUT,...", FLAG_LIST, AT(not_pixels), "take their bytes as they are"},
    {"--mean", "X,...", FLAG_TEXT, AT(mean), "subtracted by channel, after pixels become 0 to 1"},
    {"--std", "X,...", FLAG_TEXT, AT(deviation), "then divided by, likewise"},
    {"--no-preparation", NULL, FLAG_SWITCH, AT(no_preparation),
     "ignore what the model's file says of all this"},
    {0}};

static const flag loop_flags[] = {
    {"--epochs", "N", FLAG_COUNT, AT(epochs), "from the start of training (default 1)"},
    {"--steps", "N", FLAG_COUNT, AT(steps), "in place of --epochs"},
    {"--checkpoint", "FILE", FLAG_TEXT, AT(checkpoint),
     "saved as it goes, at the end, and on a signal"},
    {"--checkpoint-every", "STEPS", FLAG_POSITIVE, AT(checkpoint_every), "(default: each epoch)"},
    {"--resume", NULL, FLAG_SWITCH, AT(resume), "go on from the checkpoint, if it exists"},
    {"--overwrite", NULL, FLAG_SWITCH, AT(overwrite), "start afresh over an existing checkpoint"},
    {"--output", "FILE|FOLDER", FLAG_TEXT, AT(output),
     ".safetensors, .onnx or a folder; for adapters also .gguf"},
    {"--keep-best", NULL, FLAG_SWITCH, AT(keep_best),
     "end with the weights of the best validation loss"},
    {"--patience", "EPOCHS", FLAG_POSITIVE, AT(patience),
     "stop after so many without a better one"},
    {"--log", "FILE", FLAG_TEXT, AT(log), "a CSV file with a row for each epoch"},
    {"--plot", "FILE", FLAG_TEXT, AT(plot), "the epochs' losses and accuracy, as SVG"},
    {"--distributed", NULL, FLAG_SWITCH, AT(distributed),
     "share each batch among the ranks of mpirun"},
    {"--rank-timeout", "SECONDS", FLAG_REAL, AT(rank_timeout),
     "end the job if a rank stalls (default: 600; 0: never)"},
    {0}};

static const flag model_flags[] = {
    {"--loss", "cross_entropy|mse|bce|model", FLAG_CHOICE, AT(loss),
     "(default cross_entropy); model is its own scalar output"},
    {"--label-smoothing", "X", FLAG_REAL, AT(label_smoothing),
     "the share of each label that all classes get"},
    {"--class-weights", "X,...|balanced", FLAG_TEXT, AT(class_weights),
     "for each class, or inverse to how often it occurs"},
    {"--batch", "N", FLAG_POSITIVE, AT(batch), "(default: the model's, or 32)"},
    {"--seed", "N", FLAG_COUNT, AT(seed), "of weights, shuffling and synthetic data (default 0)"},
    {"--weights", "FILE|FOLDER", FLAG_TEXT, AT(weights),
     "start from a safetensors file, or from PEFT's adapters"},
    {"--partial-weights", NULL, FLAG_SWITCH, AT(partial_weights),
     "even if some of them seem misnamed"},
    {"--train", "GLOB,...", FLAG_LIST, AT(train),
     "train these tensors alone; or with +GLOB, these too"},
    {"--train-from", "TENSOR", FLAG_TEXT, AT(train_from),
     "train only the part of an ONNX model after it"},
    {"--freeze", "GLOB,...", FLAG_LIST, AT(freeze), "do not train these"},
    {"--lora", "RANK", FLAG_POSITIVE, AT(lora),
     "freeze the model, and train adapters of this rank"},
    {"--lora-alpha", "X", FLAG_REAL, AT(lora_alpha),
     "their scale times the rank (default: twice the rank)"},
    {"--lora-on", "GLOB,...", FLAG_LIST, AT(lora_on),
     "their layers (default: all dense ones but the output's)"},
    {"--classes", "N", FLAG_POSITIVE, AT(classes), "a fresh head of N outputs, replaced or added"},
    {"--loss-input", "TENSOR", FLAG_TEXT, AT(loss_input),
     "give the loss this tensor of an ONNX model"},
    {"--class-axis", "N", FLAG_POSITIVE, AT(class_axis),
     "the axis of the logits that holds the classes"},
    {"--fetch", "NAME", FLAG_REPEATED, AT(fetches), "bring a tensor to the host at each step"},
    {0}};

static const flag optimizer_flags[] = {
    {"--optimizer", ALGORITHMS, FLAG_CHOICE, AT(optimizer),
     "(default: the built-in model's, or adam)"},
    {"--lr", "[GLOB,...=]X", FLAG_REPEATED, AT(learning_rates),
     "for all tensors, or some (default: 0.001 for adam)"},
    {"--weight-decay", "[GLOB,...=]X", FLAG_REPEATED, AT(weight_decays), "likewise (default 0)"},
    {"--schedule", "constant|linear|cosine", FLAG_CHOICE, AT(schedule),
     "how the rate falls to 0 by the end of the run"},
    {"--warmup", "STEPS", FLAG_COUNT, AT(warmup), "in which it first rises from 0"},
    {"--clip", "NORM", FLAG_REAL, AT(clip), "the most that the gradients' joint norm may be"},
    {"--momentum", "X", FLAG_REAL, AT(momentum), "(default 0.9)"},
    {"--nesterov", NULL, FLAG_SWITCH, AT(nesterov), "use Nesterov's momentum"},
    {"--beta1", "X", FLAG_REAL, AT(beta1), "(default 0.9)"},
    {"--beta2", "X", FLAG_REAL, AT(beta2), "(default 0.999, or 0.99 for lion and rmsprop)"},
    {"--epsilon", "X", FLAG_REAL, AT(epsilon), "(default 1e-8)"},
    {0}};

static const flag run_flags[] = {
    {"--input", "[NAME=]FILE", FLAG_FILES, AT(inputs),
     "one for each input; or images, or a folder of them"},
    {"--output-dir", "DIR", FLAG_TEXT, AT(output_directory), "gets 0.npy, 1.npy, ..."},
    {0}};

static const flag bench_flags[] = {
    {"--seconds", "S", FLAG_REAL, AT(seconds), "how long to measure (default 2)"},
    {"--trace", "FILE", FLAG_TEXT, AT(trace), "save a timeline of a few steps, for Perfetto"},
    {0}};

static const flag check_flags[] = {{"--steps", "N", FLAG_POSITIVE, AT(steps), "(default 3)"},
                                   {"--tolerance", "X", FLAG_REAL, AT(tolerance),
                                    "of a result's largest magnitude (default: each op's)"},
                                   {0}};

static const flag conform_flags[] = {
    {"--case", "GLOB", FLAG_REPEATED, AT(cases), "run only these cases, or those of these ops"},
    {"--timeout", "S", FLAG_REAL, AT(timeout), "after which a case has hung (default 60)"},
    {"--no-isolation", NULL, FLAG_SWITCH, AT(no_isolation), "stay in one process, for a debugger"},
    {0}};

static const flag device_flags[] = {
    {"--device-option", "DEVICE.KEY=VALUE", FLAG_REPEATED, AT(device_options),
     "such as simnpu.schedule=lazy"},
    {"--plugin", "FILE", FLAG_REPEATED, AT(plugins), "devices and ops; joins FERRY_PLUGIN_PATH"},
    {"--threads", "N", FLAG_POSITIVE, AT(threads), "for CPU kernels (default: the usable cores)"},
    {0}};

static const flag placement_flags[] = {
    {"--devices", "NAME,...", FLAG_TEXT, AT(devices), "in order of priority (default npu,gpu,cpu)"},
    {"--black-list", "OP,...", FLAG_LIST, AT(black_list),
     "keep off accelerators; joins CUSTOM_DEVICE_BLACK_LIST"},
    {"--assign", "FILE", FLAG_TEXT, AT(assign), "a table that puts nodes on devices"},
    {"--placement", "priority|cost", FLAG_CHOICE, AT(placement),
     "cost: the least estimated step time (default priority)"},
    {"--precision", "f32|f16|bf16", FLAG_CHOICE, AT(precision),
     "the type that accelerators compute in; f16 adds loss scaling"},
    {"--strict", NULL, FLAG_SWITCH, AT(strict), "fail on a fallback that was not asked for"},
    {"--memory", "DEVICE=SIZE", FLAG_LIMIT, AT(memory),
     "the most that a device may take, or the whole process: process=128M"},
    {"--no-fusion", NULL, FLAG_SWITCH, AT(no_fusion), "launch each op alone"},
    {0}};

static const flag plan_flags[] = {
    {"--write-assignment", "FILE", FLAG_TEXT, AT(write_assignment),
     "save the placement, to edit and give to --assign"},
    {"--dot", "FILE", FLAG_TEXT, AT(dot), "draw the step, for Graphviz"},
    {0}};

static const flag output_flags[] = {
    {"--json", NULL, FLAG_SWITCH, AT(json), "print the result as one JSON object"}, {0}};

enum {
    /* `plan` takes all that `train` does, so that one word turns a run into its plan. */
    TRAINING = 1U << COMMAND_PLAN | 1U << COMMAND_TRAIN,
    STEPPING = TRAINING | 1U << COMMAND_BENCH | 1U << COMMAND_CHECK,
    EVERY = (1U << COMMAND_COUNT) - 1
};

const flag_group flag_groups[] = {{"data", STEPPING, data_flags},
                                  {"the run", TRAINING, loop_flags},
                                  {"files", 1U << COMMAND_RUN, run_flags},
                                  {"preparation", STEPPING | 1U << COMMAND_RUN, preparation_flags},
                                  {"timing", 1U << COMMAND_BENCH, bench_flags},
                                  {"model", STEPPING, model_flags},
                                  {"the optimizer", STEPPING, optimizer_flags},
                                  {"the plan", 1U << COMMAND_PLAN, plan_flags},
                                  {"checking", 1U << COMMAND_CHECK, check_flags},
                                  {"testing", 1U << COMMAND_CONFORM, conform_flags},
                                  {"placement", STEPPING | 1U << COMMAND_RUN, placement_flags},
                                  {"devices", EVERY, device_flags},
                                  {"output", EVERY, output_flags},
                                  {0}};

static void print_models(void) {
    print("\nMODEL is an .onnx file, a language model's folder or .gguf file, or one of:\n");
    for (const builtin *const *model = builtin_models; *model; model++) {
        print("  %-9s%s\n", (*model)->name, (*model)->summary);
    }
}

void print_help(void) {
    print("Ferry trains a static graph across an NPU, a GPU and the CPU.\n\n"
          "usage: ferry COMMAND [MODEL] [FLAGS]\n"
          "       ferry COMMAND --help\n"
          "       ferry --version\n\n"
          "commands:\n");
    for (int command = 0; command < COMMAND_COUNT; command++) {
        print("  %-9s%s\n", command_table[command].name, command_table[command].summary);
    }
    print_models();
    print("\nFor example, with the optimizer barred from the simulated NPU:\n"
          "  ferry plan  mlp --devices simnpu,cpu --black-list adam\n"
          "  ferry train mlp --devices simnpu,cpu --black-list adam --steps 100\n");
}

static void print_flag(const flag *flag) {
    enum {
        COLUMN = 30
    };
    int length = print("  %s %s", flag->name, flag_value(flag).text);
    if (length >= COLUMN) {
        length = print("\n") - 1;
    }
    print("%*s%s\n", COLUMN - length, "", flag->help);
}

void print_command_help(command command) {
    const command_info *info = &command_table[command];
    print("ferry %s: %s\n\nusage: ferry %s %s\n", info->name, info->summary, info->name,
          info->usage);
    if (STEPPING & 1U << command) {
        print_models();
    }
    for (const flag_group *group = flag_groups; group->title; group++) {
        if (group->commands & 1U << command) {
            print("\n%s:\n", group->title);
            for (const flag *flag = group->flags; flag->name; flag++) {
                print_flag(flag);
            }
        }
    }
}
