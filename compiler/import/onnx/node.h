// What an ONNX operator's importer sees of its node, and the tables that list the importers.
#ifndef HEDDLE_IMPORT_ONNX_NODE_H
#define HEDDLE_IMPORT_ONNX_NODE_H

#include "compiler/import/known.h"
#include "compiler/import/layer.h"
#include "compiler/import/onnx/tensor.h"
#include "compiler/import/size_arithmetic.h"
#include "onnx.pb-c.h"

#include <limits.h>

typedef Hd__Onnx__NodeProto hd_onnx_node_proto;
typedef struct hd_onnx_operator hd_onnx_operator;

typedef struct {
  hd_context *cx;
  hd_layer *layer;
  const hd_onnx_operator *row;
  int opset;
  int input_count, output_count;
  hd_value **inputs;  // NULL where one is left out; those that the row requires never are
  hd_value **outputs; // for importers with several; one left NULL is refused if the model uses it

  const hd_onnx_node_proto *proto;
  const hd_onnx_narrow *narrow; // the type of a last input that is an initialiser of a narrow one
  const hd_map *tensors;        // from an attribute to the hd_onnx_tensor that it holds
  hd_known_values *known;
  bool *is_read; // for each attribute
} hd_onnx_node;

// ---- Operators ----

// A row in one of the tables that operators.c lists.
struct hd_onnx_operator {
  const char *name;                        // after its domain and a dot, unless that is the standard one
  hd_value *(*import)(hd_onnx_node *node); // gives the first output
  int least_inputs, most_inputs;
  const char *op; // for an importer that serves several operators
};

#define HD_ONNX_ANY_COUNT INT_MAX

// ---- Inputs ----

// NULL for an optional input that is absent.
hd_value *hd_onnx_input(const hd_onnx_node *node, int at);
// The shape of an input that must have `least_rank` axes or more.
const hd_shape *hd_onnx_shape(hd_onnx_node *node, int at, int least_rank);
// An input that must have this shape. If it is absent, the result is filled with `fallback`, in `type`.
hd_value *hd_onnx_shaped(hd_onnx_node *node, int at, const hd_shape *shape, hd_dtype type, double fallback);
// The shape of an input that must have exactly `rank` axes.
const hd_shape *hd_onnx_ranked(hd_onnx_node *node, int at, int rank);
// An input of one element, with no axes.
hd_value *hd_onnx_single(hd_onnx_node *node, int at);
// Refuses a value that is not of a float type, or not of an integer type.
hd_value *hd_onnx_floats_only(hd_onnx_node *node, hd_value *value);
hd_value *hd_onnx_integers_only(hd_onnx_node *node, hd_value *value);
// An axis in [-rank, rank), counted from the front.
int hd_onnx_axis(hd_onnx_node *node, int64_t axis, int rank);
// The same for a list, in which no axis may be twice.
hd_shape hd_onnx_axes(hd_onnx_node *node, hd_constant axes, int rank);

// ---- Inputs whose values are needed now. An absent input gives an empty list. ----

hd_constant hd_onnx_known_integers(hd_onnx_node *node, int at);
// The same, for a list that may hold live sizes.
hd_constant hd_onnx_known_sizes(hd_onnx_node *node, int at);
hd_constant hd_onnx_known_reals(hd_onnx_node *node, int at);
// An input of one element: an integer or a real, as its type is.
hd_constant hd_onnx_known_scalar(hd_onnx_node *node, int at);
int64_t hd_onnx_known_integer(hd_onnx_node *node, int at, int64_t fallback);
// The same, where it may be a live size.
int64_t hd_onnx_known_size(hd_onnx_node *node, int at, int64_t fallback);
// An element of an input, as a constant or a formula of live sizes.
hd_expr hd_onnx_known_formula(hd_onnx_node *node, int at, int element);
// The size that an integer's formula gives. Its sizes are pinned if a plan cannot follow it.
int64_t hd_onnx_formula_size(hd_onnx_node *node, hd_expr formula);
// Many lists began as attributes, and are inputs from some opset on.
hd_constant hd_onnx_moved_integers(hd_onnx_node *node, const char *attribute, int input, int since_opset);
hd_constant hd_onnx_moved_sizes(hd_onnx_node *node, const char *attribute, int input, int since_opset);
// A list with an entry for each axis of some tensor.
hd_shape hd_onnx_to_shape(hd_onnx_node *node, hd_constant list);

// ---- Attributes. One that the importer never asks for is refused. ----

bool hd_onnx_has(const hd_onnx_node *node, const char *name);
void hd_onnx_need(hd_onnx_node *node, const char *name);
// For an attribute that cannot change the result of inference.
void hd_onnx_ignore(hd_onnx_node *node, const char *name);

int64_t hd_onnx_integer(hd_onnx_node *node, const char *name, int64_t fallback);
double hd_onnx_real(hd_onnx_node *node, const char *name, double fallback);
hd_constant hd_onnx_integers(hd_onnx_node *node, const char *name); // empty when absent
hd_constant hd_onnx_reals(hd_onnx_node *node, const char *name);
hd_value *hd_onnx_tensor_attribute(hd_onnx_node *node, const char *name); // NULL when absent
// The place of a string attribute among `choices`, which end with NULL. The first is the default.
int hd_onnx_choice(hd_onnx_node *node, const char *name, const char *const *choices);
// Likewise for each of a list of strings, without regard to case.
hd_constant hd_onnx_choices(hd_onnx_node *node, const char *name, const char *const *choices);
const char *hd_onnx_string(hd_onnx_node *node, const char *name); // "" when absent
#define HD_ONNX_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

// Refuses a size, stride or amount of padding so large that arithmetic on it could overflow.
int64_t hd_onnx_bounded(hd_onnx_node *node, const char *name, int64_t value);
// An attribute that counts something, and so is from 1 up to that limit. With a fallback of 0, it is
// required.
int64_t hd_onnx_count(hd_onnx_node *node, const char *name, int64_t fallback);

// A type attribute. Absent or 0, it is `fallback`.
hd_dtype hd_onnx_type_attribute(hd_onnx_node *node, const char *name, hd_dtype fallback);

// ---- Outputs ----

// Whether the node names this output.
bool hd_onnx_wants(const hd_onnx_node *node, int at);

// ---- One operator in terms of another ----

// What the standard operator `type` gives for `inputs`, which end with NULL, and this node's attributes.
hd_value *hd_onnx_import_as(const hd_onnx_node *node, const char *type, hd_value *const *inputs);
// NumPy's matmul.
hd_value *hd_onnx_matmul(hd_layer *layer, hd_value *a, hd_value *b);
// Applies an op of ops/reduce.op over any `axes`, each listed once. With `keep`, they stay with extent 1.
hd_value *hd_onnx_reduce(hd_layer *layer, const char *op, hd_value *x, const hd_shape *axes, bool keep);

#endif
