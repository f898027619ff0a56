// A setting that a layer's builder never asked for may change the result, so it is refused.
#include "compiler/import/keras/call.h"

#include <fnmatch.h>

// These cannot change what a layer computes from its weights, or are read before it is built.
static const char *const harmless[] = {
    // Of any layer
    "name", "trainable", "training", "dtype", "autocast", "dynamic", "function", "node_def", "inputs",
    // How weights start and learn
    "*_initializer", "*_regularizer", "*_constraint", "l1", "l2", "init_values", "momentum", "renorm_*",
    "seed",
    // What an input is declared to be
    "batch_shape", "batch_input_shape", "input_dtype", "input_length", "input_shape", "input_dim", "optional",
    "ragged", "sparse", "projection_dim",
    // Other ways to the same values. Keras saves low-rank updates merged into the kernel.
    "fused", "synchronized", "use_one_hot_matmul", "lora_*",
    // For modes that are refused
    "fill_mode", "fill_value", "bounding_box_format", "robust_masking", "virtual_batch_size"};

static bool is_harmless(const char *key) {
  for (int at = 0; at < HD_COUNT(harmless); at++)
    if (fnmatch(harmless[at], key, 0) == 0) return true;
  return false;
}

// None and False are how Keras writes an option that is not in use.
static void refuse_among(const hd_keras_call *call, const json_t *settings, const char *what) {
  const char *key;
  json_t *value;
  json_object_foreach((json_t *)settings, key, value) {
    if (json_is_null(value) || json_is_false(value) || hd_map_get(call->asked, key) || is_harmless(key))
      continue;
    hd_raise(call->cx, HD_UNSUPPORTED, "its %s '%s' is not supported", what, key);
  }
}

void hd_keras_refuse_unread(const hd_keras_call *call) {
  if (call->row->weights != HD_KERAS_IDLE_WEIGHTS) refuse_among(call, call->config, "setting");
  refuse_among(call, call->node->keywords, "argument");
}
