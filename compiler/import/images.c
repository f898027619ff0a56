#include "compiler/import/images.h"

#include "compiler/import/size_arithmetic.h"

enum { LARGEST_WINDOW = 1 << 20 };

hd_value *hd_layer_channels_first(hd_layer *layer, hd_value *x) {
  return x->shape.rank < 3 ? x : hd_layer_move_axis(layer, x, x->shape.rank - 1, 1);
}

hd_value *hd_layer_channels_last(hd_layer *layer, hd_value *x) {
  return x->shape.rank < 3 ? x : hd_layer_move_axis(layer, x, 1, x->shape.rank - 1);
}

hd_value *hd_layer_flatten(hd_layer *layer, hd_value *x) {
  if (!x->shape.rank) hd_raise(layer->cx, HD_INVALID, "a scalar cannot be flattened");
  hd_shape rest = hd_shape_part(&x->shape, 1, x->shape.rank);
  return hd_layer_reshape(layer, x, &(hd_shape){2, {x->shape.dims[0], hd_shape_size(layer->cx, &rest)}});
}

bool hd_is_order(const hd_shape *order) {
  unsigned seen = 0;
  for (int place = 0; place < order->rank; place++)
    if (order->dims[place] >= 0 && order->dims[place] < order->rank) seen |= 1U << order->dims[place];
  return seen == (1U << order->rank) - 1;
}

static void check_list(hd_context *cx, const char *what, const hd_shape *list) {
  hd_need_fixed_sizes(cx, list->dims, list->rank, "a window has a fixed size, stride and dilation");
  for (int axis = 0; axis < list->rank; axis++)
    if (list->dims[axis] < 1 || list->dims[axis] > LARGEST_WINDOW)
      hd_raise(cx, HD_INVALID, "the %s %s must be from 1 to %d", what, hd_shape_text(cx, list),
               LARGEST_WINDOW);
}

void hd_window_check(hd_context *cx, const hd_window *window) {
  check_list(cx, "window", &window->size);
  check_list(cx, "stride", &window->stride);
  check_list(cx, "dilation", &window->dilation);
}

int64_t hd_window_span(const hd_window *window, int axis) {
  return (window->size.dims[axis] - 1) * window->dilation.dims[axis] + 1;
}

void hd_window_pad_same(hd_context *cx, hd_window *window, const hd_value *x) {
  window->before.rank = window->after.rank = window->size.rank;
  for (int axis = 0; axis < window->size.rank; axis++)
    hd_same_padding(cx, x->shape.dims[2 + axis], hd_window_span(window, axis), window->stride.dims[axis],
                    false, &window->before.dims[axis], &window->after.dims[axis]);
}

void hd_window_cut_to(hd_window *window, const hd_shape *tails, bool is_centred) {
  window->before.rank = window->after.rank = window->size.rank;
  for (int axis = 0; axis < window->size.rank; axis++) {
    int64_t excess = hd_window_span(window, axis) - tails->dims[axis];
    window->before.dims[axis] = is_centred && excess > 0 ? excess / 2 : 0;
    window->after.dims[axis] = excess - window->before.dims[axis];
  }
}
