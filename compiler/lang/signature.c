// Matching attributes and shapes to an op's parameters.
#include "compiler/base/ascii.h"
#include "compiler/base/text.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/expansion.h"

#include <inttypes.h>
#include <string.h>

const char *hd_func_shape_print(hd_context *cx, const hd_func *func) {
  return hd_format(cx, "%s%s", hd_dtype_name(func->type),
                   hd_sizes_text(cx, hd_domain_sizes(cx, &func->axes), func->axes.count));
}

// ---- Attributes ----

static bool is_parameter_name(const hd_op *op, const char *name) {
  HD_EACH (attribute, op->attributes)
    if (strcmp((*attribute)->text, name) == 0) return true;
  HD_EACH (input, op->inputs)
    HD_EACH (entry, input->entries)
      if (entry->size->kind == HD_SYNTAX_NAME && strcmp(entry->size->text, name) == 0) return true;
  return false;
}

// Whether the expression needs a size or an attribute that is not bound yet.
static bool must_wait(const hd_op *op, const hd_bindings *bindings, const hd_syntax *syntax) {
  if (!syntax) return false;
  if (syntax->kind == HD_SYNTAX_NAME)
    return !hd_bindings_find(bindings, syntax->text) && is_parameter_name(op, syntax->text);
  for (int i = 0; i < syntax->count; i++)
    if (must_wait(op, bindings, syntax->items[i])) return true;
  return false;
}

void hd_bind_attributes(const hd_scope *scope, const hd_op *op, const hd_bindings *given, hd_location where,
                        hd_bindings *bindings) {
  hd_context *cx = scope->cx;
  for (int i = 0; given && i < given->count; i++) hd_check_attribute(cx, op, given->items[i].name, where);
  HD_EACH (slot, op->attributes) {
    const hd_syntax *attribute = *slot;
    const hd_constant *value = hd_bindings_find(given, attribute->text);
    if (value)
      HD_PUSH(cx, *bindings, (hd_binding){attribute->text, *value});
    else if (attribute->kind != HD_SYNTAX_KEYWORD)
      hd_raise_at(cx, where, "%s needs the attribute '%s'", op->name, attribute->text);
    else if (!must_wait(op, bindings, attribute->items[0]))
      HD_PUSH(cx, *bindings, (hd_binding){attribute->text, hd_evaluate_constant(scope, attribute->items[0])});
  }
}

void hd_bind_defaults(const hd_scope *scope, const hd_op *op, hd_bindings *bindings) {
  HD_EACH (attribute, op->attributes)
    if (!hd_bindings_find(bindings, (*attribute)->text))
      HD_PUSH(scope->cx, *bindings,
              (hd_binding){(*attribute)->text, hd_evaluate_constant(scope, (*attribute)->items[0])});
}

// ---- Shapes ----

enum { UNKNOWN = -1 };

// One tensor being fitted to one parameter.
typedef struct {
  hd_expansion *expansion;
  const hd_parameter *parameter;
  const hd_func *func;
  int *lengths; // of the entries, in axes
} fitting;

static _Noreturn void refuse_shape(const fitting *fit, const char *reason) {
  hd_context *cx = fit->expansion->scope.cx;
  const hd_domain *axes = &fit->func->axes;
  hd_refuse_layer(fit->expansion, fit->parameter->where,
                  hd_format(cx, "the shape %s does not fit %s: %s",
                            hd_sizes_text(cx, hd_domain_sizes(cx, axes), axes->count),
                            hd_parameter_print(cx, fit->parameter), reason));
}

static bool is_free_name(const hd_scope *scope, const hd_syntax *size) {
  return size->kind == HD_SYNTAX_NAME && !hd_bindings_find(scope->bindings, size->text);
}

static int length_of(const fitting *fit, const hd_entry *entry) {
  const hd_scope *scope = &fit->expansion->scope;
  if (!entry->is_group) return 1;
  if (!entry->length)
    return is_free_name(scope, entry->size) ? UNKNOWN : hd_evaluate_integers(scope, entry->size).count;
  int64_t length = hd_evaluate_integer(scope, entry->length);
  if (length < 0 || length > fit->func->axes.count)
    refuse_shape(fit,
                 hd_format(scope->cx, "%s is %" PRId64, hd_syntax_print(scope->cx, entry->length), length));
  return (int)length;
}

// Finds the entries' lengths from the rank. False if more than one is unknown.
static bool solve_by_rank(fitting *fit) {
  hd_context *cx = fit->expansion->scope.cx;
  int unknowns = 0, unknown = 0, rank = fit->func->axes.count;
  int64_t known = 0;
  for (int i = 0; i < fit->parameter->entries.count; i++) {
    fit->lengths[i] = length_of(fit, &fit->parameter->entries.items[i]);
    if (fit->lengths[i] != UNKNOWN) {
      known += fit->lengths[i];
    } else {
      unknown = i;
      unknowns++;
    }
  }
  if (unknowns ? known > rank : known != rank)
    refuse_shape(fit, hd_format(cx, "it must have %s%" PRId64 " %s", unknowns ? "at least " : "", known,
                                known == 1 ? "axis" : "axes"));
  if (unknowns == 1) fit->lengths[unknown] = rank - (int)known;
  return unknowns <= 1;
}

// Takes the unknown lengths from the tensor's own entries. A model's tensor has an entry for each axis.
static void solve_by_entries(fitting *fit) {
  const hd_domain *axes = &fit->func->axes;
  int count = fit->parameter->entries.count;
  bool by_axes = axes->count == count && (!fit->expansion->caller || axes->group_count != count);
  bool fits = by_axes || axes->group_count == count;
  for (int i = 0; i < count && fits; i++) {
    int length = by_axes ? 1 : axes->groups[i].count;
    fits = fit->lengths[i] == UNKNOWN || fit->lengths[i] == length;
    fit->lengths[i] = length;
  }
  if (!fits)
    refuse_shape(fit, hd_format(fit->expansion->scope.cx,
                                "the lengths of its groups are ambiguous unless it has %d entries to match",
                                count));
}

static void bind_size(const fitting *fit, const hd_entry *entry, const int64_t *extents, int length) {
  const hd_scope *scope = &fit->expansion->scope;
  hd_context *cx = scope->cx;
  hd_constant found = hd_constant_integers(cx, extents, length);
  found.is_list = entry->is_group;
  if (is_free_name(scope, entry->size)) {
    HD_PUSH(cx, fit->expansion->instance->bindings, (hd_binding){entry->size->text, found});
    return;
  }
  hd_constant wanted = hd_evaluate_integers(scope, entry->size);
  bool fits = wanted.count == length;
  for (int i = 0; fits && i < length; i++)
    fits = hd_require_equal_sizes(cx, wanted.integers[i], found.integers[i]);
  if (fits) return;
  refuse_shape(fit,
               hd_format(cx, "%s must be %s, not %s",
                         entry->size->kind == HD_SYNTAX_INTEGER ? "a size" : hd_syntax_print(cx, entry->size),
                         hd_constant_print(cx, wanted), hd_constant_print(cx, found)));
}

// The size's name in lower case, made distinct by its position if need be.
static const char *group_name(hd_context *cx, const hd_entry *entry, const hd_domain *earlier) {
  if (entry->size->kind != HD_SYNTAX_NAME) return hd_format(cx, "axis%d", earlier->group_count);
  const char *name = hd_in_lower_case(cx, entry->size->text);
  for (int i = 0; i < earlier->group_count; i++)
    if (strcmp(earlier->groups[i].name, name) == 0) return hd_format(cx, "%s%d", name, earlier->group_count);
  return name;
}

// False if it must be tried again later; with `is_last_chance` it always succeeds or raises.
static bool fit_tensor(hd_expansion *expansion, const hd_parameter *parameter, const hd_func *func,
                       bool is_last_chance, hd_domain *out_domain) {
  hd_context *cx = expansion->scope.cx;
  const hd_instance *instance = expansion->instance;
  const int64_t *sizes = hd_domain_sizes(cx, &func->axes);
  *out_domain = (hd_domain){0};
  if (!parameter->has_entries) {
    hd_domain_add_group(cx, out_domain, "i", sizes, func->axes.count, true);
    return true;
  }
  HD_EACH (entry, parameter->entries)
    if (!is_last_chance &&
        (must_wait(instance->op, &instance->bindings, entry->length) ||
         (entry->size->count && must_wait(instance->op, &instance->bindings, entry->size))))
      return false;
  fitting fit = {expansion, parameter, func, HD_ARRAY(cx, int, parameter->entries.count)};
  if (!solve_by_rank(&fit)) {
    if (!is_last_chance) return false;
    solve_by_entries(&fit);
  }
  for (int i = 0; i < parameter->entries.count; i++) {
    const hd_entry *entry = &parameter->entries.items[i];
    const int64_t *extents = fit.lengths[i] ? sizes + out_domain->count : NULL;
    bind_size(&fit, entry, extents, fit.lengths[i]);
    hd_domain_add_group(cx, out_domain, group_name(cx, entry, out_domain), extents, fit.lengths[i],
                        entry->is_group);
  }
  return true;
}

// One parameter's sizes may settle another's groups, so those that can be solved go first.
hd_domain *hd_match_inputs(hd_expansion *expansion) {
  hd_parameters inputs = expansion->instance->op->inputs;
  hd_domain *domains = HD_ARRAY(expansion->scope.cx, hd_domain, inputs.count);
  bool *is_done = HD_ARRAY(expansion->scope.cx, bool, inputs.count), is_stuck = false;
  for (int left = inputs.count; left;) {
    int before = left;
    for (int i = 0; i < inputs.count; i++) {
      if (is_done[i]) continue;
      is_done[i] = fit_tensor(expansion, &inputs.items[i], expansion->arguments[i], is_stuck, &domains[i]);
      left -= is_done[i];
      is_stuck = false;
    }
    is_stuck = left == before;
  }
  return domains;
}

hd_domain hd_match_output(hd_expansion *expansion, const hd_parameter *output, const hd_func *func) {
  hd_domain domain;
  fit_tensor(expansion, output, func, true, &domain);
  return domain;
}

hd_domain hd_broadcast_domain(const hd_expansion *expansion, hd_location where, hd_func *const *funcs,
                              int count) {
  hd_context *cx = expansion->scope.cx;
  int rank = 0;
  for (int i = 0; i < count; i++)
    if (funcs[i]->axes.count > rank) rank = funcs[i]->axes.count;
  int64_t *extents = HD_ARRAY(cx, int64_t, rank);
  for (int axis = 0; axis < rank; axis++) extents[axis] = 1;
  for (int i = 0; i < count; i++) {
    const hd_domain *own = &funcs[i]->axes;
    for (int axis = 0; axis < own->count; axis++) {
      int64_t *extent = &extents[rank - own->count + axis];
      int64_t size = hd_axis_size(cx, own, axis);
      if (!hd_broadcast_size(cx, extent, size))
        hd_refuse_layer(expansion, where,
                        hd_format(cx, "the shapes do not broadcast: a size of %s meets one of %s",
                                  hd_size_text(cx, *extent), hd_size_text(cx, size)));
    }
  }
  hd_domain domain = {0};
  hd_domain_add_group(cx, &domain, "i", extents, rank, true);
  hd_domain_check(expansion, where, &domain);
  return domain;
}
