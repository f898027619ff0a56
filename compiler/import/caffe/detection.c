// SSD's boxes.
#include "compiler/import/caffe/node.h"

#include "compiler/graph/counts.h"
#include "compiler/import/select.h"
#include "compiler/ir/sizes.h"

#include <math.h>

typedef HD_VECTOR(double) reals;

static reals read_reals(hd_caffe_node *node, const char *name) {
  reals values = {0};
  HD_CAFFE_EACH (field, node->param, name) {
    double value = hd_caffe_as_real(node->cx, field);
    if (!(value > 0) || isinf(value)) hd_raise_at(node->cx, field->where, "'%s' must be positive", name);
    HD_PUSH(node->cx, values, value);
  }
  return values;
}

// ---- PriorBox ----

// 1 comes first, and none twice but by flipping.
static reals read_ratios(hd_caffe_node *node) {
  reals ratios = {0}, given = read_reals(node, "aspect_ratio");
  HD_PUSH(node->cx, ratios, 1);
  HD_EACH (ratio, given) {
    bool is_new = true;
    HD_EACH (known, ratios) is_new &= fabs(*known - *ratio) >= 1e-6;
    if (is_new) HD_PUSH(node->cx, ratios, *ratio);
    if (is_new && hd_caffe_integer(node->param, "flip", true)) HD_PUSH(node->cx, ratios, 1 / *ratio);
  }
  return ratios;
}

// The width and height in pixels of each box of a cell. SSD drops the fractions of the sizes.
static hd_value *box_sizes(hd_caffe_node *node) {
  hd_context *cx = node->cx;
  reals least = read_reals(node, "min_size"), most = read_reals(node, "max_size"), ratios = read_ratios(node);
  if (!least.count) hd_raise(cx, HD_INVALID, "'min_size' is missing");
  if (most.count && most.count != least.count)
    hd_raise(cx, HD_INVALID, "it has %d of max_size for %d of min_size", most.count, least.count);
  reals sizes = {0};
  for (int at = 0; at < least.count; at++) {
    double side = trunc(least.items[at]);
    for (int k = 0; k < ratios.count; k++) {
      HD_PUSH(cx, sizes, side * sqrt(ratios.items[k]));
      HD_PUSH(cx, sizes, side / sqrt(ratios.items[k]));
      for (int axis = 0; axis < 2 && k == 0 && most.count; axis++)
        HD_PUSH(cx, sizes, sqrt(side * trunc(most.items[at])));
    }
  }
  hd_value *table = hd_value_constant(cx, HD_F64, &(hd_shape){2, {sizes.count / 2, 2}}, sizes.items);
  return hd_layer_cast(node->layer, table, HD_F32);
}

// A setting for x and for y. It is given as NAME, or as STEM_w and STEM_h; 0 or nothing leaves the fallback.
static void read_pair(hd_caffe_node *node, const char *name, const char *stem, double *pair) {
  for (int at = 0; at < 2; at++) {
    const char *own = hd_format(node->cx, "%s_%c", stem, "wh"[at]);
    double value = hd_caffe_real(node->param, own, hd_caffe_real(node->param, name, 0));
    if (value != 0) pair[at] = value;
  }
}

// It takes only the shapes of its bottoms, a map of features and the picture, so its top is a constant unless
// they vary.
static hd_value *import_prior_box(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  const hd_shape *map = hd_caffe_shape(node, 0, 4), *picture = hd_caffe_shape(node, 1, 4);
  hd_shape cells = hd_shape_part(map, 2, 4);
  hd_shape pixels = hd_shape_part(picture, 2, 4);
  double extent[2] = {0}, step[2] = {0};
  read_pair(node, "img_size", "img", extent);
  read_pair(node, "step", "step", step);
  reals variance = read_reals(node, "variance");
  if (variance.count > 1 && variance.count != 4) hd_raise(node->cx, HD_INVALID, "give 1 or 4 of 'variance'");
  while (variance.count < 4) HD_PUSH(node->cx, variance, variance.count ? variance.items[0] : 0.1);
  hd_value *variances = hd_value_constant(node->cx, HD_F64, &(hd_shape){1, {4}}, variance.items);
  hd_value *boxes = hd_layer_apply(
      layer, "prior_boxes", HD_INPUTS(box_sizes(node), hd_layer_cast(layer, variances, HD_F32)),
      HD_ATTRIBUTES(hd_layer_list(layer, "cells", &cells), hd_layer_list(layer, "pixels", &pixels),
                    {"extent", hd_constant_reals(node->cx, extent, 2)},
                    {"step", hd_constant_reals(node->cx, step, 2)},
                    hd_caffe_pass_real(node, "offset", "offset", 0.5),
                    hd_layer_integer(layer, "clips", hd_caffe_integer(node->param, "clip", false))));
  return hd_caffe_flatten(node, boxes, 2, boxes->shape.rank);
}

// ---- DetectionOutput ----

// A negative count sets no limit.
static int64_t read_limit(hd_caffe_message message, const char *name) {
  int64_t limit = hd_caffe_integer(message, name, -1);
  return limit < 0 ? INT32_MAX : limit;
}

// The priors that each picture keeps for each class, and then -1. `rows` has their scores.
static hd_value *suppress(hd_caffe_node *node, hd_value *boxes, hd_value *scores, hd_value *rows) {
  hd_layer *layer = node->layer;
  hd_caffe_message nms = hd_caffe_part(node->param, "nms_param");
  double least = (float)hd_caffe_real(node->param, "confidence_threshold", -INFINITY);
  int64_t background = hd_caffe_integer(node->param, "background_label_id", 0);
  hd_value *flags = hd_layer_apply(
      layer, "confident_scores", HD_INPUTS(scores),
      HD_ATTRIBUTES(hd_layer_real(layer, "least", least), hd_layer_integer(layer, "background", background)));
  return hd_layer_suppress(
      layer, &(hd_suppression){.boxes = boxes,
                               .scores = rows,
                               .is_candidate = hd_layer_reshape(layer, flags, &rows->shape),
                               .classes = scores->shape.dims[2],
                               .most_candidates = read_limit(nms, "top_k"),
                               .most_kept = hd_layer_scalar(layer, HD_I64, INT32_MAX),
                               .most_overlap =
                                   hd_layer_scalar(layer, HD_F32, hd_caffe_real(nms, "nms_threshold", 0.3)),
                               .eta = (float)hd_caffe_real(nms, "eta", 1)});
}

// `boxes` are [pictures, priors, 1 or classes, 4], and `scores` [pictures, priors, classes].
static hd_value *select_detections(hd_caffe_node *node, hd_value *boxes, hd_value *scores) {
  hd_context *cx = node->cx;
  hd_layer *layer = node->layer;
  int64_t pictures = scores->shape.dims[0], classes = scores->shape.dims[2];
  hd_value *rows =
      hd_layer_reshape(layer, hd_layer_move_axis(layer, scores, 2, 1),
                       &(hd_shape){2, {hd_size_apply(cx, HD_MUL, pictures, classes), scores->shape.dims[1]}});
  hd_value *kept = suppress(node, boxes, scores, rows);
  hd_shape by_picture = {2, {pictures, hd_size_apply(cx, HD_MUL, classes, kept->shape.dims[1])}};
  hd_value *stays =
      hd_layer_reshape(layer, hd_layer_apply(layer, "is_place", HD_INPUTS(kept), NULL), &by_picture);
  int64_t each = hd_size_apply(cx, HD_MIN, by_picture.dims[1], read_limit(node->param, "keep_top_k"));
  if (each != by_picture.dims[1]) {
    hd_value *keys = hd_layer_take(layer, hd_layer_sort_keys(layer, rows, false), kept, INT32_MIN);
    hd_value *is_best = each ? hd_layer_among_largest(layer, hd_layer_reshape(layer, keys, &by_picture), each)
                             : hd_layer_scalar(layer, HD_BOOL, 0);
    stays = hd_layer_apply(layer, "logical_and", HD_INPUTS(stays, is_best), NULL);
  }
  stays = hd_layer_as_row(layer, stays);
  hd_value *count = hd_layer_apply(layer, "nonzero_or", HD_INPUTS(hd_layer_count_true(layer, stays)),
                                   HD_ATTRIBUTES(hd_layer_integer(layer, "otherwise", pictures)));
  int64_t most = hd_capacity(cx, hd_size_apply(cx, HD_MUL, pictures, hd_size_apply(cx, HD_MAX, each, 1)));
  hd_value *at =
      hd_layer_first_true(layer, stays, hd_graph_count(cx, layer->graph, layer->name, count, 0, most));
  return hd_layer_apply(layer, "list_detections", HD_INPUTS(boxes, scores, kept, at), NULL);
}

// The bottoms are the boxes' offsets, the scores and the priors. A fourth, the picture, is only for drawing.
static hd_value *import_detection_output(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  int64_t pictures = hd_caffe_shape(node, 0, 2)->dims[0],
          priors = hd_size_divide(node->cx, hd_caffe_shape(node, 2, 3)->dims[2], 4);
  int64_t classes = hd_caffe_positive(node->param, "num_classes", 0);
  int64_t kinds = hd_caffe_integer(node->param, "share_location", true) ? 1 : classes;
  hd_subject_push(node->cx, hd_format(node->cx, "for %s priors", hd_size_text(node->cx, priors)));
  hd_value *offsets = hd_layer_reshape(layer, node->bottoms[0], &(hd_shape){4, {pictures, priors, kinds, 4}});
  hd_value *scores = hd_layer_reshape(layer, node->bottoms[1], &(hd_shape){3, {pictures, priors, classes}});
  hd_value *table = hd_layer_reshape(layer, node->bottoms[2], &(hd_shape){3, {2, priors, 4}});
  hd_subject_pop(node->cx);
  hd_value *boxes = hd_layer_apply(
      layer, "decode_boxes", HD_INPUTS(offsets, table),
      HD_ATTRIBUTES(hd_layer_word(layer, "code", hd_caffe_text(node->param, "code_type", "CORNER")),
                    hd_layer_integer(layer, "scales",
                                     !hd_caffe_integer(node->param, "variance_encoded_in_target", false)),
                    hd_layer_integer(layer, "clips", hd_caffe_integer(node->param, "clip", false))));
  return select_detections(node, boxes, scores);
}

const hd_caffe_layer_type hd_caffe_detection_layers[] = {
    {"DetectionOutput", import_detection_output, 3, 4, "detection_output_param", NULL, false},
    {"PriorBox", import_prior_box, 2, 2, "prior_box_param", NULL, false},
    {0},
};
