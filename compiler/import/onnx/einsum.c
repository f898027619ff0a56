// Einsum. Operands are multiplied from left to right, each pair as a batch of matrix products.
#include "compiler/import/onnx/node.h"

#include <string.h>

// Labels are numbered in the order of an implicit output: an ellipsis's axes, and then the letters.
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum { FIRST_LETTER = HD_MAX_RANK, LABELS = FIRST_LETTER + sizeof letters - 1 };
_Static_assert(LABELS <= 64, "a set of labels fits 64 bits");

typedef uint64_t label_set;

typedef struct {
  hd_value *value;
  hd_shape labels; // one for each axis
} term;

typedef struct {
  hd_layer *layer;
  const char *equation;
  int64_t extents[LABELS];
} einsum;

static bool holds(label_set set, int64_t label) {
  return set >> label & 1;
}

// Labels of extent 1 broadcast, so they count as absent.
static label_set labels_of(const term *t) {
  label_set set = 0;
  for (int axis = 0; axis < t->labels.rank; axis++)
    if (t->value->shape.dims[axis] != 1) set |= UINT64_C(1) << t->labels.dims[axis];
  return set;
}

static int place_of(const hd_shape *labels, int64_t label) {
  int place = 0;
  while (place < labels->rank && labels->dims[place] != label) place++;
  return place;
}

// ---- Reading the equation ----

static _Noreturn void refuse(const einsum *e, const char *why) {
  hd_raise(e->layer->cx, HD_INVALID, "the equation '%s' %s", e->equation, why);
}

static int count_letters(const char *text) {
  int count = 0;
  for (; *text && *text != ',' && *text != '-'; text++) count += strchr(letters, *text) != NULL;
  return count;
}

// term = { letter | "..." }, where the one ellipsis stands for `unnamed` axes.
static hd_shape read_term(const einsum *e, const char **text, int unnamed) {
  hd_shape labels = {0};
  bool has_ellipsis = false;
  for (; **text && **text != ',' && **text != '-'; ++*text) {
    const char *letter = strchr(letters, **text);
    if (letter) {
      hd_shape_append(e->layer->cx, &labels, FIRST_LETTER + (letter - letters));
    } else if (!has_ellipsis && !strncmp(*text, "...", 3)) {
      has_ellipsis = true;
      *text += 2;
      for (int left = unnamed; left > 0; left--) hd_shape_append(e->layer->cx, &labels, FIRST_LETTER - left);
    } else if (**text != ' ') {
      refuse(e, "may hold only letters, commas, '->' and one '...' a term");
    }
  }
  return labels;
}

static void record_extents(einsum *e, const term *t) {
  hd_context *cx = e->layer->cx;
  const hd_shape *shape = &t->value->shape;
  if (t->labels.rank != shape->rank)
    refuse(e,
           hd_format(cx, "gives %d axes to an input of shape %s", t->labels.rank, hd_shape_text(cx, shape)));
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t *extent = &e->extents[t->labels.dims[axis]], own = shape->dims[axis];
    if (!hd_broadcast_size(cx, extent, own))
      refuse(e, hd_format(cx, "joins axes of extents %s and %s", hd_size_text(cx, *extent),
                          hd_size_text(cx, own)));
  }
}

// equation = term { "," term } [ "->" term ]. Gives the output's labels.
static hd_shape read_equation(einsum *e, term *terms, int count) {
  const char *text = e->equation;
  int uses[LABELS] = {0}, unnamed = 0;
  for (int label = 0; label < LABELS; label++) e->extents[label] = 1;
  for (term *t = terms; t < terms + count; t++) {
    if (t > terms && *text++ != ',') refuse(e, "has fewer terms than there are inputs");
    t->labels = read_term(e, &text, t->value->shape.rank - count_letters(text));
    record_extents(e, t);
    for (int axis = 0; axis < t->labels.rank; axis++) uses[t->labels.dims[axis]]++;
  }
  if (*text == ',') refuse(e, "has more terms than there are inputs");
  for (int label = 0; label < FIRST_LETTER; label++) unnamed += uses[label] > 0;

  hd_shape output = {0};
  if (!*text) {
    for (int label = 0; label < LABELS; label++)
      if (label < FIRST_LETTER ? uses[label] : uses[label] == 1)
        hd_shape_append(e->layer->cx, &output, label);
    return output;
  }
  if (strncmp(text, "->", 2) != 0) refuse(e, "has a '-' with no '>'");
  text += 2;
  output = read_term(e, &text, unnamed);
  if (*text) refuse(e, "goes on after its output");
  for (int axis = 0; axis < output.rank; axis++)
    if (!uses[output.dims[axis]] || place_of(&output, output.dims[axis]) != axis)
      refuse(e, "has a letter in its output twice, or one that no input has");
  return output;
}

// ---- Computing ----

// Appends those of the term's labels that are in `set`, and gives the product of their extents.
static int64_t append_labels(const einsum *e, hd_shape *labels, const term *t, label_set set) {
  int64_t size = 1;
  for (int axis = 0; axis < t->labels.rank; axis++) {
    int64_t label = t->labels.dims[axis];
    if (!holds(set, label) || place_of(labels, label) < labels->rank) continue;
    hd_shape_append(e->layer->cx, labels, label);
    size = hd_size_multiply(e->layer->cx, size, e->extents[label]);
  }
  return size;
}

static hd_shape shape_of(const einsum *e, hd_shape labels) {
  for (int axis = 0; axis < labels.rank; axis++) labels.dims[axis] = e->extents[labels.dims[axis]];
  return labels;
}

// The term with its axes as `labels` lists them.
static hd_value *arrange(const einsum *e, const term *t, const hd_shape *labels) {
  hd_shape shape = shape_of(e, *labels), place = t->labels;
  if (hd_shape_same(labels, &t->labels)) return t->value;
  for (int axis = 0; axis < place.rank; axis++) place.dims[axis] = place_of(labels, place.dims[axis]);
  return hd_layer_apply(
      e->layer, "arrange", HD_INPUTS(t->value),
      HD_ATTRIBUTES(hd_layer_list(e->layer, "shape", &shape), hd_layer_list(e->layer, "place", &place)));
}

// Sums over the labels that are not `needed`.
static term sum_others(const einsum *e, const term *t, label_set needed) {
  label_set own = labels_of(t);
  if (!(own & ~needed)) return *t;
  hd_shape labels = {0}, summed = {0};
  append_labels(e, &labels, t, own & needed);
  term result = {.labels = labels};
  append_labels(e, &labels, t, own);
  for (int axis = result.labels.rank; axis < labels.rank; axis++)
    hd_shape_append(e->layer->cx, &summed, axis);
  result.value = hd_onnx_reduce(e->layer, "reduce_sum", arrange(e, t, &labels), &summed, false);
  return result;
}

static term multiply(const einsum *e, term a, term b, label_set needed) {
  hd_layer *layer = e->layer;
  a = sum_others(e, &a, needed | labels_of(&b));
  b = sum_others(e, &b, needed | labels_of(&a));
  label_set in_a = labels_of(&a), in_b = labels_of(&b), inner = in_a & in_b & ~needed;

  hd_shape left = {0};
  int64_t batch = append_labels(e, &left, &a, in_a & in_b & needed);
  hd_shape right = left;
  int64_t rows = append_labels(e, &left, &a, in_a & ~in_b);
  term product = {.labels = left};
  int64_t steps = append_labels(e, &left, &a, inner);
  append_labels(e, &right, &a, inner);
  int64_t columns = append_labels(e, &right, &b, in_b & ~in_a);
  append_labels(e, &product.labels, &b, in_b & ~in_a);

  hd_value *x = hd_layer_reshape(layer, arrange(e, &a, &left), &(hd_shape){3, {batch, rows, steps}});
  hd_value *w = hd_layer_reshape(layer, arrange(e, &b, &right), &(hd_shape){3, {batch, steps, columns}});
  hd_shape shape = shape_of(e, product.labels);
  product.value = hd_layer_reshape(
      layer, hd_layer_apply(layer, steps == 1 ? "mul" : "batch_matmul", HD_INPUTS(x, w), NULL), &shape);
  return product;
}

static hd_value *import_einsum(hd_onnx_node *node) {
  hd_onnx_need(node, "equation");
  einsum e = {.layer = node->layer, .equation = hd_onnx_string(node, "equation")};
  int count = node->input_count;
  term *terms = HD_ARRAY(node->cx, term, count);
  for (int at = 0; at < count; at++) terms[at].value = node->inputs[at];
  hd_shape output = read_equation(&e, terms, count);

  label_set *needed_after = HD_ARRAY(node->cx, label_set, count);
  for (int axis = 0; axis < output.rank; axis++) needed_after[count - 1] |= UINT64_C(1) << output.dims[axis];
  for (int at = count - 1; at > 0; at--) needed_after[at - 1] = needed_after[at] | labels_of(&terms[at]);
  term result = terms[0];
  for (int at = 1; at < count; at++) result = multiply(&e, result, terms[at], needed_after[at]);
  result = sum_others(&e, &result, needed_after[count - 1]);
  return arrange(&e, &result, &output);
}

const hd_onnx_operator hd_onnx_einsum_operators[] = {
    {"Einsum", import_einsum, 1, HD_ONNX_ANY_COUNT, NULL},
    {0},
};
