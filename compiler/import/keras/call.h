// One call of a Keras layer, and the tables of the layers.
#ifndef HEDDLE_IMPORT_KERAS_CALL_H
#define HEDDLE_IMPORT_KERAS_CALL_H

#include "compiler/import/images.h"
#include "compiler/import/keras/network.h"
#include "compiler/import/random_weights.h"
#include "compiler/import/size_arithmetic.h"

// Ops take their channels first, and Keras mostly has them last. A tensor stays turned until a layer needs
// Keras's order, so that no transposes come between the layers of a convolutional network.
typedef struct {
  hd_value *value;
  bool is_turned; // Keras's last axis is the value's axis 1
} hd_keras_tensor;

typedef HD_VECTOR(hd_keras_tensor) hd_keras_tensors;

typedef struct {
  hd_context *cx;
  hd_layer *layer;
  const hd_keras_model *model;
  const struct hd_keras_row *row;
  int spatial_rank; // what the # in its name is, or 0
  const json_t *config;
  const hd_keras_node *node;
  hd_keras_tensors inputs;    // those of the first argument; at least one, unless the layer is a function
  hd_keras_tensors operands;  // one for each of the node's references
  hd_stored_tensors *weights; // those that are not taken yet
  uint64_t *seed;             // of random weights
  hd_map *asked;              // the settings that have been read, by name
  bool is_training;
} hd_keras_call;

// What a layer keeps.
typedef enum {
  HD_KERAS_NO_WEIGHTS,
  HD_KERAS_IDLE_WEIGHTS, // perhaps the state of a random generator
  HD_KERAS_ONE_WEIGHT,
  HD_KERAS_KERNEL,      // and a bias, by `use_bias`
  HD_KERAS_TWO_KERNELS, // likewise
  HD_KERAS_AFFINE,      // gamma by `scale`, and beta by `center`
  HD_KERAS_AFFINE_AND_MOMENTS,
  HD_KERAS_MOMENTS, // a mean, a variance and a count, unless the first two are settings
} hd_keras_weights_kind;

typedef struct hd_keras_row {
  const char *names; // with spaces between. A # stands for 1, 2 or 3, the number of spatial axes.
  hd_keras_tensor (*build)(hd_keras_call *call);
  const char *op; // for a function that serves several layers
  hd_keras_weights_kind weights;
} hd_keras_row;

// Each ends with a row of zeros.
extern const hd_keras_row hd_keras_window_layers[], hd_keras_shape_layers[], hd_keras_normalising_layers[],
    hd_keras_activation_layers[], hd_keras_arithmetic_layers[];

// NULL when absent.
const hd_keras_row *hd_keras_find_row(const char *kind);
bool hd_keras_row_is_in(const hd_keras_row *row, const hd_keras_row *table);

// ---- Settings. A function may have them as keywords of its call. ----

// NULL if it is absent or null.
const json_t *hd_keras_setting(const hd_keras_call *call, const char *key);
double hd_keras_real(const hd_keras_call *call, const char *key, double otherwise);
// Refuses what is beyond 32 bits.
int64_t hd_keras_integer(const hd_keras_call *call, const char *key, int64_t otherwise);
bool hd_keras_flag(const hd_keras_call *call, const char *key, bool otherwise);
const char *hd_keras_word(const hd_keras_call *call, const char *key, const char *otherwise);
// A list of such integers; a single one gives a list of one.
hd_shape hd_keras_integers(const hd_keras_call *call, const json_t *value, const char *key);
// `count` integers, for which one may stand.
hd_shape hd_keras_list(const hd_keras_call *call, const char *key, int count, int64_t otherwise);
// The axes that a setting lists, as bits. The last, if it is absent.
unsigned hd_keras_axes(const hd_keras_call *call, const char *key, int rank);
int hd_keras_axis(const hd_keras_call *call, const char *key, int rank);
bool hd_keras_has_channels_first(const hd_keras_call *call);
// Refuses the layer if the flag is set.
void hd_keras_refuse_flag(const hd_keras_call *call, const char *key);
// Once the layer is built: refuses any setting that was not read, unless it is known to change nothing.
void hd_keras_refuse_unread(const hd_keras_call *call);

// ---- Tensors ----

// The layer's one input, which has at least `least_rank` axes.
hd_keras_tensor hd_keras_input(const hd_keras_call *call, int least_rank);
// The same, for a layer that slides over the axes between the batch and the channels. Its channels come
// first.
hd_value *hd_keras_image(const hd_keras_call *call);
// The result of such a layer.
hd_keras_tensor hd_keras_image_result(const hd_keras_call *call, hd_value *value);

hd_keras_tensor hd_keras_plain(hd_value *value);
hd_value *hd_keras_in_order(const hd_keras_call *call, hd_keras_tensor x);
hd_value *hd_keras_turned(const hd_keras_call *call, hd_keras_tensor x);
// Where one of Keras's axes is in the value.
int hd_keras_place(hd_keras_tensor x, int axis);
// In Keras's order.
hd_shape hd_keras_shape(hd_keras_tensor x);

// A tensor is float32 or of integers, which wrap round as they do in Keras. A cast to a shorter float rounds.
hd_keras_tensor hd_keras_cast(const hd_keras_call *call, hd_keras_tensor x, hd_dtype type);
// As float32, for a layer that computes in its dtype policy. One that is not of floats is refused.
hd_keras_tensor hd_keras_floats(const hd_keras_call *call, hd_keras_tensor x);
// A type that holds the values of both.
hd_dtype hd_keras_common_type(hd_dtype a, hd_dtype b);

// A number, or nested lists of them.
hd_keras_tensor hd_keras_constant(const hd_keras_call *call, const json_t *value);
hd_keras_tensor hd_keras_number(const hd_keras_call *call, double value);
// The next of the layer's weights, as float32, which must have this shape.
hd_value *hd_keras_weights(const hd_keras_call *call, const char *role, const hd_shape *shape,
                           hd_spread spread);

// An elementwise op of one tensor. `attributes` may be NULL.
hd_keras_tensor hd_keras_map(const hd_keras_call *call, const char *op, hd_keras_tensor x,
                             const hd_binding *attributes);
// One of two, which broadcast as in NumPy.
hd_keras_tensor hd_keras_combine(const hd_keras_call *call, const char *op, hd_keras_tensor a,
                                 hd_keras_tensor b);
// A reduction over some of its axes, which stay with extent 1.
hd_keras_tensor hd_keras_reduce(const hd_keras_call *call, const char *op, hd_keras_tensor x, unsigned axes);
// Applies the layer's `activation`.
hd_keras_tensor hd_keras_activate(hd_keras_call *call, hd_keras_tensor x);

#endif
