// Operators that read an image at places which a tensor gives: grids and regions.
#include "compiler/import/onnx/node.h"

static hd_binding read_corners(hd_onnx_node *node) {
  return hd_layer_integer(node->layer, "corners", hd_onnx_integer(node, "align_corners", 0) != 0);
}

// Coordinates need more digits than a half has.
static hd_value *read_coordinates(hd_onnx_node *node, int at, hd_dtype data_type) {
  return hd_layer_cast(node->layer, hd_onnx_floats_only(node, node->inputs[at]),
                       hd_arithmetic_type(data_type));
}

// ---- Grids ----

static const char *const FIXED_COORDINATES = "a grid has a fixed number of coordinates";

static hd_value *import_affine_grid(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_shape size = hd_onnx_to_shape(node, hd_onnx_known_sizes(node, 1));
  hd_shape_check(node->cx, &size);
  hd_need_fixed_sizes(node->cx, hd_onnx_ranked(node, 0, 3)->dims + 1, 2, FIXED_COORDINATES);
  hd_shape spatial = hd_shape_part(&size, 2, size.rank);
  return hd_layer_apply(layer, "affine_grid", HD_INPUTS(hd_onnx_floats_only(node, node->inputs[0])),
                        HD_ATTRIBUTES(hd_layer_list(layer, "shape", &spatial), read_corners(node)));
}

static hd_value *import_grid_sample(hd_onnx_node *node) {
  static const char *const modes[] = {"linear", "bilinear", "nearest", "cubic", "bicubic", NULL};
  static const int taps_of_modes[] = {2, 2, 1, 4, 4};
  static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  hd_shape spatial = hd_shape_part(&x->shape, 2, hd_onnx_shape(node, 0, 3)->rank);
  hd_fixed_size(node->cx, hd_onnx_ranked(node, 1, x->shape.rank)->dims[x->shape.rank - 1], FIXED_COORDINATES);
  if (!hd_is_float(x->type)) x = hd_layer_cast(layer, x, HD_F64);

  hd_binding size = hd_layer_list(layer, "size", &spatial), corners = read_corners(node);
  hd_value *places = hd_layer_apply(layer, "grid_places", HD_INPUTS(read_coordinates(node, 1, x->type)),
                                    HD_ATTRIBUTES(size, corners));
  hd_binding count = hd_layer_integer(layer, "taps", taps_of_modes[hd_onnx_choice(node, "mode", modes)]);
  hd_binding padding =
      hd_layer_word(layer, "padding", paddings[hd_onnx_choice(node, "padding_mode", paddings)]);
  hd_values taps = hd_layer_apply_all(layer, "sample_taps", HD_INPUTS(places),
                                      HD_ATTRIBUTES(size, corners, count, padding));
  hd_value *y = hd_layer_apply(layer, "sample", HD_INPUTS(x, taps.items[0], taps.items[1]), NULL);
  return hd_layer_cast(layer, y, node->inputs[0]->type);
}

// ---- Regions ----

enum { ACROSS, DOWN };

static hd_value *read_image(hd_onnx_node *node) {
  hd_onnx_ranked(node, 0, 4);
  return hd_onnx_floats_only(node, node->inputs[0]);
}

static hd_binding size_along(hd_onnx_node *node, int axis) {
  return hd_layer_integer(node->layer, "size", node->inputs[0]->shape.dims[3 - axis]);
}

static hd_binding read_scale(hd_onnx_node *node) {
  return hd_layer_real(node->layer, "scale", hd_onnx_real(node, "spatial_scale", 1));
}

// Bins with as many samples as they are long may cover the image, so each axis is filtered whole.
static hd_value *filter_regions(hd_onnx_node *node, hd_value *x, hd_value *images, const hd_values *taps) {
  hd_layer *layer = node->layer;
  hd_value *filters[2];
  for (int axis = ACROSS; axis <= DOWN; axis++)
    filters[axis] = hd_layer_apply(layer, "roi_filters", HD_INPUTS(taps[axis].items[0], taps[axis].items[1]),
                                   HD_ATTRIBUTES(size_along(node, axis)));
  hd_value *y = hd_layer_apply(layer, "roi_filter_rows", HD_INPUTS(x, images, filters[DOWN]), NULL);
  hd_shape shape = y->shape;
  y = hd_layer_reshape(
      layer, y,
      &(hd_shape){3,
                  {shape.dims[0], hd_size_multiply(node->cx, shape.dims[1], shape.dims[2]), shape.dims[3]}});
  y = hd_onnx_matmul(layer, y, filters[ACROSS]);
  shape.dims[3] = y->shape.dims[2];
  return hd_layer_reshape(layer, y, &shape);
}

static hd_value *import_roi_align(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = read_image(node), *boxes = read_coordinates(node, 1, x->type);
  hd_value *images = hd_onnx_integers_only(node, node->inputs[2]);
  bool averages = !hd_onnx_choice(node, "mode", HD_ONNX_CHOICES("avg", "max"));
  bool is_aligned = node->opset >= 16 && !hd_onnx_choice(node, "coordinate_transformation_mode",
                                                         HD_ONNX_CHOICES("half_pixel", "output_half_pixel"));
  int64_t ratio = hd_onnx_bounded(node, "sampling_ratio", hd_onnx_integer(node, "sampling_ratio", 0));
  hd_binding averaging = hd_layer_integer(layer, "averages", averages);

  hd_values taps[2];
  for (int axis = ACROSS; axis <= DOWN; axis++) {
    int64_t bins = hd_onnx_count(node, axis == DOWN ? "output_height" : "output_width", 1);
    taps[axis] = hd_layer_apply_all(
        layer, "roi_taps", HD_INPUTS(boxes),
        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis), size_along(node, axis),
                      hd_layer_integer(layer, "bins", bins), hd_layer_integer(layer, "ratio", ratio),
                      read_scale(node), hd_layer_integer(layer, "aligned", is_aligned), averaging));
  }
  if (averages && ratio <= 0) return filter_regions(node, x, images, taps);
  return hd_layer_apply(layer, "roi_align",
                        HD_INPUTS(x, images, taps[DOWN].items[0], taps[DOWN].items[1], taps[ACROSS].items[0],
                                  taps[ACROSS].items[1]),
                        HD_ATTRIBUTES(averaging));
}

// Each region is its image's number and then its box.
static hd_value *import_max_roi_pool(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = read_image(node), *regions = read_coordinates(node, 1, x->type);
  hd_constant pooled = hd_onnx_integers(node, "pooled_shape");
  if (pooled.count != 2 || pooled.integers[0] < 1 || pooled.integers[1] < 1)
    hd_raise(node->cx, HD_INVALID, "'pooled_shape' must be two positive sizes");
  if (!hd_require_equal_sizes(node->cx, hd_onnx_ranked(node, 1, 2)->dims[1], 5))
    hd_raise(node->cx, HD_INVALID, "a region must have 5 numbers");

  hd_value *boxes = hd_layer_slice_axis(layer, regions, 1, 1, 1, 4), *bins[2];
  for (int axis = ACROSS; axis <= DOWN; axis++) {
    int64_t count = hd_onnx_bounded(node, "pooled_shape", pooled.integers[1 - axis]);
    bins[axis] = hd_layer_apply(layer, "roi_bins", HD_INPUTS(boxes),
                                HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis), size_along(node, axis),
                                              hd_layer_integer(layer, "bins", count), read_scale(node)));
  }
  hd_value *images = hd_layer_cast(layer, hd_layer_slice_axis(layer, regions, 1, 0, 1, 1), HD_I32);
  images = hd_layer_reshape(layer, images, &(hd_shape){1, {regions->shape.dims[0]}});
  return hd_layer_apply(layer, "max_in_bins", HD_INPUTS(x, images, bins[DOWN], bins[ACROSS]), NULL);
}

const hd_onnx_operator hd_onnx_sample_operators[] = {
    {"AffineGrid", import_affine_grid, 2, 2, NULL},
    {"GridSample", import_grid_sample, 2, 2, NULL},
    {"MaxRoiPool", import_max_roi_pool, 2, 2, NULL},
    {"RoiAlign", import_roi_align, 3, 3, NULL},
    {0},
};
