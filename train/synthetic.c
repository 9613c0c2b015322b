/* Each row is of one kind, which is its label. Half of its elements, picked at random, are those of
 * its kind's prototype, so the label can be learned while every element stays uniform. Where a
 * model has a label for each of its tokens, the label is the token's successor. */
#include "train/synthetic.h"

#include "base/element.h"
#include "base/random.h"

#include <math.h>

enum {
    KINDS_OF_TARGET = 16 /* where the labels are not classes */
};

/* What a row of one field is drawn from. */
typedef struct recipe {
    const field *field;
    uint64_t kind, prototype, own;
} recipe;

static recipe recipe_for(const dataset *data, const field *field, int64_t row) {
    uint64_t kinds = data->classes ? (uint64_t)data->classes : KINDS_OF_TARGET;
    uint64_t kind = random_bits(random_key(data->seed, "kind"), (uint64_t)row) % kinds;
    uint64_t key = random_bits(random_key(data->seed, field->name), 0);
    return (recipe){field, kind, random_bits(key, 2 * kind),
                    random_bits(key, 2 * (uint64_t)row + 1)};
}

static double input_element(const recipe *recipe, size_t index) {
    const field *field = recipe->field;
    uint64_t bits = random_bits(recipe->own, index);
    uint64_t chosen = bits & 1 ? random_bits(recipe->prototype, index) : bits;
    /* Few enough bits that rounding to a float never reaches the upper bound. */
    double unit = (double)(chosen >> 44) * 0x1p-20;
    return field->low == field->high ? unit : field->low + unit * (field->high - field->low);
}

static double label_element(const dataset *data, const recipe *label, const recipe *first_input,
                            size_t index) {
    if (!data->classes) {
        return (double)(random_bits(label->prototype, index) & 1);
    }
    const field *input = first_input->field;
    if (type_is(input->type, TYPES_INTEGER) && input->length == label->field->length) {
        return fmod(fabs(floor(input_element(first_input, index))) + 1, (double)data->classes);
    }
    return (double)label->kind;
}

void synthesise(const dataset *data, const field *field, const int64_t *rows, size_t count,
                void *buffer) {
    bool is_labels = field == dataset_labels(data);
    for (size_t row = 0; row < count; row++) {
        recipe own = recipe_for(data, field, rows[row]);
        recipe first_input = recipe_for(data, &data->fields[0], rows[row]);
        for (size_t index = 0; index < field->length; index++) {
            double number = is_labels ? label_element(data, &own, &first_input, index)
                                      : input_element(&own, index);
            element_set_real(field->type, buffer, (int64_t)(row * field->length + index), number);
        }
    }
}
