// What a Caffe layer's importer sees of its layer, and the tables that list the importers.
#ifndef HEDDLE_IMPORT_CAFFE_NODE_H
#define HEDDLE_IMPORT_CAFFE_NODE_H

#include "compiler/import/caffe/message.h"
#include "compiler/import/random_weights.h"
#include "compiler/import/size_arithmetic.h"

#include <limits.h>

typedef struct hd_caffe_layer_type hd_caffe_layer_type;

typedef struct {
  hd_context *cx;
  hd_layer *layer;
  const hd_caffe_layer_type *row;
  hd_caffe_message param; // the block that the row names, checked against the schema
  bool is_training;       // the layer has `phase: TRAIN`
  int bottom_count, top_count;
  hd_value **bottoms; // NULL follows the last
  hd_value **tops;    // for importers with several; one left NULL is refused

  const struct hd_caffe_step *step;
  const char *weights_path; // or NULL
  bool invents_weights;
  uint64_t seed;
  int weights_taken;
} hd_caffe_node;

// A row in one of the tables that layers.c lists.
struct hd_caffe_layer_type {
  const char *name;
  hd_value *(*import)(hd_caffe_node *node); // gives the first top
  int least_bottoms, most_bottoms;
  const char *param; // the field that holds its settings, or NULL
  const char *op;    // for an importer that serves several types
  bool learns;       // it has weights, unless further bottoms stand for them
};

#define HD_CAFFE_ANY_COUNT INT_MAX

// The shape of a bottom that must have `least_rank` axes or more.
const hd_shape *hd_caffe_shape(hd_caffe_node *node, int at, int least_rank);
// The field `name` as an axis of the first bottom, counted from the front.
int hd_caffe_axis(hd_caffe_node *node, const char *name, int fallback);
// The setting `name` as the op's attribute `attribute`.
hd_binding hd_caffe_pass_real(hd_caffe_node *node, const char *attribute, const char *name, double fallback);
// For a layer that draws random numbers in training.
void hd_caffe_refuse_training(hd_caffe_node *node);
// x with the axes from `first` up to `end` as one.
hd_value *hd_caffe_flatten(hd_caffe_node *node, hd_value *x, int first, int end);
hd_value *hd_caffe_times(hd_caffe_node *node, hd_value *x, double factor);

// The layer's next weights, which must have this shape. `filler` names the field that says how Caffe starts
// them, or is NULL. `spread` is for a model with no weights.
hd_value *hd_caffe_weights(hd_caffe_node *node, const hd_shape *shape, const char *filler, hd_spread spread);
// Likewise, for one value for each of `count` outputs.
hd_value *hd_caffe_bias(hd_caffe_node *node, int64_t count);

#endif
