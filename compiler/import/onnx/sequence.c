#include "compiler/import/onnx/sequence.h"

#include "compiler/import/onnx/packed.h"

#include <string.h>

// More equal parts than the second stay one tensor.
enum { LONGEST_SPLIT = 1 << 16, MOST_LISTED_PARTS = 16 };

hd_onnx_compound *hd_onnx_compound_create(hd_context *cx, hd_onnx_compound_kind kind) {
  hd_onnx_compound *compound = HD_NEW(cx, hd_onnx_compound);
  compound->kind = kind;
  return compound;
}

hd_onnx_compound *hd_onnx_as_compound(hd_value *value) {
  return value->func || value->host_step ? NULL : (hd_onnx_compound *)value;
}

hd_value *hd_onnx_tensors_only(hd_context *cx, hd_value *value) {
  const hd_onnx_compound *compound = hd_onnx_as_compound(value);
  if (!compound) return value;
  hd_raise(cx, HD_UNSUPPORTED, "'%s' is %s, where only a tensor is supported", value->name ? value->name : "",
           compound->kind == HD_ONNX_SEQUENCE ? "a sequence" : "an empty optional value");
}

// ---- Tensors of one shape, as rows ----

static hd_shape without_axis(hd_context *cx, const hd_shape *shape, int axis) {
  hd_shape rest = hd_shape_part(shape, 0, axis);
  for (int at = axis + 1; at < shape->rank; at++) hd_shape_append(cx, &rest, shape->dims[at]);
  return rest;
}

static hd_shape with_axis(hd_context *cx, const hd_shape *shape, int axis, int64_t size) {
  hd_shape more = hd_shape_part(shape, 0, axis);
  hd_shape_append(cx, &more, size);
  for (int at = axis; at < shape->rank; at++) hd_shape_append(cx, &more, shape->dims[at]);
  return more;
}

static hd_values list_sequence(hd_layer *layer, const hd_onnx_compound *sequence) {
  if (!sequence->rows) return sequence->items;
  hd_context *cx = layer->cx;
  const hd_shape *shape = &sequence->rows->shape, row = without_axis(cx, shape, 0);
  hd_need_fixed_sizes(cx, shape->dims, 1, "a sequence is taken apart");
  hd_check_node_count(cx, (size_t)shape->dims[0]);
  hd_values items = {0};
  for (int64_t at = 0; at < shape->dims[0]; at++)
    HD_PUSH(cx, items,
            hd_layer_reshape(layer, hd_layer_slice_axis(layer, sequence->rows, 0, at, 1, 1), &row));
  HD_EACH (item, sequence->items) HD_PUSH(cx, items, *item);
  return items;
}

hd_value *hd_onnx_stack_sequence(hd_layer *layer, const hd_onnx_compound *sequence) {
  hd_context *cx = layer->cx;
  hd_values parts = {0};
  if (sequence->rows) HD_PUSH(cx, parts, sequence->rows);
  HD_EACH (item, sequence->items) {
    hd_shape shape = with_axis(cx, &(*item)->shape, 0, 1);
    hd_shape wanted = parts.count ? without_axis(cx, &parts.items[0]->shape, 0) : (*item)->shape;
    if (!hd_shape_same(&(*item)->shape, &wanted)) return NULL;
    HD_PUSH(cx, parts, hd_layer_reshape(layer, *item, &shape));
  }
  return parts.count ? hd_layer_concat(layer, parts.items, parts.count, 0) : NULL;
}

// ---- Sequences ----

static hd_value *tensor_input(hd_onnx_node *node, int at) {
  return hd_onnx_tensors_only(node->cx, node->inputs[at]);
}

static hd_onnx_compound *any_sequence_input(hd_onnx_node *node) {
  hd_onnx_compound *sequence = hd_onnx_as_compound(node->inputs[0]);
  if (sequence && sequence->kind == HD_ONNX_SEQUENCE) return sequence;
  hd_raise(node->cx, HD_INVALID, "input '%s' must be a sequence", node->proto->input[0]);
}

static hd_onnx_compound *sequence_input(hd_onnx_node *node) {
  hd_onnx_compound *sequence = any_sequence_input(node);
  if (sequence->loop) hd_raise(node->cx, HD_UNSUPPORTED, "it reads a sequence that a loop adds to");
  return sequence;
}

static hd_value *packed_count(hd_onnx_node *node, const hd_onnx_compound *sequence) {
  if (sequence->count->host_step) hd_known_wait(node->cx, node->known);
  sequence->count->is_unseen = false;
  return sequence->count;
}

// Packed items come out in place, and the node waits for them.
static hd_values items_of(hd_onnx_node *node) {
  hd_onnx_compound *sequence = sequence_input(node);
  if (!sequence->bytes) return list_sequence(node->layer, sequence);
  int64_t count;
  memcpy(&count, hd_known_data(node->cx, node->known, packed_count(node, sequence)), sizeof count);
  hd_check_node_count(node->cx, (size_t)count);
  hd_values items = hd_onnx_unpack(node->layer, sequence->bytes, (int)count);
  HD_EACH (item, sequence->items) HD_PUSH(node->cx, items, *item);
  sequence->bytes = sequence->count = NULL;
  sequence->items = items;
  hd_known_wait(node->cx, node->known);
}

// From 0 to `last`, which is also the default.
static int read_position(hd_onnx_node *node, int at, int count, int last) {
  if (hd_onnx_input(node, at)) hd_onnx_integers_only(node, tensor_input(node, at));
  int64_t given = hd_onnx_known_integer(node, at, last), position = given < 0 ? given + count : given;
  if (position < 0 || position > last)
    hd_raise(node->cx, HD_INVALID, "position %lld is out of range for a sequence of %d", (long long)given,
             count);
  return (int)position;
}

static hd_value *import_construct(hd_onnx_node *node) {
  hd_onnx_ignore(node, "dtype");
  hd_onnx_compound *result = hd_onnx_compound_create(node->cx, HD_ONNX_SEQUENCE);
  for (int at = 0; at < node->input_count; at++) HD_PUSH(node->cx, result->items, tensor_input(node, at));
  return &result->base;
}

static hd_value *import_insert(hd_onnx_node *node) {
  const hd_onnx_compound *sequence = any_sequence_input(node);
  hd_values items = hd_onnx_input(node, 2) ? items_of(node) : sequence->items;
  int position = read_position(node, 2, items.count, items.count);
  hd_onnx_compound *result = hd_onnx_compound_create(node->cx, HD_ONNX_SEQUENCE);
  result->rows = hd_onnx_input(node, 2) ? NULL : sequence->rows;
  result->bytes = sequence->bytes;
  result->count = sequence->count;
  result->loop = sequence->loop;
  for (int at = 0; at <= items.count; at++)
    HD_PUSH(node->cx, result->items,
            at == position ? tensor_input(node, 1) : items.items[at - (at > position)]);
  return &result->base;
}

static hd_value *import_erase(hd_onnx_node *node) {
  hd_values items = items_of(node);
  int position = read_position(node, 1, items.count, items.count - 1);
  hd_onnx_compound *result = hd_onnx_compound_create(node->cx, HD_ONNX_SEQUENCE);
  for (int at = 0; at < items.count; at++)
    if (at != position) HD_PUSH(node->cx, result->items, items.items[at]);
  return &result->base;
}

static hd_value *import_at(hd_onnx_node *node) {
  const hd_onnx_compound *sequence = sequence_input(node);
  hd_value *position = hd_onnx_integers_only(node, tensor_input(node, 1));
  bool gathers = !sequence->bytes && (sequence->rows || !position->is_constant);
  hd_value *rows = gathers ? hd_onnx_stack_sequence(node->layer, sequence) : NULL;
  if (rows) return hd_layer_gather(node->layer, rows, hd_onnx_single(node, 1), 0);
  hd_values items = items_of(node);
  return items.items[read_position(node, 1, items.count, items.count - 1)];
}

static hd_value *import_length(hd_onnx_node *node) {
  const hd_onnx_compound *sequence = sequence_input(node);
  int64_t length = hd_size_apply(node->cx, HD_ADD, sequence->rows ? sequence->rows->shape.dims[0] : 0,
                                 sequence->items.count);
  hd_value *count = hd_layer_integers(node->layer, &(hd_shape){0}, &length);
  return sequence->bytes
             ? hd_layer_apply(node->layer, "add", HD_INPUTS(packed_count(node, sequence), count), NULL)
             : count;
}

// One size stands for as many parts of that size as it takes.
static hd_constant split_sizes(hd_onnx_node *node, int64_t extent) {
  const hd_value *split = hd_onnx_input(node, 1) ? hd_onnx_integers_only(node, tensor_input(node, 1)) : NULL;
  if (split && split->shape.rank) return hd_onnx_known_integers(node, 1);
  int64_t size = hd_onnx_known_integer(node, 1, 1);
  if (size < 1) hd_raise(node->cx, HD_INVALID, "a part cannot have the size %lld", (long long)size);
  int64_t count = extent / size + (extent % size != 0);
  if (count > LONGEST_SPLIT)
    hd_raise(node->cx, HD_UNSUPPORTED, "it makes %lld parts; the limit is %d", (long long)count,
             LONGEST_SPLIT);
  int64_t *sizes = HD_ARRAY(node->cx, int64_t, count);
  for (int64_t at = 0; at < count; at++) sizes[at] = at + 1 < count ? size : extent - at * size;
  return hd_constant_integers(node->cx, sizes, (int)count);
}

// NULL unless the parts are equal, and many or of a number that varies.
static hd_value *split_to_rows(hd_onnx_node *node, int axis, bool drops_axis) {
  hd_context *cx = node->cx;
  hd_value *x = node->inputs[0];
  if (hd_onnx_input(node, 1) && hd_onnx_integers_only(node, tensor_input(node, 1))->shape.rank) return NULL;
  int64_t size = hd_onnx_known_integer(node, 1, 1), extent = x->shape.dims[axis];
  if (size < 1 || hd_size_apply(cx, HD_MOD, extent, size) != 0) return NULL;
  int64_t count = hd_size_apply(cx, HD_DIV, extent, size);
  if (!hd_is_live(cx, count) && count <= MOST_LISTED_PARTS) return NULL;
  hd_shape shape = x->shape;
  shape.dims[axis] = count;
  if (!drops_axis) shape = with_axis(cx, &shape, axis + 1, size);
  return hd_layer_move_axis(node->layer, hd_layer_reshape(node->layer, x, &shape), axis, 0);
}

static hd_value *import_split(hd_onnx_node *node) {
  hd_value *x = tensor_input(node, 0);
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), x->shape.rank);
  bool drops_axis = !hd_onnx_integer(node, "keepdims", 1) && !hd_onnx_input(node, 1);
  int64_t extent = x->shape.dims[axis], start = 0;
  hd_onnx_compound *result = hd_onnx_compound_create(node->cx, HD_ONNX_SEQUENCE);
  result->rows = split_to_rows(node, axis, drops_axis);
  if (result->rows) return &result->base;

  hd_need_fixed_sizes(node->cx, &extent, 1, "an axis is split into unequal parts");
  hd_constant sizes = split_sizes(node, extent);
  hd_shape dropped = without_axis(node->cx, &x->shape, axis);
  for (int at = 0; at < sizes.count && sizes.integers[at] >= 0 && sizes.integers[at] <= extent - start;
       at++) {
    hd_value *part = hd_layer_slice_axis(node->layer, x, axis, start, 1, sizes.integers[at]);
    HD_PUSH(node->cx, result->items, drops_axis ? hd_layer_reshape(node->layer, part, &dropped) : part);
    start += sizes.integers[at];
  }
  if (start == extent && result->items.count == sizes.count) return &result->base;
  hd_raise(node->cx, HD_INVALID, "the sizes %s do not divide an axis of %lld",
           hd_constant_print(node->cx, sizes), (long long)extent);
}

static hd_value *join_rows(hd_layer *layer, hd_value *rows, int axis, bool stacks) {
  hd_value *stacked = hd_layer_move_axis(layer, rows, 0, axis);
  if (stacks) return stacked;
  hd_shape shape = without_axis(layer->cx, &stacked->shape, axis);
  shape.dims[axis] = hd_size_apply(layer->cx, HD_MUL, rows->shape.dims[0], shape.dims[axis]);
  return hd_layer_reshape(layer, stacked, &shape);
}

static hd_value *import_concat(hd_onnx_node *node) {
  hd_onnx_need(node, "axis");
  bool stacks = hd_onnx_integer(node, "new_axis", 0) != 0;
  const hd_onnx_compound *sequence = sequence_input(node);
  if (sequence->bytes)
    return hd_onnx_join_packed(node->layer, hd_onnx_pack(node->layer, sequence)->bytes,
                               hd_onnx_integer(node, "axis", 0), stacks);
  hd_values items = sequence->items, parts = {0};
  if (!items.count && !sequence->rows) hd_raise(node->cx, HD_INVALID, "the sequence is empty");
  int rank = sequence->rows ? sequence->rows->shape.rank - 1 : items.items[0]->shape.rank;
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), rank + stacks);
  if (sequence->rows) HD_PUSH(node->cx, parts, join_rows(node->layer, sequence->rows, axis, stacks));
  HD_EACH (item, items) {
    const hd_shape *own = &(*item)->shape;
    if (own->rank != rank)
      hd_raise(node->cx, HD_INVALID, "its tensors have ranks %d and %d", rank, own->rank);
    hd_shape shape = stacks ? with_axis(node->cx, own, axis, 1) : *own;
    HD_PUSH(node->cx, parts, hd_layer_reshape(node->layer, *item, &shape));
  }
  return hd_layer_concat(node->layer, parts.items, parts.count, axis);
}

// ---- Optional values ----

static bool has_element(hd_onnx_node *node) {
  if (!hd_onnx_input(node, 0)) return false;
  const hd_onnx_compound *compound = hd_onnx_as_compound(node->inputs[0]);
  return !compound || compound->kind == HD_ONNX_SEQUENCE;
}

static hd_value *import_optional(hd_onnx_node *node) {
  hd_onnx_ignore(node, "type");
  return has_element(node) ? node->inputs[0]
                           : &hd_onnx_compound_create(node->cx, HD_ONNX_EMPTY_OPTIONAL)->base;
}

static hd_value *import_has_element(hd_onnx_node *node) {
  return hd_layer_scalar(node->layer, HD_BOOL, has_element(node));
}

static hd_value *import_get_element(hd_onnx_node *node) {
  if (!has_element(node)) hd_raise(node->cx, HD_INVALID, "input '%s' has no element", node->proto->input[0]);
  return node->inputs[0];
}

const hd_onnx_operator hd_onnx_sequence_operators[] = {
    {"ConcatFromSequence", import_concat, 1, 1, NULL},
    {"Optional", import_optional, 0, 1, NULL},
    {"OptionalGetElement", import_get_element, 1, 1, NULL},
    {"OptionalHasElement", import_has_element, 0, 1, NULL},
    {"SequenceAt", import_at, 2, 2, NULL},
    {"SequenceConstruct", import_construct, 1, HD_ONNX_ANY_COUNT, NULL},
    {"SequenceEmpty", import_construct, 0, 0, NULL},
    {"SequenceErase", import_erase, 1, 2, NULL},
    {"SequenceInsert", import_insert, 2, 3, NULL},
    {"SequenceLength", import_length, 1, 1, NULL},
    {"SplitToSequence", import_split, 1, 2, NULL},
    {0},
};

bool hd_onnx_takes_compounds(const hd_onnx_operator *row) {
  for (const hd_onnx_operator *own = hd_onnx_sequence_operators; own->name; own++)
    if (row == own) return true;
  return false;
}
