// What formats that follow TensorFlow's conventions need of ops that take their channels first.
#ifndef HEDDLE_IMPORT_IMAGES_H
#define HEDDLE_IMPORT_IMAGES_H

#include "compiler/import/layer.h"

// These move the last axis to place 1, and back. With fewer than three axes there is nothing to move.
hd_value *hd_layer_channels_first(hd_layer *layer, hd_value *x);
hd_value *hd_layer_channels_last(hd_layer *layer, hd_value *x);
// Keeps the first axis, and joins the others.
hd_value *hd_layer_flatten(hd_layer *layer, hd_value *x);

// Whether it lists each axis once, as a transpose needs.
bool hd_is_order(const hd_shape *order);

// Each list has an entry for each spatial axis.
typedef struct {
  hd_shape size, stride, dilation, before, after;
} hd_window;

// Refuses sizes, strides and dilations that are not positive, or are absurdly large.
void hd_window_check(hd_context *cx, const hd_window *window);
// Pads so that an axis of I becomes ceil(I / stride). The odd element goes at the far end.
void hd_window_pad_same(hd_context *cx, hd_window *window, const hd_value *x);
// For a transposed convolution: cuts the result to (I - 1) * stride + `tails`, the odd element from the far
// end.
void hd_window_cut_to(hd_window *window, const hd_shape *tails, bool is_centred);
// From the first tap to the last.
int64_t hd_window_span(const hd_window *window, int axis);

#endif
