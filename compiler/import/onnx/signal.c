// Fourier transforms, their windows, and mel filters. A short transform is a product with a constant matrix,
// and a long one is split into short ones by the factors of its length.
#include "compiler/import/onnx/node.h"

enum { LONGEST_UNSPLIT = 512, LONGEST_MATRIX = 1024, LONGEST_SIGNAL = 1 << 28 };

static int64_t checked_length(hd_onnx_node *node, const char *name, int64_t length) {
  hd_fixed_size(node->cx, length, hd_format(node->cx, "%s of %s must be fixed", name, node->row->name));
  if (length < 1 || length > LONGEST_SIGNAL)
    hd_raise(node->cx, HD_INVALID, "%s is %lld, and must be from 1 to %d", name, (long long)length,
             LONGEST_SIGNAL);
  return length;
}

static int64_t read_length(hd_onnx_node *node, int at, const char *name, int64_t fallback) {
  return checked_length(node, name, hd_onnx_known_size(node, at, fallback));
}

// ---- Transforms ----

// The largest up to its root.
static int64_t factor_of(int64_t length) {
  int64_t best = 1;
  for (int64_t factor = 2; factor * factor <= length; factor++)
    if (length % factor == 0) best = factor;
  return best;
}

static hd_value *roots_of_unity(hd_layer *layer, hd_dtype type, int sign, int64_t size) {
  hd_value *roots = hd_layer_apply(layer, "fourier_roots", HD_INPUTS(hd_layer_scalar(layer, HD_F64, sign)),
                                   HD_ATTRIBUTES(hd_layer_integer(layer, "size", size)));
  return hd_layer_cast(layer, roots, type);
}

// From [rows, length, 1 or 2] to [rows, count, 2]: the first `count` frequencies.
static hd_value *transform(hd_layer *layer, hd_value *x, int sign, int64_t count) {
  int64_t rows = x->shape.dims[0], length = x->shape.dims[1], parts = x->shape.dims[2];
  int64_t a = length > LONGEST_UNSPLIT ? factor_of(length) : 1, b = length / a;
  hd_value *roots = roots_of_unity(layer, x->type, sign, length);
  hd_binding first = hd_layer_integer(layer, "count", count);
  if (a == 1 && length > LONGEST_MATRIX)
    return hd_layer_apply(layer, "fourier_sums", HD_INPUTS(x, roots), HD_ATTRIBUTES(first));
  if (a == 1) {
    hd_value *matrix = hd_layer_apply(layer, "fourier_matrix", HD_INPUTS(roots),
                                      HD_ATTRIBUTES(hd_layer_integer(layer, "parts", parts), first));
    matrix = hd_layer_reshape(layer, matrix, &(hd_shape){2, {length * parts, count * 2}});
    x = hd_onnx_matmul(layer, hd_layer_reshape(layer, x, &(hd_shape){2, {rows, length * parts}}), matrix);
    return hd_layer_reshape(layer, x, &(hd_shape){3, {rows, count, 2}});
  }
  x = hd_layer_move_axis(layer, hd_layer_reshape(layer, x, &(hd_shape){4, {rows, a, b, parts}}), 2, 1);
  x = transform(layer,
                hd_layer_reshape(layer, x, &(hd_shape){3, {hd_size_multiply(layer->cx, rows, b), a, parts}}),
                sign, a);
  x = hd_layer_apply(layer, "fourier_twiddle",
                     HD_INPUTS(hd_layer_reshape(layer, x, &(hd_shape){4, {rows, b, a, 2}}), roots), NULL);
  x = transform(layer,
                hd_layer_reshape(layer, x, &(hd_shape){3, {hd_size_multiply(layer->cx, rows, a), b, 2}}),
                sign, b);
  x = hd_layer_move_axis(layer, hd_layer_reshape(layer, x, &(hd_shape){4, {rows, a, b, 2}}), 2, 1);
  return hd_layer_slice_axis(layer, hd_layer_reshape(layer, x, &(hd_shape){3, {rows, length, 2}}), 1, 0, 1,
                             count);
}

// In the type that its arithmetic has.
static hd_value *as_signal(hd_onnx_node *node, hd_value *x) {
  int64_t parts = hd_fixed_size(node->cx, x->shape.dims[x->shape.rank - 1],
                                "a signal's last axis says whether it is complex");
  if (parts != 1 && parts != 2)
    hd_raise(node->cx, HD_INVALID, "the signal is %s, and its last axis must be 1, for reals, or 2",
             hd_shape_text(node->cx, &x->shape));
  return hd_layer_cast(node->layer, hd_onnx_floats_only(node, x), hd_arithmetic_type(x->type));
}

static hd_value *invert(hd_layer *layer, hd_value *x, bool is_real) {
  int64_t length = x->shape.dims[1];
  hd_value *y = transform(layer, x, 1, length);
  y = hd_layer_apply(layer, "div", HD_INPUTS(y, hd_layer_scalar(layer, y->type, (double)length)), NULL);
  return is_real ? hd_layer_slice_axis(layer, y, 2, 0, 1, 1) : y;
}

static hd_value *import_dft(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  int rank = hd_onnx_shape(node, 0, 2)->rank, last = rank - 2;
  int axis = hd_onnx_axis(
      node, node->opset < 20 ? hd_onnx_integer(node, "axis", 1) : hd_onnx_known_integer(node, 2, -2), rank);
  if (axis > last)
    hd_raise(node->cx, HD_INVALID, "the last axis holds a number's parts, and cannot be transformed");
  bool is_inverse = hd_onnx_integer(node, "inverse", 0), is_onesided = hd_onnx_integer(node, "onesided", 0);
  hd_value *x = hd_layer_move_axis(layer, as_signal(node, node->inputs[0]), axis, last);
  hd_shape shape = hd_shape_part(&x->shape, 0, last);
  int64_t given = x->shape.dims[last];
  x = hd_layer_reshape(layer, x,
                       &(hd_shape){3, {hd_shape_size(node->cx, &shape), given, x->shape.dims[last + 1]}});

  bool is_mirrored = is_inverse && is_onesided;
  int64_t length =
      read_length(node, 1, "the length",
                  is_mirrored ? hd_size_multiply(node->cx, hd_size_subtract(node->cx, given, 1), 2) : given);
  if (is_mirrored)
    x = hd_layer_apply(layer, "mirror_spectrum", HD_INPUTS(x),
                       HD_ATTRIBUTES(hd_layer_integer(layer, "size", length)));
  else if (length != given)
    x = hd_layer_apply(
        layer, "pad", HD_INPUTS(x),
        HD_ATTRIBUTES(hd_layer_list(layer, "after",
                                    &(hd_shape){3, {0, hd_size_subtract(node->cx, length, given), 0}})));
  hd_value *y = is_inverse ? invert(layer, x, is_onesided)
                           : transform(layer, x, -1, is_onesided ? length / 2 + 1 : length);
  hd_shape_append(node->cx, &shape, y->shape.dims[1]);
  hd_shape_append(node->cx, &shape, y->shape.dims[2]);
  y = hd_layer_move_axis(layer, hd_layer_reshape(layer, y, &shape), last, axis);
  return hd_layer_cast(layer, y, node->inputs[0]->type);
}

static hd_value *import_stft(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  if (x->shape.rank != 2) hd_onnx_ranked(node, 0, 3); // PyTorch leaves out the last axis of a real signal
  x = as_signal(node, hd_layer_append_axes(layer, x, 3));
  int64_t step = read_length(node, 1, "the step", 0);
  int64_t length =
      read_length(node, 3, "a frame's length",
                  hd_onnx_input(node, 2) ? hd_onnx_ranked(node, 2, 1)->dims[0] : x->shape.dims[1]);
  int64_t count = hd_onnx_integer(node, "onesided", 1) ? length / 2 + 1 : length;
  hd_value *window = hd_onnx_shaped(node, 2, &(hd_shape){1, {length}}, x->type, 1);
  x = hd_layer_apply(layer, "frames", HD_INPUTS(x, window),
                     HD_ATTRIBUTES(hd_layer_integer(layer, "step", step)));
  int64_t batch = x->shape.dims[0], frames = x->shape.dims[1];
  x = transform(
      layer,
      hd_layer_reshape(layer, x,
                       &(hd_shape){3, {hd_size_multiply(node->cx, batch, frames), length, x->shape.dims[3]}}),
      -1, count);
  return hd_layer_cast(layer, hd_layer_reshape(layer, x, &(hd_shape){4, {batch, frames, count, 2}}),
                       node->inputs[0]->type);
}

// ---- Constants ----

static hd_value *reals(hd_context *cx, const double *values, int count) {
  return hd_value_constant(cx, HD_F64, &(hd_shape){1, {count}}, HD_COPY(cx, double, values, count));
}

static hd_value *as_asked(hd_onnx_node *node, hd_value *y) {
  return hd_layer_cast(node->layer, y, hd_onnx_type_attribute(node, "output_datatype", HD_F32));
}

static hd_value *cosine_window(hd_onnx_node *node, double a0, double a1, double a2) {
  hd_layer *layer = node->layer;
  int64_t size = read_length(node, 0, "the size", 0), period = size - !hd_onnx_integer(node, "periodic", 1);
  return as_asked(node, hd_layer_apply(layer, "cosine_window",
                                       HD_INPUTS(reals(node->cx, (double[]){a0, a1, a2}, 3)),
                                       HD_ATTRIBUTES(hd_layer_integer(layer, "size", size),
                                                     hd_layer_integer(layer, "period", period))));
}

static hd_value *import_hann(hd_onnx_node *node) {
  return cosine_window(node, 0.5, 0.5, 0);
}

static hd_value *import_hamming(hd_onnx_node *node) {
  if (node->opset < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(node, hd_onnx_real(node, "alpha", 0.54), hd_onnx_real(node, "beta", 0.46), 0);
}

static hd_value *import_blackman(hd_onnx_node *node) {
  return cosine_window(node, 0.42, 0.5, 0.08);
}

static hd_value *import_mel_weights(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  int64_t filters = read_length(node, 0, "the number of bins", 0),
          length = read_length(node, 1, "the length", 0);
  int64_t rate = read_length(node, 2, "the sample rate", 0);
  hd_value *edges[2];
  for (int at = 0; at < 2; at++)
    edges[at] = hd_layer_append_axes(layer, hd_layer_cast(layer, hd_onnx_single(node, 3 + at), HD_F64), 1);
  hd_value *corners = hd_layer_apply(
      layer, "mel_bins", HD_INPUTS(hd_layer_concat(layer, edges, 2, 0)),
      HD_ATTRIBUTES(hd_layer_integer(layer, "count", filters + 2),
                    hd_layer_real(layer, "bins_per_hertz", (double)(length + 1) / (double)rate)));
  return as_asked(node, hd_layer_apply(layer, "triangle_filters", HD_INPUTS(corners),
                                       HD_ATTRIBUTES(hd_layer_integer(layer, "bins", length / 2 + 1))));
}

const hd_onnx_operator hd_onnx_signal_operators[] = {
    {"BlackmanWindow", import_blackman, 1, 1, NULL},
    {"DFT", import_dft, 1, 3, NULL},
    {"HammingWindow", import_hamming, 1, 1, NULL},
    {"HannWindow", import_hann, 1, 1, NULL},
    {"MelWeightMatrix", import_mel_weights, 5, 5, NULL},
    {"STFT", import_stft, 2, 4, NULL},
    {0},
};
