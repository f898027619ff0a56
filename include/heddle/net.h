// Writing a model as a .net file and its weights. docs/net.md describes the format.
#ifndef HEDDLE_NET_H
#define HEDDLE_NET_H

#include "heddle/heddle.h"

#ifdef __cplusplus
extern "C" {
#endif

// Gives the graph for `inputs`, which are as for hd_model_compile, and its weights in safetensors format. The
// text looks for them in the file `weights_name` beside itself. The caller frees both with free().
hd_status hd_model_to_net(hd_model *model, const hd_tensor *inputs, int input_count, const char *weights_name,
                          char **out_text, uint8_t **out_weights, size_t *out_weights_size);

#ifdef __cplusplus
}
#endif

#endif
