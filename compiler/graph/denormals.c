#include "compiler/graph/denormals.h"

#include <math.h>

#include "compiler/graph/traits.h"
#include "compiler/ir/interpret.h"
#include "compiler/ir/scalar.h"

enum { MOST_BIASES = 1 << 16 }; // a larger constant is not worth reading

// What can be said of a value in the mode that flushes, from the least to the most.
typedef enum {
  SPOILT, // it may differ from the right one
  COPIED, // it is right, and may be a denormal
  NORMAL, // it is right, and no denormal
  BIAS,   // also, it is 0 or so large that adding a normal number to it gives no denormal
} soundness;

static soundness of_number(double number) {
  return number == 0 || fabs(number) >= 0x1p-100 ? BIAS : COPIED;
}

static soundness of_constant(hd_context *cx, const hd_value *value) {
  int64_t count = hd_shape_elements(&value->shape);
  if (count > MOST_BIASES) return COPIED;
  const void *data = value->func->data;
  if (value->func->kind != HD_FUNC_DATA) {
    void *computed = hd_alloc(cx, (size_t)count, hd_dtype_size(value->type));
    hd_interpret_constant(cx, value->func, computed);
    data = computed;
  }
  for (int64_t at = 0; at < count; at++)
    if (of_number(hd_scalar_read(value->type, data, at).real) != BIAS) return COPIED;
  return BIAS;
}

static soundness lesser(soundness a, soundness b) {
  return a < b ? a : b;
}

static soundness remember(hd_context *cx, hd_map *known, const void *key, soundness found) {
  hd_map_put(cx, known, key, HD_COPY(cx, soundness, &found, 1));
  return found;
}

static soundness of_expr(hd_context *cx, hd_map *known, hd_expr e);

// `known` has funcs and expressions.
static soundness of_func(hd_context *cx, hd_map *known, const hd_func *func) {
  const soundness *earlier = hd_map_get(known, func);
  if (earlier) return *earlier;
  soundness found = SPOILT;
  if (func->kind == HD_FUNC_PURE) {
    found = of_expr(cx, known, func->body);
  } else if (hd_sums_products(func) && func->body->kind == HD_MUL) {
    hd_expr term = func->body;
    if (lesser(of_expr(cx, known, term->args[0]), of_expr(cx, known, term->args[1])) != SPOILT)
      found = NORMAL;
  } else if (func->kind == HD_FUNC_REDUCE && (func->combiner == HD_MIN || func->combiner == HD_MAX)) {
    if (of_expr(cx, known, func->body) >= NORMAL) found = NORMAL;
  }
  return remember(cx, known, func, found);
}

static soundness of_operator(hd_context *cx, hd_map *known, hd_expr e) {
  soundness least = BIAS;
  bool has_bias = false, takes_floats = false;
  for (int i = 0; i < e->count; i++) {
    soundness operand = of_expr(cx, known, e->args[i]);
    least = lesser(least, operand);
    has_bias |= operand == BIAS;
    takes_floats |= hd_is_float(e->args[i]->type);
  }
  if (e->kind == HD_CALL) return lesser(least, of_func(cx, known, e->func));
  if (e->kind == HD_SELECT || !takes_floats) return least;
  if (e->kind == HD_CAST && (hd_is_half(e->type) || hd_is_half(e->args[0]->type))) return least;
  bool is_selection = e->kind == HD_MIN || e->kind == HD_MAX;
  return least >= NORMAL && (is_selection || (e->kind == HD_ADD && has_bias)) ? NORMAL : SPOILT;
}

static soundness of_expr(hd_context *cx, hd_map *known, hd_expr e) {
  if (e->kind == HD_CONST) return hd_is_float(e->type) ? of_number(e->real) : BIAS;
  const soundness *earlier = hd_map_get(known, e);
  return earlier ? *earlier : remember(cx, known, e, of_operator(cx, known, e));
}

// Adds what is known of the node's results, under their funcs in the graph and in the kernel.
static bool study(hd_context *cx, hd_map *known, const hd_node *node, const hd_map *funcs) {
  const bool *is_factor = hd_factors_of(cx, node);
  for (int i = 0; i < node->inputs.count; i++) {
    const hd_value *input = node->inputs.items[i];
    bool is_bias = input->is_constant && hd_is_float(input->type) && !(is_factor && is_factor[i]);
    if (!hd_map_get(known, input->func))
      remember(cx, known, input->func, is_bias ? of_constant(cx, input) : COPIED);
  }
  bool is_sound = true;
  for (int i = 0; i < node->outputs.count; i++) {
    const hd_value *output = node->outputs.items[i];
    soundness result = of_func(cx, known, node->definition->outputs.items[i].func);
    remember(cx, known, output->func, result);
    remember(cx, known, hd_map_get(funcs, output), result);
    is_sound &= result != SPOILT;
  }
  return is_sound;
}

void hd_allow_flushing(hd_context *cx, hd_kernel *kernel, hd_nodes nodes, const hd_map *funcs) {
  bool has_product = false;
  HD_EACH (node, nodes) has_product |= hd_factors_of(cx, *node) != NULL;
  if (!has_product) return;
  hd_map known = {0};
  kernel->may_flush = true;
  HD_EACH (node, nodes) kernel->may_flush &= study(cx, &known, *node, funcs);
  HD_EACH (stage, kernel->stages) {
    const hd_func *func = (*stage)->func;
    (*stage)->may_flush =
        !kernel->may_flush && func->kind == HD_FUNC_PURE && of_func(cx, &known, func) >= NORMAL;
  }
}
