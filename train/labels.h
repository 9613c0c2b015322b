/* What a data set's labels mean: classes or probabilities, along which axis of the logits, counted
 * from where, and which of them count. */
#ifndef FERRY_TRAIN_LABELS_H
#define FERRY_TRAIN_LABELS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    IGNORED_LABEL = -100 /* as in PyTorch */
};

/* The input that gives each label's weight in the loss, where some labels are ignored. */
#define LABEL_WEIGHTS "weights of the labels"

typedef struct label_reading {
    int later_axes;     /* of the logits, after that of the classes */
    int64_t stride;     /* the elements in those axes */
    bool probabilities; /* there is a label for each logit */
    bool from_one;
    bool binary;  /* they are the targets of bce */
    bool ignores; /* some label may be IGNORED_LABEL, or classes have weights */
    double smoothing;
    const double *class_weights; /* or NULL */
    int64_t terms;               /* of the loss, in each row */
} label_reading;

#endif
