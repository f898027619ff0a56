// The calls of cuDNN that op files give to ops as roles, and which of their shapes and attributes it takes.
#include "compiler/engine/engine.h"

#include <limits.h>
#include <string.h>

#include "compiler/lang/library.h"

enum { LEAST_WORKSPACE_KIB = 4 << 10, MOST_WORKSPACE_KIB = 1 << 20 };

typedef const char *describer(const hd_node *node, const int *order, hd_library_call *out);

// An attribute has one value, or one for each spatial axis.
static int64_t attribute(const hd_node *node, const char *name, int axis, int64_t otherwise) {
  const hd_constant *value = hd_bindings_find(&node->definition->bindings, name);
  return value && value->kind == HD_INTEGERS && value->count ? value->integers[value->count > 1 ? axis : 0]
                                                             : otherwise;
}

static void append(hd_cudnn_list *list, int64_t value) {
  list->items[list->count++] = value > INT_MAX ? INT_MAX : (int)value;
}

// ---- Windows. One spatial axis becomes two. ----

static hd_cudnn_list extents_of(const hd_value *value) {
  hd_cudnn_list list = {0};
  for (int axis = 0; axis < value->shape.rank; axis++) append(&list, value->shape.dims[axis]);
  if (list.count == 3) append(&list, 1);
  return list;
}

static const char *describe_tensors(const hd_node *node, const int *order, hd_library_call *out) {
  int rank = node->inputs.items[0]->shape.rank;
  if (rank < 3 || rank > HD_CUDNN_MAX_RANK) return "cuDNN takes one to three spatial axes";
  out->call.x = extents_of(node->inputs.items[0]);
  out->call.y = extents_of(node->outputs.items[0]);
  out->call.channels_last = order[rank - 1] == 1;
  for (int place = 1; out->call.channels_last && place < rank; place++)
    out->order[place] = place + 1 < rank ? place + 1 : 1;
  for (int axis = 0; axis < out->call.x.count - 2; axis++) {
    bool is_real = axis < rank - 2;
    append(&out->call.pad, is_real ? attribute(node, "before", axis, 0) : 0);
    append(&out->call.stride, is_real ? attribute(node, "stride", axis, 1) : 1);
    append(&out->call.dilation, is_real ? attribute(node, "dilation", axis, 1) : 1);
    if (out->call.pad.items[axis] < 0) return "cuDNN takes no negative padding";
  }
  return NULL;
}

static const char *describe_conv(const hd_node *node, const int *order, hd_library_call *out) {
  hd_cudnn_call *call = &out->call;
  const char *refusal = describe_tensors(node, order, out);
  if (refusal) return refusal;
  call->w = extents_of(node->inputs.items[1]);
  call->groups = (int)attribute(node, "groups", 0, 1);
  for (int axis = 0; axis < call->pad.count; axis++) {
    int64_t span = (int64_t)(call->w.items[axis + 2] - 1) * call->dilation.items[axis] + 1;
    int64_t room = call->x.items[axis + 2] + 2 * (int64_t)call->pad.items[axis] - span;
    if (room < 0 || room / call->stride.items[axis] + 1 != call->y.items[axis + 2])
      return "cuDNN pads both ends of an axis alike";
  }
  // Enough for Winograd's transforms of all three tensors.
  uint64_t kib = LEAST_WORKSPACE_KIB;
  for (int argument = HD_CALL_X; argument <= HD_CALL_W; argument++)
    kib += 4 * hd_cudnn_argument_bytes(call, argument) >> 10;
  call->workspace_kib = kib < MOST_WORKSPACE_KIB ? (int)kib : MOST_WORKSPACE_KIB;
  return NULL;
}

// cuDNN computes as many windows as the result has, so the padding at an axis's end need not be stated.
static const char *describe_pool(const hd_node *node, const int *order, hd_library_call *out) {
  hd_cudnn_call *call = &out->call;
  const char *refusal = describe_tensors(node, order, out);
  bool counts_padding = false, overhangs = false;
  for (int axis = 0; !refusal && axis < call->pad.count; axis++) {
    bool is_real = axis < node->inputs.items[0]->shape.rank - 2;
    int64_t extent = call->x.items[axis + 2], pad = call->pad.items[axis];
    int64_t window = is_real ? attribute(node, "window", axis, extent) : 1;
    int64_t after = is_real ? attribute(node, "after", axis, 0) : 0;
    int64_t last_start = (int64_t)(call->y.items[axis + 2] - 1) * call->stride.items[axis] - pad;
    append(&call->window, window);
    if (call->dilation.items[axis] != 1) refusal = "cuDNN does not dilate a pooling window";
    if (pad >= window || last_start >= extent || after < 0) refusal = "a window lies outside the input";
    counts_padding |= (pad || after) && attribute(node, "count_padding", 0, false);
    overhangs |= last_start + window > extent + (after < pad ? after : pad);
  }
  if (counts_padding) call->kind = HD_CALL_PADDED_AVERAGE_POOL;
  return counts_padding && overhangs
             ? "cuDNN counts padding only where it is alike at both ends, and no window overhangs it"
             : refusal;
}

// ---- The rest ----

// Any order serves, so the axes are given as they lie in memory.
static const char *describe_activation(const hd_node *node, const int *order, hd_library_call *out) {
  const hd_shape *shape = &node->inputs.items[0]->shape;
  out->call.x = (hd_cudnn_list){4, {1, 1, 1, 1}};
  for (int place = 0; place < shape->rank; place++)
    out->call.x.items[place < 3 ? place : 3] *= (int)shape->dims[out->order[place] = order[place]];
  out->call.y = out->call.x;
  return NULL;
}

static const char *describe_softmax(const hd_node *node, const int *order, hd_library_call *out) {
  (void)order;
  const hd_shape *shape = &node->inputs.items[0]->shape;
  int64_t first = attribute(node, "axis", 0, 0), end = first + attribute(node, "count", 0, 1);
  out->call.x = (hd_cudnn_list){4, {1, 1, 1, 1}};
  for (int axis = 0; axis < shape->rank; axis++)
    out->call.x.items[(axis >= first) + (axis >= end)] *= (int)shape->dims[axis];
  out->call.y = out->call.x;
  return NULL;
}

typedef struct {
  const char *role; // that an op file gives the op
  hd_cudnn_kind kind;
  describer *describe;
} counterpart;

static const counterpart counterparts[] = {
    {"cudnn_convolution", HD_CALL_CONV, describe_conv},
    {"cudnn_max_pool", HD_CALL_MAX_POOL, describe_pool},
    {"cudnn_average_pool", HD_CALL_AVERAGE_POOL, describe_pool},
    {"cudnn_relu", HD_CALL_RELU, describe_activation},
    {"cudnn_sigmoid", HD_CALL_SIGMOID, describe_activation},
    {"cudnn_tanh", HD_CALL_TANH, describe_activation},
    {"cudnn_softmax", HD_CALL_SOFTMAX, describe_softmax},
    {"cudnn_log_softmax", HD_CALL_LOG_SOFTMAX, describe_softmax},
};

static const counterpart *counterpart_of(const hd_op *op) {
  for (int i = 0; op->role && i < HD_COUNT(counterparts); i++)
    if (strcmp(counterparts[i].role, op->role) == 0) return &counterparts[i];
  return NULL;
}

bool hd_cudnn_has_op(const hd_op *op) {
  return counterpart_of(op);
}

static const char *check_tensors(hd_values values, hd_dtype type) {
  HD_EACH (value, values) {
    int64_t elements = hd_shape_elements(&(*value)->shape);
    if ((*value)->type != type || !hd_is_float(type))
      return "cuDNN takes operands and a result of one floating-point type";
    if (!elements || elements > INT_MAX) return "cuDNN takes tensors of 1 to 2^31 - 1 elements";
  }
  return NULL;
}

const char *hd_cudnn_describe(hd_context *cx, hd_network *network, const hd_node *node,
                              hd_library_call *out_call) {
  if (!hd_has_built_in_meaning(network->graph->library, node->op))
    return "an op file of yours defines the op";
  const counterpart *row = counterpart_of(node->op);
  const hd_value *result = node->outputs.items[0];
  const char *refusal = check_tensors(node->inputs, result->type);
  if (!refusal) refusal = check_tensors(node->outputs, result->type);
  if (refusal) return refusal;
  bool is_tf32 = network->schedules->precision == HD_PRECISION_TF32 && !node->definition->keeps_f32;
  *out_call = (hd_library_call){.call = {row->kind, result->type, .tf32 = is_tf32, .groups = 1}};
  for (int axis = 0; axis < HD_MAX_RANK; axis++) out_call->order[axis] = axis;
  return row->describe(node, hd_facts_of_value(cx, network, result)->order, out_call);
}
