// Stages, and what their expressions have beyond arithmetic: reads, reductions and elementwise ops.
#include "compiler/base/text.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/expansion.h"
#include "compiler/lang/parser.h"

#include <inttypes.h>
#include <string.h>

hd_tensor_name *hd_find_tensor(const hd_expansion *expansion, const char *name) {
  return hd_map_get(&expansion->tensors, name);
}

void hd_add_tensor(hd_expansion *expansion, hd_location where, hd_tensor_name *tensor) {
  if (hd_find_tensor(expansion, tensor->name))
    hd_raise_at(expansion->scope.cx, where, "'%s' is defined already", tensor->name);
  hd_map_put(expansion->scope.cx, &expansion->tensors, tensor->name, tensor);
}

static hd_expr presence_at(hd_context *cx, const hd_func *func, const hd_expr *indices) {
  hd_expr test = func->is_present
                     ? hd_substitute(cx, func->is_present, func->axes.vars, indices, func->axes.count)
                     : NULL;
  return test && !test->reads && !hd_is_true(test) ? test : NULL;
}

hd_func *hd_func_wrap(hd_context *cx, const char *name, hd_dtype type, hd_domain axes, hd_func *source) {
  hd_func *func = hd_func_create(cx, HD_FUNC_PURE, name, type, axes);
  func->body = hd_cast(cx, type, hd_call(cx, source, axes.vars));
  func->is_present = presence_at(cx, source, axes.vars);
  return func;
}

hd_dtype hd_storage_type(const hd_scope *scope, hd_term term) {
  hd_dtype type = hd_term_type(scope, term);
  return type == HD_INDEX ? HD_I64 : type;
}

// ---- Reads ----

hd_expr *hd_evaluate_subscripts(const hd_site *site, hd_location where, const hd_tensor_name *tensor,
                                const hd_syntax *const *items, int count) {
  hd_context *cx = site->scope.cx;
  hd_operand values = hd_evaluate_spliced(&site->scope, items, count);
  int rank = tensor->func->axes.count;
  if (values.count != rank)
    hd_raise_at(cx, where, "'%s' has %d %s, but is given %d %s", tensor->name, rank,
                rank == 1 ? "axis" : "axes", values.count, values.count == 1 ? "index" : "indices");
  hd_expr *indices = HD_ARRAY(cx, hd_expr, rank);
  for (int axis = 0; axis < rank; axis++) {
    hd_dtype type = hd_term_type(&site->scope, values.terms[axis]);
    if (hd_is_float(type))
      hd_raise_at(cx, where, "the index for axis %d of '%s' is %s, not an integer; use cast(value, i64)",
                  axis, tensor->name, hd_type_name(type));
    indices[axis] = hd_term_cast(&site->scope, values.terms[axis], HD_INDEX);
  }
  return indices;
}

// Where sizes vary, the runs that would read out of range are refused.
static hd_expr confine_live(const hd_site *site, const hd_tensor_name *tensor, int64_t size, hd_expr index) {
  hd_context *cx = site->scope.cx;
  hd_expr least = hd_live_bound(cx, index, false), most = hd_live_bound(cx, index, true);
  if (least && most) {
    hd_expr test = hd_and(cx, hd_binary(cx, HD_LE, hd_index(cx, 0), least), hd_below(cx, most, size));
    for (int axis = 0; axis < site->around.count; axis++)
      if (site->around.vars[axis]->live)
        test = hd_binary(cx, HD_OR, test, hd_below(cx, site->around.vars[axis]->live, 1));
    if (hd_is_true(test) ||
        (!index->reads &&
         hd_require_of_sizes(cx, test,
                             hd_format(cx, "%s would read '%s' out of range",
                                       hd_op_name(site->expansion->instance->op), tensor->name))))
      return index;
  }
  if (least && most && !index->reads) return NULL;
  hd_expr last = hd_plus(cx, hd_size_expr(cx, size), -1);
  return hd_binary(cx, HD_MAX, hd_binary(cx, HD_MIN, index, last), hd_index(cx, 0));
}

// An index that comes from data is clamped. Any other must be in range.
static hd_expr confine(const hd_site *site, hd_location where, const hd_tensor_name *tensor, int axis,
                       hd_expr index) {
  hd_context *cx = site->scope.cx;
  int64_t extent = tensor->func->axes.extents[axis];
  int64_t size = hd_axis_size(cx, &tensor->func->axes, axis);
  if (site->scope.is_empty || (index->lo >= 0 && index->hi < hd_least_size(cx, size))) return index;
  bool varies = size != extent || (!index->reads && (index->has_sizes || hd_domain_varies(&site->around)));
  hd_expr confined = varies ? confine_live(site, tensor, size, index) : NULL;
  if (confined) return confined;
  bool is_bounded = index->lo > -HD_UNBOUNDED && index->hi < HD_UNBOUNDED;
  if ((index->reads || !is_bounded) && extent)
    return hd_binary(cx, HD_MIN, hd_binary(cx, HD_MAX, index, hd_index(cx, 0)), hd_index(cx, extent - 1));
  const char *place = is_bounded ? hd_format(cx, " at %" PRId64, index->lo < 0 ? index->lo : index->hi) : "";
  hd_refuse_layer(site->expansion, where,
                  hd_format(cx,
                            "'%s' may be read out of range%s on axis %d, whose size is %" PRId64
                            ", and the read has no 'outside'",
                            tensor->name, place, axis, extent));
}

static bool is_tuple(hd_term term) {
  return term.kind == HD_TERM_EXPR && term.expr->type == HD_TUPLE_TYPE;
}

// term.member
static hd_term member_of(const hd_site *site, const hd_syntax *path, hd_term term) {
  if (!is_tuple(term))
    hd_raise_at(site->scope.cx, path->where, "this is a single value, and has no member '%s'", path->text);
  return hd_pick_member(site, path->where, term.expr, path->text);
}

// `fallback` is what `outside` gives, and `path` picks a member before that. Either may be NULL.
static hd_term read_tensor(const hd_site *site, hd_location where, hd_tensor_name *tensor,
                           const hd_syntax *const *items, int count, const hd_syntax *path,
                           const hd_syntax *fallback) {
  hd_context *cx = site->scope.cx;
  if (fallback && !path) hd_need_single_values(cx, where, tensor->func);
  hd_expr *indices = hd_evaluate_subscripts(site, where, tensor, items, count), inside = hd_bool(cx, true);
  if (site->is_probe && tensor == site->holder) return tensor->value;
  const hd_domain *axes = &tensor->func->axes;
  for (int axis = 0; axis < axes->count; axis++) {
    if (fallback)
      inside = hd_and(cx, inside, hd_within(cx, indices[axis], hd_axis_size(cx, axes, axis)));
    else
      indices[axis] = confine(site, where, tensor, axis, indices[axis]);
  }
  if (tensor != site->holder) tensor->is_read = true;
  hd_term element = hd_term_expr(hd_call(cx, tensor->func, indices), tensor->is_firm);
  if (path) element = member_of(site, path, element);
  element.is_present = presence_at(cx, tensor->func, indices);
  if (fallback && inside->reads) element.is_present = NULL;
  if (fallback)
    element = hd_term_select(&site->scope, fallback->where, hd_term_expr(inside, false), element,
                             hd_evaluate_term(&site->scope, fallback));
  element.is_table = tensor->func->is_table;
  return element;
}

// The tensor that `syntax` names or computes, or NULL.
static hd_tensor_name *tensor_of(const hd_site *site, const hd_syntax *syntax) {
  if (site->formula) return NULL;
  if (syntax->kind == HD_SYNTAX_NAME) return hd_find_tensor(site->expansion, syntax->text);
  if (!hd_is_op_call(site->expansion, syntax)) return NULL;
  if (site->holder && site->holder->func) // which exists only once the stage is being updated
    hd_raise_at(site->scope.cx, syntax->where, "call %s before the 'for', and give its result a name",
                syntax->text);
  return hd_call_op(site->expansion, syntax, NULL, 1);
}

// tensor[indices] [[.member] outside fallback]
static bool evaluate_read(const hd_site *site, const hd_syntax *syntax, hd_term *out_term) {
  hd_context *cx = site->scope.cx;
  const hd_syntax *fallback = syntax->kind == HD_SYNTAX_OUTSIDE ? syntax->items[1] : NULL;
  const hd_syntax *read = fallback ? syntax->items[0] : syntax;
  const hd_syntax *path = read->kind == HD_SYNTAX_PATH ? read : NULL;
  if (path) read = path->items[0];
  hd_tensor_name *tensor = read->kind == HD_SYNTAX_INDEX ? tensor_of(site, read->items[0]) : NULL;
  if (tensor) {
    *out_term = read_tensor(site, read->where, tensor, read->items + 1, read->count - 1, path, fallback);
    return true;
  }
  if (read->kind == HD_SYNTAX_INDEX && read->items[0]->kind == HD_SYNTAX_NAME && !site->formula) {
    const char *name = read->items[0]->text;
    if (site->holder && strcmp(name, site->holder->name) == 0)
      hd_raise_at(cx, read->where, "'%s' can read itself only in a 'for'", name);
    if (!hd_locals_find(site->scope.locals, name) && !hd_bindings_find(site->scope.bindings, name))
      hd_raise_at(cx, read->where, "there is no tensor or list called '%s'", name);
  }
  if (fallback) hd_raise_at(cx, syntax->where, "'outside' must follow a read of a tensor, such as x[i]");
  return false;
}

// A scalar tensor, which may go without its brackets, or `absent`.
static bool evaluate_name(const hd_site *site, const hd_syntax *name, hd_term *out_term) {
  if (hd_locals_find(site->scope.locals, name->text) || hd_bindings_find(site->scope.bindings, name->text))
    return false;
  hd_tensor_name *tensor = tensor_of(site, name);
  if (tensor) {
    *out_term = read_tensor(site, name->where, tensor, NULL, 0, NULL, NULL);
    return true;
  }
  *out_term = hd_term_integer(0);
  out_term->is_present = hd_bool(site->scope.cx, false);
  return strcmp(name->text, "absent") == 0;
}

// ---- Reductions ----

static hd_expr_kind combiner_of(const char *name, hd_dtype type) {
  if (strcmp(name, "sum") == 0) return HD_ADD;
  if (strcmp(name, "product") == 0) return HD_MUL;
  if (strcmp(name, "maximum") == 0) return type == HD_BOOL ? HD_OR : HD_MAX;
  if (strcmp(name, "minimum") == 0) return type == HD_BOOL ? HD_AND : HD_MIN;
  return strcmp(name, "every") == 0 ? HD_AND : HD_OR;
}

bool hd_reads_holder(const hd_site *site, hd_expr body) {
  hd_exprs calls = {0};
  if (site->holder->func) hd_collect(site->scope.cx, body, HD_CALL, &calls);
  HD_EACH (call, calls)
    if ((*call)->func == site->holder->func || (*call)->func->within == site->holder->func) return true;
  return false;
}

// The terms from `first` up to `end`, in a balanced tree.
static hd_expr combine_terms(hd_context *cx, hd_expr_kind combiner, hd_expr body, const hd_domain *steps,
                             int64_t first, int64_t end) {
  if (end == first) return hd_combiner_identity(cx, combiner, body->type);
  if (end - first > 1) {
    hd_expr left = combine_terms(cx, combiner, body, steps, first, (first + end) / 2);
    return hd_binary(cx, combiner, left, combine_terms(cx, combiner, body, steps, (first + end) / 2, end));
  }
  hd_expr *at = HD_ARRAY(cx, hd_expr, steps->count);
  hd_unravel(cx, hd_index(cx, first), steps->extents, steps->count, at);
  hd_expr term = hd_substitute(cx, body, steps->vars, at, steps->count);
  return hd_select(cx, hd_within_domain(cx, steps, at), term, hd_combiner_identity(cx, combiner, body->type));
}

static void count_node(hd_context *cx, hd_expr e, void *count) {
  (void)cx, (void)e;
  ++*(int64_t *)count;
}

// A reduction that reads the stage being updated can be no func of its own, so it becomes a formula.
static hd_expr write_out(const hd_site *site, hd_location where, hd_expr_kind combiner, hd_expr body,
                         const hd_domain *steps) {
  enum { MAX_TERMS = 4096 };
  int64_t terms = hd_domain_points(steps), nodes = 0;
  if (terms > MAX_TERMS)
    hd_refuse(&site->scope, where,
              "a reduction that reads '%s' while it is being updated has at most %d terms",
              site->holder->name, MAX_TERMS);
  hd_visit(site->scope.cx, body, count_node, &nodes);
  hd_effort_spend(&site->scope, where, terms * nodes);
  return combine_terms(site->scope.cx, combiner, body, steps, 0, terms);
}

hd_func *hd_add_reduction(const hd_site *site, hd_location where, int number, const hd_domain *steps,
                          hd_dtype type, hd_expr body) {
  hd_context *cx = site->scope.cx;
  const char *name =
      hd_format(cx, "%s.acc%s", site->holder->name, number > 1 ? hd_format(cx, "%d", number) : "");
  const char *identifier = hd_format(cx, "%s_%s", site->holder->name, strrchr(name, '.') + 1);
  hd_func *func = hd_func_create(cx, HD_FUNC_REDUCE, identifier, type, hd_domain_renew(cx, &site->around));
  func->steps = *steps;
  func->body = hd_substitute(cx, body, site->around.vars, func->axes.vars, func->axes.count);
  func->where = where;
  hd_add_stage(site->expansion, name, func);
  return func;
}

// Lifts the reduction into a func of its own, and reads that.
static hd_term evaluate_reduction(const hd_site *site, const hd_syntax *syntax) {
  hd_context *cx = site->scope.cx;
  if (!site->holder) hd_raise_at(cx, syntax->where, "'%s' can be used only in a stage", syntax->text);
  if (!hd_is_built_in_reduction(syntax->text))
    return hd_term_expr(hd_evaluate_declared_reduction(site, syntax), true);
  int number = ++site->holder->reductions;
  hd_indices steps = hd_indices_declare(site, syntax->items + 1, syntax->count - 1, true);
  hd_site inner = hd_site_enter(site, &steps);
  hd_domain_check(site->expansion, syntax->where, &inner.around);
  hd_term term = hd_evaluate_term(&inner.scope, syntax->items[0]);

  hd_dtype type = hd_widened(hd_storage_type(&site->scope, term));
  hd_expr_kind combiner = combiner_of(syntax->text, type);
  bool is_logic = combiner == HD_AND || combiner == HD_OR, is_count = !is_logic && type == HD_BOOL;
  type = is_logic ? HD_BOOL : is_count ? HD_I64 : type;
  hd_expr body = hd_term_cast(&site->scope, term, type);
  bool is_firm = term.is_firm && !is_count;
  hd_func *func = hd_reads_holder(site, body)
                      ? hd_add_stepwise_reduction(site, syntax->where, number, &steps.domain, body)
                      : hd_add_reduction(site, syntax->where, number, &steps.domain, type, body);
  if (!func) return hd_term_expr(write_out(site, syntax->where, combiner, body, &steps.domain), is_firm);
  func->combiner = combiner;
  if (term.is_present && combiner == HD_ADD && body->kind == HD_MUL)
    func->is_present =
        hd_substitute(cx, term.is_present, site->around.vars, func->axes.vars, func->axes.count);
  return hd_term_expr(hd_call(cx, func, site->around.vars), is_firm);
}

// ---- Elementwise ops ----

static hd_term apply_formula(const hd_site *site, const hd_op *op, hd_location where,
                             const hd_term *arguments, const hd_bindings *attributes) {
  hd_context *cx = site->scope.cx;
  hd_bindings bindings = {0};
  hd_site inner = *site;
  inner.formula = op;
  inner.scope.bindings = &bindings;
  inner.scope.locals = NULL;
  for (int i = 0; i < op->inputs.count; i++)
    inner.scope.locals =
        hd_locals_add(cx, inner.scope.locals, op->inputs.items[i].name, hd_operand_single(cx, arguments[i]));
  if (op->inputs.count) {
    const char *type = hd_dtype_name(hd_storage_type(&site->scope, arguments[0]));
    HD_PUSH(cx, bindings, (hd_binding){"type", {HD_WORD, .count = 1, .word = type}});
  }
  hd_bind_attributes(&inner.scope, op, attributes, where, &bindings);
  hd_bind_defaults(&inner.scope, op, &bindings);
  hd_term result = hd_evaluate_term(&inner.scope, op->formula);
  const hd_syntax *type = op->outputs.items[0].type;
  return type ? hd_term_expr(hd_term_cast(&inner.scope, result, hd_evaluate_type(&inner.scope, type)), true)
              : result;
}

static bool evaluate_call(const hd_site *site, const hd_syntax *call, hd_operand *out_value) {
  hd_context *cx = site->scope.cx;
  if (strcmp(call->text, "typeof") == 0 && call->count == 1 && call->items[0]->kind == HD_SYNTAX_NAME) {
    const hd_tensor_name *tensor = tensor_of(site, call->items[0]);
    if (tensor) hd_need_single_values(cx, call->where, tensor->func);
    if (tensor) *out_value = hd_operand_word(hd_dtype_name(tensor->func->type));
    return tensor != NULL;
  }
  const hd_op *op = hd_library_find(site->expansion->library, call->text);
  if (!op || hd_is_function(op->name, !op->is_built_in && op != site->formula)) return false;
  if (!op->formula)
    hd_raise_at(cx, call->where, "%s gives a tensor; index it, as in %s(...)[i]", op->name, op->name);
  hd_bindings attributes = hd_call_attributes(&site->scope, call, op);
  hd_term *arguments = HD_ARRAY(cx, hd_term, op->inputs.count);
  for (int i = 0; i < op->inputs.count; i++) arguments[i] = hd_evaluate_term(&site->scope, call->items[i]);
  *out_value = hd_operand_single(cx, apply_formula(site, op, call->where, arguments, &attributes));
  return true;
}

// ---- Sites ----

// A reduction or a read of a tensor, either of which may be a tuple.
static bool evaluate_element(const hd_site *site, const hd_syntax *syntax, hd_term *out_term) {
  if (syntax->kind == HD_SYNTAX_INDEX || syntax->kind == HD_SYNTAX_OUTSIDE)
    return evaluate_read(site, syntax, out_term);
  if (syntax->kind == HD_SYNTAX_NAME) return evaluate_name(site, syntax, out_term);
  if (syntax->kind != HD_SYNTAX_REDUCTION) return false;
  *out_term = evaluate_reduction(site, syntax);
  return true;
}

static bool evaluate_at_site(const hd_scope *scope, const hd_syntax *syntax, hd_operand *out_value) {
  const hd_site *site = (const hd_site *)scope;
  hd_term term;
  if (syntax->kind == HD_SYNTAX_CALL) return evaluate_call(site, syntax, out_value);
  if (syntax->kind == HD_SYNTAX_PATH) {
    if (!evaluate_element(site, syntax->items[0], &term)) return false;
    term = member_of(site, syntax, term);
  } else if (!evaluate_element(site, syntax, &term)) {
    return false;
  }
  if (is_tuple(term)) hd_need_single_values(scope->cx, syntax->where, term.expr->func);
  *out_value = hd_operand_single(scope->cx, term);
  return true;
}

hd_site hd_site_of(hd_expansion *expansion) {
  hd_site site = {.scope = expansion->scope, .expansion = expansion};
  site.scope.extension = evaluate_at_site;
  return site;
}

// ---- Stages ----

static hd_site begin_stage(hd_expansion *expansion, const char *name, hd_indices indices) {
  hd_site site = hd_site_of(expansion);
  site.holder = HD_NEW(site.scope.cx, hd_tensor_name);
  *site.holder = (hd_tensor_name){.name = name, .is_stage = true, .indices = indices};
  return hd_site_enter(&site, &indices);
}

static hd_tensor_name *end_stage(const hd_site *site, hd_location where, hd_term value) {
  hd_tensor_name *stage = site->holder;
  hd_dtype type = is_tuple(value) ? value.expr->func->type : hd_storage_type(&site->scope, value);
  stage->value = value;
  stage->is_firm = value.is_firm;
  stage->func = hd_func_create(site->scope.cx, HD_FUNC_PURE, stage->name, type, stage->indices.domain);
  stage->func->body = is_tuple(value) ? value.expr : hd_term_cast(&site->scope, value, type);
  stage->func->tuple = is_tuple(value) ? value.expr->func->tuple : NULL;
  if (stage->func->body->kind != HD_MUL) stage->func->is_present = value.is_present;
  stage->func->where = where;
  hd_add_stage(site->expansion, stage->name, stage->func);
  return stage;
}

void hd_define_stage(hd_expansion *expansion, const hd_statement *statement) {
  hd_site site = hd_site_of(expansion);
  hd_indices indices = hd_indices_declare(&site, statement->items.items, statement->items.count, false);
  site = begin_stage(expansion, statement->name, indices);
  const hd_syntax *syntax = statement->value;
  bool is_declared = syntax->kind == HD_SYNTAX_REDUCTION && !hd_is_built_in_reduction(syntax->text);
  hd_term value = is_declared ? evaluate_reduction(&site, syntax) : hd_evaluate_term(&site.scope, syntax);
  hd_add_tensor(expansion, statement->where, end_stage(&site, statement->where, value));
}

hd_func *hd_define_faults(hd_expansion *expansion, const hd_statement *limit) {
  hd_site site = hd_site_of(expansion);
  hd_context *cx = site.scope.cx;
  const hd_syntax *read = limit->value;
  if (read->kind != HD_SYNTAX_INDEX || !tensor_of(&site, read->items[0]))
    hd_raise_at(cx, read->where, "'in' must follow the elements of a tensor, such as at[j]");
  site = begin_stage(expansion, "faults", hd_indices_declare(&site, read->items + 1, read->count - 1, false));
  hd_expr terms[3];
  const hd_syntax *parts[] = {read, limit->least, limit->most};
  for (int i = 0; i < HD_COUNT(parts); i++) {
    hd_term term = hd_evaluate_term(&site.scope, parts[i]);
    if (hd_is_float(hd_term_type(&site.scope, term)))
      hd_raise_at(cx, parts[i]->where, "a range is of integers");
    terms[i] = hd_term_cast(&site.scope, term, HD_I64);
  }
  hd_expr value = terms[0], zero = hd_integer(cx, HD_I64, 0);
  hd_expr is_inside =
      hd_and(cx, hd_binary(cx, HD_LE, terms[1], value), hd_binary(cx, HD_LE, value, terms[2]));
  hd_func *func = hd_func_create(cx, HD_FUNC_PURE, "faults", HD_I64, site.holder->indices.domain);
  func->body = hd_select(cx, is_inside, zero,
                         hd_add(cx, value, hd_cast(cx, HD_I64, hd_binary(cx, HD_LE, zero, value))));
  func->where = limit->where;
  return func;
}

static hd_term read_broadcast(hd_context *cx, hd_tensor_name *tensor, const hd_domain *domain) {
  const hd_domain *own = &tensor->func->axes;
  hd_expr *indices = HD_ARRAY(cx, hd_expr, own->count);
  for (int axis = 0; axis < own->count; axis++)
    indices[axis] =
        hd_axis_size(cx, own, axis) == 1 ? hd_index(cx, 0) : domain->vars[domain->count - own->count + axis];
  tensor->is_read = true;
  return hd_term_expr(hd_call(cx, tensor->func, indices), tensor->is_firm);
}

hd_tensor_name *hd_define_elementwise(hd_expansion *expansion, const hd_op *op, hd_location where,
                                      const char *name, hd_tensor_name *const *arguments,
                                      const hd_bindings *attributes) {
  hd_context *cx = expansion->scope.cx;
  int count = op->inputs.count;
  hd_func **funcs = HD_ARRAY(cx, hd_func *, count);
  for (int i = 0; i < count; i++) funcs[i] = arguments[i]->func;
  hd_site site = begin_stage(expansion, name,
                             (hd_indices){.domain = hd_broadcast_domain(expansion, where, funcs, count)});
  hd_term *elements = HD_ARRAY(cx, hd_term, count);
  for (int i = 0; i < count; i++) elements[i] = read_broadcast(cx, arguments[i], &site.around);
  return end_stage(&site, where, apply_formula(&site, op, where, elements, attributes));
}

// ---- Tables ----

typedef struct {
  HD_VECTOR(int64_t) extents;
  HD_VECTOR(hd_term) entries;
  int rank; // 0 until the first row is read
} table;

// A list whose first item is a list holds rows. Any other expression is a row.
static void read_rows(const hd_scope *scope, const hd_syntax *syntax, int axis, table *t) {
  hd_context *cx = scope->cx;
  bool has_rows = syntax->kind == HD_SYNTAX_LIST && syntax->count && syntax->items[0]->kind == HD_SYNTAX_LIST;
  hd_constant row = has_rows ? (hd_constant){.count = syntax->count}
                             : hd_need_numbers(scope, syntax, hd_evaluate_constant(scope, syntax));
  if (row.kind == HD_WORD) hd_raise_at(cx, syntax->where, "a table holds numbers");
  if (!t->rank) HD_PUSH(cx, t->extents, row.count);
  if (!t->rank && !has_rows) t->rank = axis + 1;
  if ((t->rank && has_rows != (axis + 1 < t->rank)) || t->extents.items[axis] != row.count)
    hd_raise_at(cx, syntax->where, "this row of the table differs in shape from the first");
  for (int i = 0; i < row.count; i++) {
    if (has_rows)
      read_rows(scope, syntax->items[i], axis + 1, t);
    else
      HD_PUSH(cx, t->entries,
              row.kind == HD_REALS ? hd_term_real(row.reals[i]) : hd_term_integer(row.integers[i]));
  }
}

void hd_define_table(hd_expansion *expansion, const hd_statement *statement) {
  hd_site site = hd_site_of(expansion);
  hd_context *cx = site.scope.cx;
  table t = {0};
  read_rows(&site.scope, statement->value, 0, &t);
  hd_dtype type = HD_I64;
  HD_EACH (entry, t.entries)
    if (entry->kind == HD_TERM_REAL) type = site.scope.real_type;
  void *data = hd_alloc(cx, (size_t)t.entries.count, hd_dtype_size(type));
  for (int i = 0; i < t.entries.count; i++) // the integer holds a float's bits too
    hd_scalar_write(type, data, i, (hd_scalar){hd_term_cast(&site.scope, t.entries.items[i], type)->integer});

  hd_func *func = hd_func_create(cx, HD_FUNC_DATA, statement->name, type,
                                 hd_domain_create(cx, "i", t.extents.items, t.rank));
  func->data = data;
  func->is_table = true;
  func->where = statement->where;
  hd_add_tensor(expansion, statement->where,
                HD_COPY(cx, hd_tensor_name, (&(hd_tensor_name){.name = statement->name, .func = func}), 1));
}
