/* What a tensor's name shows it to be. Each list holds lower-case globs, in which a `#` stands for
 * a run of digits. */
#include "formats/onnx/roles.h"

#include <string.h>

/* The name in lower case, with a `#` for each run of digits. Of a long one it keeps the end. */
static phrase normalised(const char *name) {
    phrase plain = {""};
    size_t length = strlen(name);
    name += length < sizeof plain.text ? 0 : length - sizeof plain.text + 1;
    for (length = 0; *name; name++) {
        bool digit = *name >= '0' && *name <= '9';
        if (!digit || length == 0 || plain.text[length - 1] != '#') {
            plain.text[length++] = (char)(digit ? '#' : *name);
        }
    }
    text_lower(plain.text);
    return plain;
}

static bool matches_any(const char *const *globs, const char *text) {
    while (*globs && !glob_matches(*globs, text)) {
        globs++;
    }
    return *globs;
}

#define MATCHES(text, ...) matches_any((const char *const[]){__VA_ARGS__, NULL}, (text))

/* Without the path of the module that holds the tensor. */
static const char *last_part(const phrase *name) {
    const char *dot = strrchr(name->text, '.');
    return dot ? dot + 1 : name->text;
}

bool tensor_is_vector(const Onnx__Tensor *tensor) {
    size_t long_axes = 0;
    for (size_t axis = 0; axis < tensor->n_dims; axis++) {
        long_axes += tensor->dims[axis] > 1;
    }
    return tensor->n_dims > 0 && long_axes <= 1;
}

typedef struct comparison {
    size_t step;
    uint64_t first;
    bool equal;
} comparison;

static bool equals_first(void *context, const void *piece, size_t offset, size_t size) {
    comparison *work = context;
    if (offset == 0) {
        memcpy(&work->first, piece, work->step);
    }
    return work->equal = memcmp(piece, &work->first, work->step) == 0 &&
                         memcmp(piece, (const char *)piece + work->step, size - work->step) == 0;
}

bool tensor_is_uniform(const Onnx__Tensor *tensor) {
    comparison work = {ferry_type_size(onnx_array_of(tensor).type), .equal = true};
    size_t size = tensor->raw.len > work.step ? tensor->raw.len : 0;
    (void)mapped_file_scan(onnx_file_of(tensor), tensor->raw.data, size, equals_first, &work, NULL);
    return work.equal;
}

bool name_is_of_weight(const char *name, const Onnx__Tensor *tensor) {
    phrase whole = normalised(name);
    const char *last = last_part(&whole);
    bool of_paddle = MATCHES(whole.text, "*_#.w_#*", "*_#.b_#*");
    /* Keras reads each variable by such an op, and tf2onnx folds its batch norm into two vectors.
     */
    bool of_keras = tensor->n_dims > 0 &&
                    MATCHES(whole.text, "*/readvariableop*", "*/batchnorm/mul*", "*/batchnorm/sub*",
                            "*/gamma:#", "*/beta:#", "*/bias:#", "*p_re_lu*/neg:#");
    bool of_matrix = tensor->n_dims > 0 &&
                     MATCHES(last, "weight", "weight_ih*", "weight_hh*", "weight_hr*", "weight_g",
                             "weight_orig", "original#", "*_proj_weight", "*_bias_table",
                             "cls_token*", "dist_token", "distillation_token", "mask_token",
                             "reg_token", "register_tokens", "class_token", "class_embedding");
    /* A `bias` of higher rank is often an attention mask. */
    bool of_vector =
        tensor_is_vector(tensor) &&
        MATCHES(last, "bias", "bias_ih*", "bias_hh*", "bias_k", "bias_v", "*_proj_bias", "q_bias",
                "v_bias", "gamma", "gamma#", "gamma_#", "beta", "lambda#", "layer_scale*");
    return of_paddle || of_keras || of_matrix || of_vector ||
           (tensor->n_dims > 1 && MATCHES(last, "weight_v", "pos_embed", "pos_embedding",
                                          "position_embeddings", "positional_embedding"));
}

bool name_casts_doubt(const char *name, bool from_pytorch) {
    phrase whole = normalised(name);
    const char *last = last_part(&whole);
    /* PyTorch's layers have few names for their tensors, so any other is the model's own choice:
     * a projection, a filter or an adjacency matrix is as often a buffer as a parameter. */
    bool own =
        from_pytorch && !name_is_made_up(name) &&
        !MATCHES(last, "*weight*", "*bias*", "w", "w#*", "w_*", "*_w", "wq", "wk", "wv", "wo", "b",
                 "b#*", "b_*", "*_b", "*proj", "transposed", "reshaped", "*onnx::*");
    return own || (from_pytorch && MATCHES(last, "weight_u", "weight_v")) ||
           (!strchr(last, '/') &&
            MATCHES(last, "*mean", "*std", "*freq*", "*mask", "*cached", "*basis*", "*window",
                    "*sobel*", "*blur*", "*fourier*", "*laplac*", "cos*", "sin*", "mel*", "dct*",
                    "dft*", "adj*", "fb", "pe", "*fixed*", "*frozen*", "*buffer*", "*rand*"));
}

bool names_are_alike(const char *first, const char *second) {
    return strcmp(normalised(first).text, normalised(second).text) == 0;
}

bool name_is_of_formula(const char *name, bool single) {
    phrase whole = normalised(name);
    const char *slash = strrchr(whole.text, '/');
    const char *op = slash && glob_matches("*_output_#", slash) ? slash + 1 : "";
    /* Arithmetic on single numbers is mostly on literals and lengths. */
    return MATCHES(op, "exp_*", "sigmoid_*", "softplus_*", "tanh_*", "softmax_*") ||
           (!single && MATCHES(op, "add_*", "sub_*", "mul_*", "div_*", "matmul_*", "where_*"));
}

bool name_is_of_positions(const char *name) {
    phrase whole = normalised(name);
    return MATCHES(whole.text, "pos*", "*.pos*", "*_pos*");
}

bool name_is_of_literal(const char *name) {
    phrase whole = normalised(name);
    return MATCHES(whole.text, "*/constant*_output_#", "constant_#", "scalar_tensor*",
                   "ortshared_*", "*helper.constant.#", "p#o.*", "const.#", "eager_tmp_#*",
                   "generated_tensor_#*", "zeros", "zeros_#", "m*_val_cast*") ||
           /* Keras's layers that prepare the input. */
           MATCHES(whole.text, "*rescaling/*", "*rescaling_#/*", "normalization/*",
                   "*/normalization/*", "*/normalization_#/*");
}

bool name_is_made_up(const char *name) {
    phrase whole = normalised(name);
    return MATCHES(whole.text, "#", "val_#", "tmp_#", "_v_#", "onnx::*", "*_output_#",
                   "const_fold_opt*");
}
