#include "compiler/driver/plan_sizes.h"

#include "compiler/base/text.h"
#include "compiler/ir/print.h"

static uint32_t add(hd_context *cx, hd_formula_table *table, hd_formula_kind kind, uint32_t a, uint32_t b) {
  HD_PUSH(cx, table->formulas, (hd_plan_formula){kind, a, b, 0});
  return (uint32_t)table->formulas.count;
}

static uint32_t leaf(hd_context *cx, hd_formula_table *table, hd_formula_kind kind, int64_t value) {
  HD_PUSH(cx, table->formulas, (hd_plan_formula){kind, .value = value});
  return (uint32_t)table->formulas.count;
}

static uint32_t number(hd_context *cx, hd_formula_table *table, int64_t value) {
  return hd_formula_for(cx, table, hd_index(cx, value));
}

static uint32_t negation(hd_context *cx, hd_formula_table *table, uint32_t test) {
  return add(cx, table, HD_FORMULA_EQUAL, test, number(cx, table, 0));
}

static uint32_t sum(hd_context *cx, hd_formula_table *table, hd_expr e, const uint32_t *terms) {
  uint32_t total = number(cx, table, e->integer);
  for (int i = 0; i < e->count; i++) {
    uint32_t term = e->coefficients[i] == 1
                        ? terms[i]
                        : add(cx, table, HD_FORMULA_MUL, terms[i], number(cx, table, e->coefficients[i]));
    total = add(cx, table, HD_FORMULA_ADD, total, term);
  }
  return total;
}

static uint32_t fold(hd_context *cx, hd_formula_table *table, hd_formula_kind kind, const uint32_t *args,
                     int count) {
  uint32_t all = args[0];
  for (int i = 1; i < count; i++) all = add(cx, table, kind, all, args[i]);
  return all;
}

// ---- Reals, as graph/real_sizes.h has them ----

static uint32_t real(hd_context *cx, hd_formula_table *table, double value) {
  return hd_formula_for(cx, table, hd_real(cx, HD_F64, value));
}

static uint32_t real_negation(hd_context *cx, hd_formula_table *table, uint32_t a) {
  return add(cx, table, HD_FORMULA_REAL_MUL, a, real(cx, table, -1));
}

// This serves for the bits of reals too.
static uint32_t choice(hd_context *cx, hd_formula_table *table, uint32_t test, uint32_t yes, uint32_t no) {
  uint32_t first = add(cx, table, HD_FORMULA_MUL, test, yes), is_false = negation(cx, table, test);
  return add(cx, table, HD_FORMULA_ADD, first, add(cx, table, HD_FORMULA_MUL, is_false, no));
}

// `a` and `b` are its first and last operands. The result has a double's digits.
static uint32_t translate_real(hd_context *cx, hd_formula_table *table, hd_expr e, uint32_t a, uint32_t b) {
  const double no_fraction = 0x1.8p52; // nothing that is added to this keeps one
  switch (e->kind) {
  case HD_CAST:
    if (!hd_is_float(e->type)) return add(cx, table, HD_FORMULA_TO_INTEGER, a, a);
    return hd_is_float(e->args[0]->type) ? a : add(cx, table, HD_FORMULA_TO_REAL, a, a);
  case HD_ROUNDED: return a;
  case HD_NEG: return real_negation(cx, table, a);
  case HD_ADD: return add(cx, table, HD_FORMULA_REAL_ADD, a, b);
  case HD_SUB: return add(cx, table, HD_FORMULA_REAL_ADD, a, real_negation(cx, table, b));
  case HD_MUL: return add(cx, table, HD_FORMULA_REAL_MUL, a, b);
  case HD_DIV: return add(cx, table, HD_FORMULA_REAL_DIV, a, b);
  case HD_LT: return add(cx, table, HD_FORMULA_REAL_LESS, a, b);
  case HD_LE: return negation(cx, table, add(cx, table, HD_FORMULA_REAL_LESS, b, a));
  case HD_MIN: return choice(cx, table, add(cx, table, HD_FORMULA_REAL_LESS, a, b), a, b);
  case HD_MAX: return choice(cx, table, add(cx, table, HD_FORMULA_REAL_LESS, a, b), b, a);
  case HD_FLOOR: return add(cx, table, HD_FORMULA_FLOOR, a, a);
  case HD_CEIL:
    a = real_negation(cx, table, a);
    return real_negation(cx, table, add(cx, table, HD_FORMULA_FLOOR, a, a));
  case HD_ROUND:
    a = add(cx, table, HD_FORMULA_REAL_ADD, a, real(cx, table, no_fraction));
    return add(cx, table, HD_FORMULA_REAL_ADD, a, real(cx, table, -no_fraction));
  default: hd_pin_sizes_in(cx, e, hd_format(cx, "a plan cannot compute the size %s", hd_print_expr(cx, e)));
  }
}

// ---- Any expression ----

static bool is_widened_index(hd_expr e) {
  return e->kind == HD_CAST && (e->type == HD_I64 || e->type == HD_I32);
}

static uint32_t translate_size(hd_context *cx, hd_formula_table *table, const hd_size_variable *size) {
  hd_formula_for(cx, table, size->definition); // which must come first
  return leaf(cx, table, HD_FORMULA_SIZE, size->number);
}

static uint32_t translate(hd_context *cx, hd_formula_table *table, hd_expr e) {
  if (e->type != HD_INDEX && e->type != HD_BOOL && e->type != HD_F32 && e->type != HD_F64 &&
      !is_widened_index(e))
    hd_pin_sizes_in(cx, e, hd_format(cx, "a size is computed in %s", hd_type_name(e->type)));
  if (e->kind == HD_CONST) return leaf(cx, table, HD_FORMULA_CONSTANT, e->integer);
  if (e->kind == HD_VAR) return translate_size(cx, table, hd_size_variable_of(cx, e));
  uint32_t *args = HD_ARRAY(cx, uint32_t, e->count);
  for (int i = 0; i < e->count; i++) args[i] = hd_formula_for(cx, table, e->args[i]);
  if (hd_is_float(e->args[0]->type) || (hd_is_float(e->type) && e->kind == HD_CAST)) {
    uint32_t result = translate_real(cx, table, e, args[0], args[e->count - 1]);
    return e->type == HD_F32 ? add(cx, table, HD_FORMULA_TO_SINGLE, result, result) : result;
  }
  switch (e->kind) {
  case HD_SUM: return sum(cx, table, e, args);
  case HD_MUL: return fold(cx, table, HD_FORMULA_MUL, args, e->count);
  case HD_DIV: return fold(cx, table, HD_FORMULA_DIV, args, e->count);
  case HD_MOD: return fold(cx, table, HD_FORMULA_MOD, args, e->count);
  case HD_AND:
  case HD_MIN: return fold(cx, table, HD_FORMULA_MIN, args, e->count);
  case HD_OR:
  case HD_MAX: return fold(cx, table, HD_FORMULA_MAX, args, e->count);
  case HD_EQ: return fold(cx, table, HD_FORMULA_EQUAL, args, e->count);
  case HD_LT: return fold(cx, table, HD_FORMULA_LESS, args, e->count);
  case HD_LE: return negation(cx, table, add(cx, table, HD_FORMULA_LESS, args[1], args[0]));
  case HD_NOT: return negation(cx, table, args[0]);
  case HD_CAST: return e->type == HD_BOOL ? negation(cx, table, negation(cx, table, args[0])) : args[0];
  case HD_ABS:
    return add(cx, table, HD_FORMULA_MAX, args[0], hd_formula_for(cx, table, hd_times(cx, e->args[0], -1)));
  case HD_SELECT: return choice(cx, table, args[0], args[1], args[2]);
  default: hd_pin_sizes_in(cx, e, hd_format(cx, "a plan cannot compute the size %s", hd_print_expr(cx, e)));
  }
}

uint32_t hd_formula_for(hd_context *cx, hd_formula_table *table, hd_expr e) {
  if (!e) return 0;
  const uint32_t *known = hd_map_get(&table->numbers, e);
  if (known) return *known;
  uint32_t made = translate(cx, table, e);
  hd_map_put(cx, &table->numbers, e, HD_COPY(cx, uint32_t, &made, 1));
  return made;
}

// A plan of a few kernels, as the tuner makes, may lack a count that the model has.
static bool takes_word(const hd_plan *plan, const hd_size_variable *variable) {
  for (const hd_plan_launch *it = plan->launches; it < plan->launches + plan->launch_count; it++)
    for (const hd_plan_argument *taken = it->arguments; taken < it->arguments + it->argument_count; taken++)
      if (taken->region == HD_REGION_SIZES && taken->offset == (uint64_t)variable->number * sizeof(int32_t))
        return true;
  return false;
}

// Where the runtime finds a size: the first axis of an input that has it.
static hd_plan_size source_of(hd_context *cx, hd_formula_table *table, const hd_plan *plan,
                              const hd_size_variable *variable) {
  hd_expr var = variable->var, definition = variable->definition;
  if (variable->counted_by && takes_word(plan, variable))
    return (hd_plan_size){HD_SIZE_IS_COUNTED, 0, var->lo, var->hi};
  if (variable->counted_by) definition = hd_index(cx, var->lo); // nothing needs it
  if (definition)
    return (hd_plan_size){HD_SIZE_IS_COMPUTED, hd_formula_for(cx, table, definition), var->lo, var->hi};
  int64_t size = hd_size_from(cx, var);
  for (uint32_t input = 0; input < plan->input_count; input++)
    for (int axis = 0; axis < plan->inputs[input].shape.rank; axis++)
      if (plan->inputs[input].shape.dims[axis] == size)
        return (hd_plan_size){input, (uint32_t)axis, var->lo, var->hi};
  hd_raise(cx, HD_INTERNAL, "internal error: no input has the size %s", var->name);
}

uint32_t hd_formula_if_live(hd_context *cx, hd_formula_table *table, int64_t size) {
  return hd_is_live(cx, size) ? hd_formula_for(cx, table, hd_size_expr(cx, size)) : 0;
}

// Leaves the size's capacity in its place.
static uint32_t take_formula(hd_context *cx, hd_formula_table *table, int64_t *size) {
  uint32_t formula = hd_formula_if_live(cx, table, *size);
  *size = hd_capacity(cx, *size);
  return formula;
}

static hd_plan_tensor *with_formulas(hd_context *cx, hd_formula_table *table, const hd_plan_tensor *tensors,
                                     uint32_t count) {
  hd_plan_tensor *all = HD_COPY(cx, hd_plan_tensor, tensors, count);
  for (hd_plan_tensor *tensor = all; tensor < all + count; tensor++) {
    for (int axis = 0; axis < tensor->shape.rank; axis++)
      tensor->formulas[axis] = take_formula(cx, table, &tensor->shape.dims[axis]);
  }
  return all;
}

const hd_plan_map *hd_maps_with_formulas(hd_context *cx, hd_formula_table *table, const hd_plan_map *maps,
                                         int count) {
  hd_plan_map *all = HD_COPY(cx, hd_plan_map, maps, count);
  for (hd_plan_map *map = all; map < all + count; map++) {
    for (uint32_t axis = 0; axis < map->rank; axis++) {
      map->live_extents[axis] = take_formula(cx, table, (int64_t *)&map->extents[axis]);
      map->live_strides[axis] = take_formula(cx, table, (int64_t *)&map->strides[axis]);
    }
  }
  return all;
}

// A condition on counts names the layers that count them. It goes if one of those has been pruned.
static const char *message_of(hd_context *cx, const hd_size_condition *condition) {
  hd_text text = {.cx = cx};
  hd_text_add(&text, "%s", condition->message);
  hd_exprs counts = hd_counts_in(cx, condition->test);
  HD_EACH (count, counts) {
    const hd_size_variable *variable = hd_size_variable_of(cx, *count);
    if (!variable->memory) return NULL;
    hd_text_add(&text, "; %s is what layer '%s' finds in the data", (*count)->name, variable->counted_by);
  }
  return hd_text_string(&text);
}

// An input's axis is where the runtime finds a size, so it has that size and not the narrower one.
static const hd_plan_tensor *as_given(hd_context *cx, const hd_plan_tensor *inputs, uint32_t count) {
  hd_plan_tensor *all = HD_COPY(cx, hd_plan_tensor, inputs, count);
  HD_EACH (variable, hd_sizes_of(cx)->variables)
    for (hd_plan_tensor *input = all; (*variable)->narrowed && input < all + count; input++)
      for (int axis = 0; axis < input->shape.rank; axis++)
        if (input->shape.dims[axis] == (*variable)->narrowed)
          input->shape.dims[axis] = hd_size_from(cx, (*variable)->var);
  return all;
}

void hd_add_sizes(hd_context *cx, hd_formula_table *table, hd_plan *plan) {
  const hd_sizes *known = hd_sizes_of(cx);
  HD_VECTOR(hd_plan_size) sizes = {0};
  HD_VECTOR(hd_plan_condition) conditions = {0};
  plan->inputs = as_given(cx, plan->inputs, plan->input_count);
  HD_EACH (variable, known->variables) HD_PUSH(cx, sizes, source_of(cx, table, plan, *variable));
  HD_EACH (condition, known->conditions) {
    const char *message = message_of(cx, condition);
    if (message)
      HD_PUSH(cx, conditions, (hd_plan_condition){hd_formula_for(cx, table, condition->test), message});
  }
  plan->inputs = with_formulas(cx, table, plan->inputs, plan->input_count);
  plan->outputs = with_formulas(cx, table, plan->outputs, plan->output_count);
  plan->sizes = sizes.items;
  plan->size_count = (uint32_t)sizes.count;
  plan->conditions = conditions.items;
  plan->condition_count = (uint32_t)conditions.count;
  plan->formulas = table->formulas.items;
  plan->formula_count = (uint32_t)table->formulas.count;
}
