// SSD's boxes. They are decoded on the device, and chosen on the host.
#include "compiler/import/caffe/node.h"

#include "compiler/import/host.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

// It takes only the shapes of its bottoms, a map of features and the picture, so its top is a constant.
static hd_value *import_prior_box(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  const hd_shape *map = hd_caffe_shape(node, 0, 4), *picture = hd_caffe_shape(node, 1, 4);
  hd_shape cells = hd_shape_part(map, 2, 4);
  double extent[] = {(double)picture->dims[3], (double)picture->dims[2]};
  read_pair(node, "img_size", "img", extent);
  double step[] = {extent[0] / (double)cells.dims[1], extent[1] / (double)cells.dims[0]};
  read_pair(node, "step", "step", step);
  reals variance = read_reals(node, "variance");
  if (variance.count > 1 && variance.count != 4) hd_raise(node->cx, HD_INVALID, "give 1 or 4 of 'variance'");
  while (variance.count < 4) HD_PUSH(node->cx, variance, variance.count ? variance.items[0] : 0.1);
  hd_value *variances = hd_value_constant(node->cx, HD_F64, &(hd_shape){1, {4}}, variance.items);
  hd_value *boxes = hd_layer_apply(
      layer, "prior_boxes", HD_INPUTS(box_sizes(node), hd_layer_cast(layer, variances, HD_F32)),
      HD_ATTRIBUTES(hd_layer_list(layer, "cells", &cells), {"extent", hd_constant_reals(node->cx, extent, 2)},
                    {"step", hd_constant_reals(node->cx, step, 2)},
                    hd_caffe_pass_real(node, "offset", "offset", 0.5),
                    hd_layer_integer(layer, "clips", hd_caffe_integer(node->param, "clip", false))));
  return hd_caffe_flatten(node, boxes, 2, boxes->shape.rank);
}

// ---- DetectionOutput on the host ----

typedef struct {
  int background, per_class, per_picture; // a negative count sets no limit
  float least_score, most_overlap, eta;
} selection;

typedef struct {
  int64_t picture, label, prior;
  float score;
  const float *box; // left, top, right, bottom
} detection;

typedef HD_VECTOR(detection) detections;

static int best_first(const void *first, const void *second) {
  const detection *a = first, *b = second;
  if (a->score != b->score) return a->score > b->score ? -1 : 1;
  if (a->label != b->label) return a->label < b->label ? -1 : 1;
  return (a->prior > b->prior) - (a->prior < b->prior);
}

static int by_label(const void *first, const void *second) {
  const detection *a = first, *b = second;
  return a->label != b->label ? (a->label < b->label ? -1 : 1) : best_first(a, b);
}

static float area(const float *box) {
  return box[2] < box[0] || box[3] < box[1] ? 0 : (box[2] - box[0]) * (box[3] - box[1]);
}

static float overlap(const float *a, const float *b) {
  float common = area((float[]){fmaxf(a[0], b[0]), fmaxf(a[1], b[1]), fminf(a[2], b[2]), fminf(a[3], b[3])});
  return common > 0 ? common / (area(a) + area(b) - common) : 0;
}

// Keeps the best `limit` of those from `first` on, best first.
static void keep_best(detections *list, int first, int limit) {
  if (list->count > first)
    qsort(list->items + first, (size_t)(list->count - first), sizeof(detection), best_first);
  if (limit >= 0 && list->count - first > limit) list->count = first + limit;
}

// Drops each, from `first` on, that overlaps a better one which stays.
static void suppress(const selection *s, detections *list, int first) {
  int kept = first;
  float allowed = s->most_overlap;
  for (int at = first; at < list->count; at++) {
    int other = first;
    while (other < kept && overlap(list->items[at].box, list->items[other].box) <= allowed) other++;
    if (other < kept) continue;
    list->items[kept++] = list->items[at];
    if (s->eta < 1 && allowed > 0.5F) allowed *= s->eta;
  }
  list->count = kept;
}

// The inputs are boxes [N, priors, 1 or classes, 4] and scores [N, priors, classes].
static void detect_in_picture(hd_host_call *call, int64_t picture, detections *list) {
  const selection *s = call->settings;
  const float *boxes = call->inputs[0].data, *scores = call->inputs[1].data;
  int64_t priors = call->inputs[1].shape.dims[1], classes = call->inputs[1].shape.dims[2];
  int64_t kinds = call->inputs[0].shape.dims[2];
  int start = list->count;
  for (int64_t label = 0; label < classes; label++) {
    int first = list->count;
    for (int64_t prior = 0; prior < priors && label != s->background; prior++) {
      int64_t at = picture * priors + prior;
      detection found = {picture, label, prior, scores[at * classes + label],
                         &boxes[(at * kinds + label % kinds) * 4]};
      if (found.score > s->least_score) HD_PUSH(call->cx, *list, found);
    }
    keep_best(list, first, s->per_class);
    suppress(s, list, first);
  }
  keep_best(list, start, s->per_picture);
  if (list->count > start)
    qsort(list->items + start, (size_t)(list->count - start), sizeof(detection), by_label);
}

// A row for each detection. Where there is none at all, SSD gives a row of -1 for each picture.
static void select_detections(hd_host_call *call) {
  enum { COLUMNS = 7 };
  static const float no_box[] = {-1, -1, -1, -1};
  int64_t pictures = call->inputs[1].shape.dims[0];
  detections list = {0};
  for (int64_t picture = 0; picture < pictures; picture++) detect_in_picture(call, picture, &list);
  bool is_empty = !list.count;
  for (int64_t picture = 0; picture < pictures && is_empty; picture++)
    HD_PUSH(call->cx, list, (detection){picture, .label = -1, .score = -1, .box = no_box});
  float *row = hd_host_result(call, 0, HD_F32, &(hd_shape){4, {1, 1, list.count, COLUMNS}});
  HD_EACH (each, list) {
    const float *box = each->box;
    float values[COLUMNS] = {
        (float)each->picture, (float)each->label, each->score, box[0], box[1], box[2], box[3]};
    row = mempcpy(row, values, sizeof values);
  }
}

// ---- DetectionOutput ----

static selection read_selection(hd_caffe_node *node) {
  hd_caffe_message nms = hd_caffe_part(node->param, "nms_param");
  return (selection){.background = (int)hd_caffe_integer(node->param, "background_label_id", 0),
                     .per_class = (int)hd_caffe_integer(nms, "top_k", -1),
                     .per_picture = (int)hd_caffe_integer(node->param, "keep_top_k", -1),
                     .least_score = (float)hd_caffe_real(node->param, "confidence_threshold", -INFINITY),
                     .most_overlap = (float)hd_caffe_real(nms, "nms_threshold", 0.3),
                     .eta = (float)hd_caffe_real(nms, "eta", 1)};
}

// The bottoms are the boxes' offsets, the scores and the priors. A fourth, the picture, is only for drawing.
static hd_value *import_detection_output(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  int64_t pictures = hd_caffe_shape(node, 0, 2)->dims[0], priors = hd_caffe_shape(node, 2, 3)->dims[2] / 4;
  int64_t classes = hd_caffe_positive(node->param, "num_classes", 0);
  int64_t kinds = hd_caffe_integer(node->param, "share_location", true) ? 1 : classes;
  hd_subject_push(node->cx, hd_format(node->cx, "for %lld priors", (long long)priors));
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
  selection settings = read_selection(node);
  hd_host_op op = {"DetectionOutput", select_detections, 1, &settings, sizeof settings};
  return hd_layer_on_host(layer, op, HD_INPUTS(boxes, scores)).items[0];
}

const hd_caffe_layer_type hd_caffe_detection_layers[] = {
    {"DetectionOutput", import_detection_output, 3, 4, "detection_output_param", NULL, false},
    {"PriorBox", import_prior_box, 2, 2, "prior_box_param", NULL, false},
    {0},
};
