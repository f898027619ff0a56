#include "compiler/import/caffe/parsed.h"

const hd_shape *hd_caffe_shape(hd_caffe_node *node, int at, int least_rank) {
  const hd_shape *shape = &node->bottoms[at]->shape;
  if (shape->rank < least_rank)
    hd_raise(node->cx, HD_INVALID, "bottom '%s' is %s, and needs %d axes or more",
             node->step->bottoms.items[at]->name, hd_shape_text(node->cx, shape), least_rank);
  return shape;
}

int hd_caffe_axis(hd_caffe_node *node, const char *name, int fallback) {
  const hd_shape *shape = &node->bottoms[0]->shape;
  int64_t axis = hd_caffe_integer(node->param, name, fallback);
  if (axis < -shape->rank || axis >= shape->rank)
    hd_raise(node->cx, HD_INVALID, "%s %lld is out of range for a bottom of shape %s", name, (long long)axis,
             hd_shape_text(node->cx, shape));
  return (int)(axis < 0 ? axis + shape->rank : axis);
}

hd_binding hd_caffe_pass_real(hd_caffe_node *node, const char *attribute, const char *name, double fallback) {
  return hd_layer_real(node->layer, attribute, hd_caffe_real(node->param, name, fallback));
}

void hd_caffe_refuse_training(hd_caffe_node *node) {
  if (node->is_training)
    hd_raise(node->cx, HD_UNSUPPORTED, "its `phase: TRAIN` makes its result random, and is not supported");
}

hd_value *hd_caffe_flatten(hd_caffe_node *node, hd_value *x, int first, int end) {
  hd_shape shape = hd_shape_part(&x->shape, 0, first), joined = hd_shape_part(&x->shape, first, end);
  hd_shape_append(node->cx, &shape, hd_shape_size(node->cx, &joined));
  for (int axis = end; axis < x->shape.rank; axis++) hd_shape_append(node->cx, &shape, x->shape.dims[axis]);
  return hd_layer_reshape(node->layer, x, &shape);
}

hd_value *hd_caffe_times(hd_caffe_node *node, hd_value *x, double factor) {
  if (factor == 1) return x;
  return hd_layer_apply(node->layer, "mul", HD_INPUTS(x, hd_layer_scalar(node->layer, x->type, factor)),
                        NULL);
}
