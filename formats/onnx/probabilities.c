#include "formats/onnx/probabilities.h"

#include "formats/onnx/model.h"

#include <string.h>

/* Every framework's binary cross-entropy takes a sigmoid's result. The cross-entropy of Keras takes
 * a softmax's, but those of PyTorch and Paddle apply a softmax to whatever they are given. */
const char *onnx_implied_logits(const ferry_onnx *model, bool binary) {
    const char *logits = ferry_onnx_logits(model, NULL);
    if (!logits) {
        return NULL;
    }
    const onnx_node *node = model_producer(model, model->outputs.items[0].tensor);
    bool rearranged = false;
    while (!node_is_among(node, "Sigmoid Softmax QLinearSigmoid QLinearSoftmax")) {
        rearranged |= !node_is(node, "Identity");
        node = model_producer(model, node->inputs[0]);
    }
    const char *producer = or_empty(model->file->producer);
    bool from_keras = strcmp(producer, "tf2onnx") == 0 || strcmp(producer, "keras2onnx") == 0;
    bool sigmoid = node_is_among(node, "Sigmoid QLinearSigmoid");
    bool implied = binary ? sigmoid : !sigmoid && from_keras && !rearranged;
    return implied ? logits : NULL;
}
