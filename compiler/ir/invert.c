// Guesses an inverse by reading each index as digits of a mixed-radix number, then proves it by simplifying.
#include "compiler/ir/invert.h"
#include "compiler/ir/sizes.h"

// unknown == value
typedef struct {
  hd_expr unknown, value;
} equation;

typedef HD_VECTOR(equation) equations;

// Whether it is of that kind, with a positive constant or a live size as its second operand.
static bool is_by_size(hd_expr e, hd_expr_kind kind) {
  return e->kind == kind && (e->args[1]->kind == HD_CONST ? e->args[1]->integer > 0 : hd_is_size(e->args[1]));
}

// `atom`, which is a digit of some number, has this value: add its part to that number's.
static void add_digit(hd_context *cx, equations *numbers, hd_expr atom, hd_expr value) {
  if (is_by_size(atom, HD_MOD)) atom = atom->args[0];
  if (is_by_size(atom, HD_DIV)) {
    value = hd_binary(cx, HD_MUL, value, atom->args[1]);
    atom = atom->args[0];
  }
  HD_EACH (number, *numbers) {
    if (number->unknown != atom) continue;
    number->value = hd_add(cx, number->value, value);
    return;
  }
  HD_PUSH(cx, *numbers, (equation){atom, value});
}

static void split_into_digits(hd_context *cx, equations *numbers, equation given) {
  hd_linear parts = hd_linear_of(&given.unknown);
  hd_expr rest = hd_plus(cx, given.value, -parts.constant);
  // A digit that is worth a live size is above all others.
  for (int i = 0; i < parts.count; i++) {
    hd_expr atom = parts.atoms[i];
    if (!is_by_size(atom, HD_MUL) || hd_is_size(atom) || parts.coefficients[i] < 0) continue;
    hd_expr worth = hd_times(cx, atom->args[1], parts.coefficients[i]);
    hd_expr others = hd_sub(cx, given.unknown, hd_times(cx, atom, parts.coefficients[i]));
    rest = hd_plus(cx, rest, parts.constant);
    split_into_digits(cx, numbers, (equation){atom->args[0], hd_binary(cx, HD_DIV, rest, worth)});
    split_into_digits(cx, numbers, (equation){others, hd_binary(cx, HD_MOD, rest, worth)});
    return;
  }
  for (int64_t above = INT64_MAX;;) {
    int largest = -1;
    for (int i = 0; i < parts.count; i++)
      if (parts.coefficients[i] > 0 && parts.coefficients[i] < above &&
          (largest < 0 || parts.coefficients[i] > parts.coefficients[largest]))
        largest = i;
    if (largest < 0) return;
    above = parts.coefficients[largest];
    add_digit(cx, numbers, parts.atoms[largest], hd_quotient(cx, rest, above));
    rest = hd_remainder(cx, rest, above);
  }
}

static void guess(hd_context *cx, hd_expr call, const hd_domain *reader, hd_expr *out_point) {
  enum { MAX_ROUNDS = 6 };
  equations known = {0};
  for (int axis = 0; axis < call->count; axis++)
    HD_PUSH(cx, known, (equation){call->args[axis], call->func->axes.vars[axis]});
  for (int round = 0; round < MAX_ROUNDS; round++) {
    equations numbers = {0};
    HD_EACH (each, known) split_into_digits(cx, &numbers, *each);
    known = numbers;
  }
  for (int axis = 0; axis < reader->count; axis++) {
    out_point[axis] = hd_index(cx, 0);
    HD_EACH (each, known)
      if (each->unknown == reader->vars[axis]) out_point[axis] = each->value;
  }
}

bool hd_invert_call(hd_context *cx, hd_expr call, const hd_domain *reader, hd_expr *out_point,
                    hd_expr *out_guard) {
  const hd_domain *axes = &call->func->axes;
  for (int axis = 0; axis < axes->count; axis++)
    if (call->args[axis]->reads || !hd_is_true(hd_within(cx, call->args[axis], hd_axis_size(cx, axes, axis))))
      return false;
  guess(cx, call, reader, out_point);

  hd_expr guard = hd_bool(cx, true);
  for (int axis = 0; axis < reader->count; axis++) {
    hd_expr again = hd_substitute(cx, out_point[axis], axes->vars, call->args, axes->count);
    if (!hd_is_zero(hd_sub(cx, again, reader->vars[axis]))) return false;
    guard = hd_and(cx, guard, hd_within(cx, out_point[axis], hd_axis_size(cx, reader, axis)));
  }
  for (int axis = 0; axis < axes->count; axis++) {
    hd_expr again = hd_substitute(cx, call->args[axis], reader->vars, out_point, reader->count);
    guard = hd_and(cx, guard, hd_binary(cx, HD_EQ, again, axes->vars[axis]));
  }
  *out_guard = guard;
  return true;
}
