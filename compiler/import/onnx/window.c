// Convolution and pooling: operators that slide a window over the spatial axes.
#include "compiler/import/onnx/node.h"

typedef enum { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } padding_rule;

static const char *const FIXED_WINDOW = "a convolution's window has a fixed size";

// Each list has an entry for each spatial axis.
typedef struct {
  hd_shape input, size, stride, dilation, before, after;
  padding_rule rule;
} window;

// Part `part` of an attribute that holds `parts` lists, each with an entry for each of `rank` axes.
static hd_shape read_list(hd_onnx_node *node, const char *name, int rank, int64_t least, int part,
                          int parts) {
  hd_constant given = hd_onnx_integers(node, name);
  hd_shape list = hd_shape_filled(rank, least);
  if (!given.count) return list;
  if (given.count != parts * rank)
    hd_raise(node->cx, HD_INVALID, "'%s' has %d entries, and an input of shape %s needs %d", name,
             given.count, hd_shape_text(node->cx, &node->inputs[0]->shape), parts * rank);
  for (int axis = 0; axis < rank; axis++) {
    list.dims[axis] = hd_onnx_bounded(node, name, given.integers[part * rank + axis]);
    if (list.dims[axis] < least)
      hd_raise(node->cx, HD_INVALID, "'%s' is %s, and no entry may be below %d", name,
               hd_constant_print(node->cx, given), (int)least);
  }
  return list;
}

// All but the window's size.
static window read_steps(hd_onnx_node *node, hd_shape input) {
  window w = {.input = input};
  w.stride = read_list(node, "strides", input.rank, 1, 0, 1);
  w.dilation = read_list(node, "dilations", input.rank, 1, 0, 1);
  w.before = read_list(node, "pads", input.rank, 0, 0, 2);
  w.after = read_list(node, "pads", input.rank, 0, 1, 2);
  return w;
}

// `weights` is NULL for pooling.
static window read_window(hd_onnx_node *node, const hd_value *weights) {
  hd_context *cx = node->cx;
  const hd_shape *input = hd_onnx_shape(node, 0, 3);
  int rank = input->rank - 2;
  if (!weights) hd_onnx_need(node, "kernel_shape");
  window w = read_steps(node, hd_shape_part(input, 2, input->rank));
  w.size = read_list(node, "kernel_shape", rank, 1, 0, 1);
  w.rule = hd_onnx_choice(node, "auto_pad", HD_ONNX_CHOICES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"));
  if (w.rule == PAD_VALID) w.before = w.after = hd_shape_filled(rank, 0);
  if (!weights) return w;

  if (weights->shape.rank != input->rank)
    hd_raise(cx, HD_INVALID, "the input %s and the weights %s differ in rank", hd_shape_text(cx, input),
             hd_shape_text(cx, &weights->shape));
  hd_shape size = hd_shape_part(&weights->shape, 2, input->rank);
  hd_need_fixed_sizes(cx, size.dims, size.rank, FIXED_WINDOW);
  if (hd_onnx_integers(node, "kernel_shape").count && !hd_shape_same(&size, &w.size))
    hd_raise(cx, HD_INVALID, "'kernel_shape' is %s, and the weights are %s", hd_shape_text(cx, &w.size),
             hd_shape_text(cx, &weights->shape));
  w.size = size;
  return w;
}

static int64_t span(const window *w, int axis) {
  return (w->size.dims[axis] - 1) * w->dilation.dims[axis] + 1;
}

static void pad_to_same(hd_context *cx, window *w) {
  for (int axis = 0; w->rule >= PAD_SAME_UPPER && axis < w->input.rank; axis++)
    hd_same_padding(cx, w->input.dims[axis], span(w, axis), w->stride.dims[axis], w->rule == PAD_SAME_LOWER,
                    &w->before.dims[axis], &w->after.dims[axis]);
}

// How far the windows reach that start at the inputs, with `stride` between them.
static int64_t reach(hd_context *cx, const window *w, int axis) {
  int64_t stride = w->stride.dims[axis];
  return hd_size_add(cx, hd_size_multiply(cx, w->input.dims[axis], stride), span(w, axis) - stride);
}

// Applies the row's op with the window's attributes, followed by `others`.
static hd_value *apply_window(hd_onnx_node *node, const window *w, hd_value *weights,
                              const hd_binding *others) {
  hd_layer *layer = node->layer;
  hd_bindings all = {0};
  HD_PUSH(node->cx, all, hd_layer_list(layer, "stride", &w->stride));
  HD_PUSH(node->cx, all, hd_layer_list(layer, "dilation", &w->dilation));
  HD_PUSH(node->cx, all, hd_layer_list(layer, "before", &w->before));
  HD_PUSH(node->cx, all, hd_layer_list(layer, "after", &w->after));
  for (; others->name; others++) HD_PUSH(node->cx, all, *others);
  HD_PUSH(node->cx, all, (hd_binding){0});
  return hd_layer_apply(layer, node->row->op, HD_INPUTS(node->inputs[0], weights), all.items);
}

static hd_shape in_front(hd_onnx_node *node, hd_shape shape, const hd_shape *spatial) {
  for (int axis = 0; axis < spatial->rank; axis++) hd_shape_append(node->cx, &shape, spatial->dims[axis]);
  return shape;
}

// ---- Convolution ----

static hd_binding read_groups(hd_onnx_node *node) {
  return hd_layer_integer(node->layer, "groups",
                          hd_onnx_bounded(node, "group", hd_onnx_integer(node, "group", 1)));
}

static hd_value *add_bias(hd_onnx_node *node, hd_value *y, int at) {
  hd_value *bias = hd_onnx_input(node, at);
  return bias ? hd_layer_apply(node->layer, "add_channels", HD_INPUTS(y, bias), NULL) : y;
}

static hd_value *import_conv(hd_onnx_node *node) {
  window w = read_window(node, node->inputs[1]);
  pad_to_same(node->cx, &w);
  return add_bias(node, apply_window(node, &w, node->inputs[1], HD_ATTRIBUTES(read_groups(node))), 2);
}

// The output's spatial shape where the node asks for one, which then decides the padding. Else rank 0.
static hd_shape asked_output(hd_onnx_node *node, const window *w) {
  hd_shape asked = hd_onnx_to_shape(node, hd_onnx_integers(node, "output_shape"));
  int rank = w->input.rank;
  if (asked.rank == rank + 2) asked = hd_shape_part(&asked, 2, asked.rank); // some exporters give every axis
  if (asked.rank && asked.rank != rank)
    hd_raise(node->cx, HD_INVALID, "'output_shape' has %d entries, and needs %d", asked.rank, rank);
  hd_shape_check(node->cx, &asked);
  if (asked.rank) hd_need_fixed_sizes(node->cx, w->input.dims, rank, "ConvTranspose has an 'output_shape'");
  if (asked.rank || w->rule < PAD_SAME_UPPER) return asked;
  for (int axis = 0; axis < rank; axis++)
    hd_shape_append(node->cx, &asked, hd_size_multiply(node->cx, w->input.dims[axis], w->stride.dims[axis]));
  return asked;
}

static hd_value *import_conv_transpose(hd_onnx_node *node) {
  window w = read_window(node, node->inputs[1]);
  hd_shape extra = read_list(node, "output_padding", w.input.rank, 0, 0, 1), asked = asked_output(node, &w);
  for (int axis = 0; axis < asked.rank; axis++) {
    // The live sizes cancel. An odd element is cut from the end for SAME_UPPER, and otherwise from the start.
    int64_t cut = hd_size_subtract(node->cx, reach(node->cx, &w, axis), asked.dims[axis]) + extra.dims[axis];
    int64_t total = cut > 0 ? cut : 0;
    w.before.dims[axis] = w.rule == PAD_SAME_UPPER ? total / 2 : total - total / 2;
    w.after.dims[axis] = total - w.before.dims[axis];
    if (cut < 0) extra.dims[axis] -= cut; // a larger output grows at its end
  }
  hd_binding output_padding = hd_layer_list(node->layer, "output_padding", &extra);
  return add_bias(
      node, apply_window(node, &w, node->inputs[1], HD_ATTRIBUTES(read_groups(node), output_padding)), 2);
}

// The input is sampled into a channel for each element of the window, and those are mixed point by point.
static hd_value *import_deform_conv(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = hd_onnx_floats_only(node, node->inputs[0]), *weights = node->inputs[1];
  window w = read_window(node, weights);
  int rank = w.input.rank;
  hd_context *cx = node->cx;
  hd_need_fixed_sizes(cx, (int64_t[]){x->shape.dims[1], weights->shape.dims[1]}, 2,
                      "DeformConv has a fixed number of channels");
  int64_t batch = x->shape.dims[0], channels = x->shape.dims[1], area = hd_shape_elements(&w.size);
  int64_t groups = hd_onnx_count(node, "offset_group", 1);
  if (channels % groups)
    hd_raise(node->cx, HD_INVALID, "'offset_group' must divide the %lld channels", (long long)channels);
  int64_t images = hd_size_multiply(cx, batch, groups);
  hd_shape output = w.input;
  for (int axis = 0; axis < rank; axis++) {
    int64_t room =
        hd_size_add(cx, w.input.dims[axis], w.before.dims[axis] + w.after.dims[axis] - span(&w, axis));
    output.dims[axis] = hd_size_add(cx, hd_size_divide(cx, room, w.stride.dims[axis]), 1);
  }

  hd_shape shape = in_front(node, (hd_shape){2, {batch, groups * area * rank}}, &output);
  hd_value *offsets = hd_onnx_shaped(node, 2, &shape, hd_arithmetic_type(x->type), 0);
  shape = in_front(node, (hd_shape){3, {images, area, rank}}, &output);
  hd_value *places = hd_layer_apply(
      layer, "deformed_places", HD_INPUTS(hd_layer_reshape(layer, offsets, &shape)),
      HD_ATTRIBUTES(hd_layer_list(layer, "window", &w.size), hd_layer_list(layer, "stride", &w.stride),
                    hd_layer_list(layer, "dilation", &w.dilation),
                    hd_layer_list(layer, "before", &w.before)));
  hd_values taps = hd_layer_apply_all(
      layer, "sample_taps", HD_INPUTS(places),
      HD_ATTRIBUTES(hd_layer_list(layer, "size", &w.input), hd_layer_integer(layer, "taps", 2)));
  shape = in_front(node, (hd_shape){2, {images, channels / groups}}, &w.input);
  x = hd_layer_apply(layer, "sample",
                     HD_INPUTS(hd_layer_reshape(layer, x, &shape), taps.items[0], taps.items[1]), NULL);
  if (hd_onnx_input(node, 4)) {
    shape = in_front(node, (hd_shape){2, {batch, groups * area}}, &output);
    hd_value *mask = hd_onnx_shaped(node, 4, &shape, x->type, 1);
    shape = in_front(node, (hd_shape){3, {images, 1, area}}, &output);
    x = hd_layer_apply(layer, "mul", HD_INPUTS(x, hd_layer_reshape(layer, mask, &shape)), NULL);
  }

  shape = in_front(node, (hd_shape){2, {batch, channels * area}}, &output);
  weights = hd_layer_reshape(layer, weights,
                             &(hd_shape){2, {weights->shape.dims[0], weights->shape.dims[1] * area}});
  hd_value *y = hd_layer_apply(
      layer, "conv",
      HD_INPUTS(hd_layer_reshape(layer, x, &shape), hd_layer_append_axes(layer, weights, rank + 2)),
      HD_ATTRIBUTES(read_groups(node)));
  return add_bias(node, y, 3);
}

// A depthwise convolution over the past samples and the new ones.
static hd_value *import_causal_conv(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = hd_onnx_floats_only(node, node->inputs[0]), *y = x;
  hd_shape past = *hd_onnx_ranked(node, 0, 3);
  int64_t length = past.dims[2], dilation = hd_onnx_count(node, "dilation", 1);
  past.dims[2] = (hd_fixed_size(node->cx, hd_onnx_ranked(node, 1, 3)->dims[2], FIXED_WINDOW) - 1) * dilation;
  hd_fixed_size(node->cx, past.dims[1], "a depthwise convolution has a fixed number of channels");
  hd_value *all = hd_layer_concat(layer, HD_INPUTS(hd_onnx_shaped(node, 3, &past, x->type, 0), x), 2, 2);
  if (hd_onnx_wants(node, 1)) node->outputs[1] = hd_layer_slice_axis(layer, all, 2, length, 1, past.dims[2]);
  if (hd_shape_elements(&x->shape))
    y = add_bias(node,
                 hd_layer_apply(layer, "conv", HD_INPUTS(all, node->inputs[1]),
                                HD_ATTRIBUTES(hd_layer_integer(layer, "groups", past.dims[1]),
                                              hd_layer_integer(layer, "dilation", dilation))),
                 2);
  bool is_activated = hd_onnx_choice(node, "activation", HD_ONNX_CHOICES("none", "silu", "swish"));
  return is_activated ? hd_layer_apply(layer, "swish", HD_INPUTS(y), NULL) : y;
}

// ---- Pooling ----

static window read_pool_window(hd_onnx_node *node) {
  window w = read_window(node, NULL);
  pad_to_same(node->cx, &w);
  return w;
}

// `other` may have no name.
static hd_value *pool(hd_onnx_node *node, hd_binding other) {
  hd_layer *layer = node->layer;
  window w = read_pool_window(node);
  bool ceil_mode = hd_onnx_integer(node, "ceil_mode", 0);
  if (w.rule >= PAD_SAME_UPPER && hd_any_is_live(node->cx, w.input.dims, w.input.rank))
    ceil_mode = false; // it would add a window for the spare padding
  return apply_window(node, &w, NULL,
                      HD_ATTRIBUTES(hd_layer_list(layer, "window", &w.size),
                                    hd_layer_integer(layer, "ceil_mode", ceil_mode), other));
}

static hd_value *import_max_pool(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *y = pool(node, (hd_binding){0});
  bool is_column_major = hd_onnx_integer(node, "storage_order", 0);
  if (!hd_onnx_wants(node, 1)) return y;
  window w = read_pool_window(node);
  node->outputs[1] = hd_layer_apply(
      layer, "max_pool_indices", HD_INPUTS(node->inputs[0], y),
      HD_ATTRIBUTES(hd_layer_list(layer, "window", &w.size), hd_layer_list(layer, "stride", &w.stride),
                    hd_layer_list(layer, "dilation", &w.dilation), hd_layer_list(layer, "before", &w.before),
                    hd_layer_integer(layer, "column_major", is_column_major)));
  return y;
}

static hd_value *import_average_pool(hd_onnx_node *node) {
  hd_onnx_floats_only(node, node->inputs[0]);
  return pool(node, hd_layer_integer(node->layer, "count_padding",
                                     hd_onnx_integer(node, "count_include_pad", 0) != 0));
}

static hd_binding read_power(hd_onnx_node *node) {
  hd_onnx_floats_only(node, node->inputs[0]);
  int64_t power = hd_onnx_integer(node, "p", 2);
  if (power < 1) hd_raise(node->cx, HD_INVALID, "'p' must be positive");
  return hd_layer_integer(node->layer, "power", power);
}

static hd_value *import_lp_pool(hd_onnx_node *node) {
  return pool(node, read_power(node));
}

static hd_value *reduce_spatial_axes(hd_onnx_node *node, hd_binding other) {
  hd_layer *layer = node->layer;
  int count = hd_onnx_shape(node, 0, 2)->rank - 2;
  return hd_layer_apply(layer, node->row->op, node->inputs,
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", 2),
                                      hd_layer_integer(layer, "count", count),
                                      hd_layer_integer(layer, "keep", true), other));
}

static hd_value *import_global_max_pool(hd_onnx_node *node) {
  return reduce_spatial_axes(node, (hd_binding){0});
}

static hd_value *import_global_lp_pool(hd_onnx_node *node) {
  return reduce_spatial_axes(node, read_power(node));
}

static hd_value *import_global_average_pool(hd_onnx_node *node) {
  return hd_layer_apply(node->layer, node->row->op, HD_INPUTS(hd_onnx_floats_only(node, node->inputs[0])),
                        NULL);
}

// ---- From windows back to an image ----

// The indices count over the whole output.
static hd_value *import_max_unpool(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  window w = read_window(node, NULL);
  hd_shape shape = x->shape;
  for (int axis = 0; axis < w.input.rank; axis++)
    shape.dims[axis + 2] =
        hd_size_subtract(node->cx, reach(node->cx, &w, axis), w.before.dims[axis] + w.after.dims[axis]);
  if (hd_onnx_input(node, 2)) shape = hd_onnx_to_shape(node, hd_onnx_known_sizes(node, 2));
  hd_shape_check(node->cx, &shape);

  int64_t count = hd_shape_size(node->cx, &x->shape);
  hd_value *at =
      hd_layer_reshape(layer, hd_onnx_shaped(node, 1, &x->shape, HD_I64, 0), &(hd_shape){1, {count}});
  hd_value *zeros = hd_layer_filled(layer, x->type, &(hd_shape){2, {hd_shape_size(node->cx, &shape), 1}}, 0);
  hd_value *y =
      hd_layer_apply(layer, "scatter_rows",
                     HD_INPUTS(zeros, at, hd_layer_reshape(layer, x, &(hd_shape){2, {count, 1}})), NULL);
  return hd_layer_reshape(layer, y, &shape);
}

static hd_value *import_col2im(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  window w = read_steps(node, hd_onnx_to_shape(node, hd_onnx_known_sizes(node, 1)));
  w.size = hd_onnx_to_shape(node, hd_onnx_known_integers(node, 2));
  hd_shape_check(node->cx, &w.input);
  hd_shape_check(node->cx, &w.size);
  return apply_window(
      node, &w, NULL,
      HD_ATTRIBUTES(hd_layer_list(layer, "shape", &w.input), hd_layer_list(layer, "window", &w.size)));
}

const hd_onnx_operator hd_onnx_window_operators[] = {
    {"AveragePool", import_average_pool, 1, 1, "average_pool"},
    {"CausalConvWithState", import_causal_conv, 2, 4, NULL},
    {"Col2Im", import_col2im, 3, 3, "fold_windows"},
    {"Conv", import_conv, 2, 3, "conv"},
    {"ConvTranspose", import_conv_transpose, 2, 3, "conv_transpose"},
    {"DeformConv", import_deform_conv, 3, 5, NULL},
    {"GlobalAveragePool", import_global_average_pool, 1, 1, "global_average_pool"},
    {"GlobalLpPool", import_global_lp_pool, 1, 1, "reduce_lp"},
    {"GlobalMaxPool", import_global_max_pool, 1, 1, "reduce_max"},
    {"LpPool", import_lp_pool, 1, 1, "lp_pool"},
    {"MaxPool", import_max_pool, 1, 1, "max_pool"},
    {"MaxUnpool", import_max_unpool, 2, 3, NULL},
    {0},
};
