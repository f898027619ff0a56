// Building one layer of a model out of ops, in any format's importer. A shuffle that changes nothing adds no
// node, and a result with no elements is a constant. The sizes in shapes and lists may be live (ir/sizes.h).
#ifndef HEDDLE_IMPORT_LAYER_H
#define HEDDLE_IMPORT_LAYER_H

#include "compiler/graph/graph.h"
#include "compiler/ir/sizes.h"

// No tensor may have more elements, so sums and products of sizes cannot overflow.
#define HD_MAX_ELEMENTS (INT64_C(1) << 40)

typedef struct {
  hd_context *cx;
  hd_graph *graph;
  const char *name;
} hd_layer;

// ---- Applying ops ----

// The op's first result. `inputs` ends with NULL, and `attributes` with an entry that has no name.
hd_value *hd_layer_apply(hd_layer *layer, const char *op, hd_value *const *inputs,
                         const hd_binding *attributes);

// All of its results.
hd_values hd_layer_apply_all(hd_layer *layer, const char *op, hd_value *const *inputs,
                             const hd_binding *attributes);

// hd_layer_apply(layer, "softmax", HD_INPUTS(x), HD_ATTRIBUTES(hd_layer_integer(layer, "axis", 1)))
#define HD_INPUTS(...) ((hd_value *const[]){__VA_ARGS__, NULL})
#define HD_ATTRIBUTES(...) ((const hd_binding[]){__VA_ARGS__, {0}})

hd_binding hd_layer_integer(hd_layer *layer, const char *name, int64_t value);
hd_binding hd_layer_list(hd_layer *layer, const char *name, const hd_shape *list);
hd_binding hd_layer_real(hd_layer *layer, const char *name, double value);
hd_binding hd_layer_word(hd_layer *layer, const char *name, const char *word);

// ---- Constants ----

// `value` at every index.
hd_value *hd_layer_filled(hd_layer *layer, hd_dtype type, const hd_shape *shape, double value);
hd_value *hd_layer_scalar(hd_layer *layer, hd_dtype type, double value);
// Of type i64. The values are copied. Where some are live sizes, the result is no constant, and has formulas.
hd_value *hd_layer_integers(hd_layer *layer, const hd_shape *shape, const int64_t *values);
// Whether an element of a tensor of integers is known, as a number or a live size.
bool hd_element_size(hd_context *cx, hd_value *integers, int64_t at, int64_t *out_size);

// ---- Shuffles and casts ----

hd_value *hd_layer_cast(hd_layer *layer, hd_value *x, hd_dtype type);
hd_value *hd_layer_reshape(hd_layer *layer, hd_value *x, const hd_shape *shape);
// Adds axes of extent 1 at the end, until x has `rank`.
hd_value *hd_layer_append_axes(hd_layer *layer, hd_value *x, int rank);
hd_value *hd_layer_expand(hd_layer *layer, hd_value *x, const hd_shape *shape);
// `order` lists each of x's axes once.
hd_value *hd_layer_transpose(hd_layer *layer, hd_value *x, const hd_shape *order);
// The other axes keep their order.
hd_value *hd_layer_move_axis(hd_layer *layer, hd_value *x, int from, int to);
// Takes `shape` elements, from `start` on in steps of `step`. All of them are in range.
hd_value *hd_layer_slice(hd_layer *layer, hd_value *x, const hd_shape *shape, const hd_shape *start,
                         const hd_shape *step);
hd_value *hd_layer_slice_axis(hd_layer *layer, hd_value *x, int axis, int64_t start, int64_t step,
                              int64_t count);
hd_value *hd_layer_concat(hd_layer *layer, hd_value *const *parts, int count, int axis);
// Constant indices are checked, and become a slice if they are evenly spaced.
hd_value *hd_layer_gather(hd_layer *layer, hd_value *x, hd_value *indices, int axis);

// ---- Shapes. hd_shape also serves for any list with an entry for each axis. ----

hd_shape hd_shape_filled(int rank, int64_t value);
// The axes from `first` up to `end`.
hd_shape hd_shape_part(const hd_shape *shape, int first, int end);
hd_shape hd_shape_without_ones(const hd_shape *shape);
// The number of elements, as a size.
int64_t hd_shape_size(hd_context *cx, const hd_shape *shape);
// Whether the shapes can be equal. Where live sizes differ, the plan then requires that they are.
bool hd_shape_require_same(hd_context *cx, const hd_shape *a, const hd_shape *b);
// Gives the axis of extent -1 whatever the others leave of `elements`.
void hd_shape_infer_extent(hd_context *cx, hd_shape *shape, int64_t elements);
void hd_shape_append(hd_context *cx, hd_shape *shape, int64_t extent);
bool hd_shape_same(const hd_shape *a, const hd_shape *b);
hd_shape hd_shape_broadcast(hd_context *cx, const hd_shape *a, const hd_shape *b);
// Refuses negative extents, and sizes past HD_MAX_ELEMENTS.
void hd_shape_check(hd_context *cx, const hd_shape *shape);
const char *hd_shape_text(hd_context *cx, const hd_shape *shape);

// The type in which arithmetic on `type` is done.
hd_dtype hd_arithmetic_type(hd_dtype type);

#endif
