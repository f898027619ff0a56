#include "compiler/ir/sizes.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/base/text.h"
#include "compiler/ir/intern.h"
#include "compiler/ir/print.h"
#include "compiler/ir/scalar.h"

// Handles are far above any real size and far apart, so that careless arithmetic on one gives a size that is
// refused.
#define FIRST_HANDLE INT64_C(0x1d6a51c3e9b75eed)
enum { HANDLE_STEP = 1 << 24 };

hd_sizes *hd_sizes_of(hd_context *cx) {
  void **kept = hd_context_sizes(cx);
  if (!*kept) *kept = HD_NEW(cx, hd_sizes);
  return *kept;
}

int64_t hd_size_create(hd_context *cx, const char *name, int64_t least, int64_t most) {
  if (least == most) return least;
  if (least < 0 || most < least || most > INT32_MAX)
    hd_raise(cx, HD_INVALID, "the size %s cannot range from %lld to %lld", name, (long long)least,
             (long long)most);
  struct hd_expr_node *var = hd_new_var(cx, name, least, most);
  var->has_sizes = true;
  var->has_indices = false;
  hd_sizes *sizes = hd_sizes_of(cx);
  hd_size_variable *variable = HD_NEW(cx, hd_size_variable);
  *variable = (hd_size_variable){var, .number = sizes->variables.count, .typical = most};
  HD_PUSH(cx, sizes->variables, variable);
  hd_map_put(cx, &sizes->variable_of, var, variable);
  return hd_size_from(cx, var);
}

hd_size_variable *hd_size_variable_of(hd_context *cx, hd_expr e) {
  return e->has_sizes ? hd_map_get(&hd_sizes_of(cx)->variable_of, e) : NULL;
}

hd_exprs hd_counts_in(hd_context *cx, hd_expr e) {
  hd_exprs vars = {0}, counts = {0};
  if (e->has_sizes && hd_sizes_of(cx)->counts) hd_collect(cx, e, HD_VAR, &vars);
  HD_EACH (var, vars)
    if ((*var)->has_sizes && hd_size_variable_of(cx, *var)->counted_by) HD_PUSH(cx, counts, *var);
  return counts;
}

bool hd_any_is_counted(hd_context *cx, const int64_t *sizes, int count) {
  for (int i = 0; i < count; i++)
    if (hd_is_live(cx, sizes[i]) && hd_counts_in(cx, hd_size_expr(cx, sizes[i])).count) return true;
  return false;
}

// ---- Handles ----

bool hd_is_live(hd_context *cx, int64_t size) {
  return size >= FIRST_HANDLE && (size - FIRST_HANDLE) % HANDLE_STEP == 0 &&
         (size - FIRST_HANDLE) / HANDLE_STEP < hd_sizes_of(cx)->by_handle.count;
}

bool hd_any_is_live(hd_context *cx, const int64_t *sizes, int count) {
  for (int i = 0; i < count; i++)
    if (hd_is_live(cx, sizes[i])) return true;
  return false;
}

bool hd_is_size(hd_expr e) {
  return e->has_sizes && !e->has_indices && !e->reads;
}

hd_expr hd_size_expr(hd_context *cx, int64_t size) {
  return hd_is_live(cx, size) ? hd_sizes_of(cx)->by_handle.items[(size - FIRST_HANDLE) / HANDLE_STEP]
                              : hd_index(cx, size);
}

// Shows a size that has been padded or cut to a multiple as that multiple, so that its factor can cancel:
//   x + -x % d = d * ((x + d - 1) / d)
//   x - x % d  = d * (x / d)
static hd_expr show_multiple(hd_context *cx, hd_expr size) {
  for (int i = 0; size->kind == HD_SUM && i < size->count; i++) {
    hd_expr atom = size->args[i];
    int64_t sign = size->coefficients[i];
    if (atom->kind != HD_MOD || atom->args[1]->kind != HD_CONST || atom->args[1]->integer < 2 ||
        llabs(sign) != 1)
      continue;
    int64_t d = atom->args[1]->integer;
    hd_expr x = hd_sub(cx, size, hd_times(cx, atom, sign));
    if (hd_is_zero(hd_remainder(cx, hd_add(cx, x, hd_times(cx, atom->args[0], sign)), d)))
      return hd_times(cx, hd_quotient(cx, hd_plus(cx, x, sign > 0 ? d - 1 : 0), d), d);
  }
  return size;
}

int64_t hd_size_from(hd_context *cx, hd_expr e) {
  HD_ASSERT(cx, e->type == HD_INDEX);
  e = show_multiple(cx, e);
  if (e->kind == HD_CONST) return e->integer;
  if (e->lo == e->hi) return e->lo;
  HD_ASSERT(cx, hd_is_size(e));
  hd_sizes *sizes = hd_sizes_of(cx);
  const int64_t *known = hd_map_get(&sizes->handles, e);
  if (known) return *known;
  int64_t handle = FIRST_HANDLE + (int64_t)sizes->by_handle.count * HANDLE_STEP;
  HD_PUSH(cx, sizes->by_handle, e);
  hd_map_put(cx, &sizes->handles, e, HD_COPY(cx, int64_t, &handle, 1));
  return handle;
}

int64_t hd_capacity(hd_context *cx, int64_t size) {
  return hd_is_live(cx, size) ? hd_size_expr(cx, size)->hi : size;
}

int64_t hd_least_size(hd_context *cx, int64_t size) {
  return hd_is_live(cx, size) ? hd_size_expr(cx, size)->lo : size;
}

static hd_expr typical_value(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  const hd_size_variable *variable = hd_size_variable_of(cx, e);
  if (!variable) return e;
  if (!variable->definition) return hd_index(cx, variable->typical);
  hd_expr defined = hd_rewrite(cx, &(hd_rewriter){.rule = typical_value}, variable->definition);
  return hd_index(cx, defined->type == HD_INDEX && defined->hi < e->hi ? defined->hi : e->hi);
}

int64_t hd_typical_size(hd_context *cx, int64_t size) {
  if (!hd_is_live(cx, size)) return size;
  int64_t typical = hd_rewrite(cx, &(hd_rewriter){.rule = typical_value}, hd_size_expr(cx, size))->hi;
  return typical > 0 ? typical : hd_capacity(cx, size) > 0;
}

// A part that is used twice is printed first, as in "$0 = h / 2; $0 * $0".
const char *hd_size_text(hd_context *cx, int64_t size) {
  if (!hd_is_live(cx, size)) return hd_format(cx, "%lld", (long long)size);
  hd_text line = {.cx = cx};
  for (const char *rest = hd_print_expr(cx, hd_size_expr(cx, size)); *rest; rest += *rest == '\n') {
    int length = (int)strcspn(rest, "\n");
    hd_text_add(&line, "%s%.*s", line.length ? "; " : "", length, rest);
    rest += length;
  }
  return hd_text_string(&line);
}

const char *hd_sizes_text(hd_context *cx, const int64_t *sizes, int count) {
  hd_text text = {.cx = cx};
  for (int i = 0; i < count; i++) hd_text_item(&text, hd_size_text(cx, sizes[i]));
  return hd_format(cx, "[%s]", hd_text_string(&text));
}

// ---- Arithmetic ----

int64_t hd_size_apply(hd_context *cx, hd_expr_kind kind, int64_t a, int64_t b) {
  if (!hd_is_live(cx, a) && !hd_is_live(cx, b))
    return hd_scalar_apply(kind, HD_INDEX, (hd_scalar[]){{.integer = a}, {.integer = b}}).integer;
  return hd_size_from(cx, hd_binary(cx, kind, hd_size_expr(cx, a), hd_size_expr(cx, b)));
}

int64_t hd_size_ceil_divide(hd_context *cx, int64_t a, int64_t b) {
  if (!hd_is_live(cx, a) && !hd_is_live(cx, b)) return hd_ceil_divide(a, b);
  if (!hd_is_live(cx, b)) return hd_size_apply(cx, HD_DIV, hd_size_apply(cx, HD_ADD, a, b - 1), b);
  int64_t all_but_last =
      hd_size_apply(cx, HD_DIV, hd_size_apply(cx, HD_SUB, a, 1), hd_size_apply(cx, HD_MAX, b, 1));
  return hd_size_apply(cx, HD_ADD, all_but_last, 1);
}

int64_t hd_size_product(hd_context *cx, const int64_t *sizes, int count) {
  int64_t capacity = 1, product = 1;
  for (int i = 0; i < count; i++)
    if (__builtin_mul_overflow(capacity, hd_capacity(cx, sizes[i]), &capacity)) capacity = INT64_MAX;
  if (capacity >= HD_UNBOUNDED || !capacity || !hd_any_is_live(cx, sizes, count)) return capacity;
  for (int i = 0; i < count; i++) product = hd_size_apply(cx, HD_MUL, product, sizes[i]);
  return product;
}

hd_expr hd_size_compare(hd_context *cx, hd_expr_kind kind, int64_t a, int64_t b) {
  return hd_binary(cx, kind, hd_size_expr(cx, a), hd_size_expr(cx, b));
}

// ---- What a plan assumes ----

bool hd_require_of_sizes(hd_context *cx, hd_expr test, const char *message) {
  if (test->kind == HD_CONST) return hd_is_true(test);
  HD_ASSERT(cx, hd_is_size(test) && test->type == HD_BOOL);
  hd_sizes *sizes = hd_sizes_of(cx);
  if (hd_map_get(&sizes->is_required, test)) return true;
  hd_map_put(cx, &sizes->is_required, test, test);
  if (hd_subject_layer(cx)) message = hd_format(cx, "%s, in %s", message, hd_subject_layer(cx));
  if (hd_subject(cx)) message = hd_format(cx, "%s, in %s", message, hd_subject(cx));
  HD_PUSH(cx, sizes->conditions, (hd_size_condition){test, message});
  return true;
}

bool hd_require_equal_sizes(hd_context *cx, int64_t a, int64_t b) {
  if (a == b || (!hd_is_live(cx, a) && !hd_is_live(cx, b))) return a == b;
  return hd_require_of_sizes(cx, hd_size_compare(cx, HD_EQ, a, b),
                             hd_format(cx, "%s must equal %s", hd_size_text(cx, a), hd_size_text(cx, b)));
}

bool hd_broadcast_size(hd_context *cx, int64_t *size, int64_t other) {
  if (other == 1) return true;
  if (*size != 1 && !hd_require_equal_sizes(cx, *size, other)) return false;
  if (*size == 1 || !hd_is_live(cx, other)) *size = other;
  return true;
}

static void mark_sizes(hd_context *cx, hd_expr e, const char *cause) {
  hd_exprs vars = {0};
  hd_collect(cx, e, HD_VAR, &vars);
  HD_EACH (var, vars) {
    hd_size_variable *variable = hd_size_variable_of(cx, *var);
    if (variable && !variable->cause) variable->cause = cause;
    if (variable && variable->definition) mark_sizes(cx, variable->definition, cause);
  }
}

void hd_pin_sizes_in(hd_context *cx, hd_expr e, const char *cause) {
  mark_sizes(cx, e, cause);
  hd_raise(cx, HD_UNSUPPORTED, "%s, and %s varies", cause, hd_print_expr(cx, e));
}

void hd_need_fixed_sizes(hd_context *cx, const int64_t *sizes, int count, const char *cause) {
  hd_expr last = NULL;
  for (int i = 0; i < count; i++)
    if (hd_is_live(cx, sizes[i])) mark_sizes(cx, last = hd_size_expr(cx, sizes[i]), cause);
  if (last) hd_pin_sizes_in(cx, last, cause);
}
