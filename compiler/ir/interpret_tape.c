#include "compiler/ir/interpret_tape.h"

typedef enum {
  DO_CONSTANT, // a
  DO_COUNTER,  // the counter of loop `level`
  DO_LANE,     // a variable of the row: position / a % b
  DO_SPREAD,   // a single value, repeated along the row
  DO_SUM,      // operands[0] + a * operands[1]
  DO_QUOTIENT, // of an index that is not negative, by a
  DO_REMAINDER,
  DO_GATHER, // source[the single operands[0] + operands[1]]
  DO_SELECT,
  DO_CAST,
  DO_BITCAST,
  DO_OPERATOR,
} action;

struct hd_instruction {
  action action;
  hd_expr_kind kind;
  hd_dtype type, from; // of the result, and of the operands
  int level;           // -1 if it depends on no loop
  int count;           // 1, or the row's points
  size_t slot;
  hd_instruction *operands[3];
  int64_t a, b;
  hd_elements source;
  hd_instruction *spread; // this single value as a row, once that is needed
};

static int padded(int count) {
  return (count + HD_LANES - 1) / HD_LANES * HD_LANES;
}

// ---- Compiling ----

static int row_points(const hd_tape *tape) {
  return (int)hd_domain_points(tape->row);
}

static hd_instruction *as_row(hd_tape *tape, hd_instruction *value);

// An instruction is as wide, and as far in, as its operands.
static hd_instruction *emit(hd_tape *tape, hd_instruction made) {
  if (!made.count) made.count = 1;
  for (int i = 0; i < 3 && made.operands[i]; i++) {
    if (made.operands[i]->level > made.level) made.level = made.operands[i]->level;
    if (made.operands[i]->count > made.count) made.count = made.operands[i]->count;
  }
  if (made.count > 1 && made.action != DO_SPREAD)
    for (int i = made.action == DO_GATHER; i < 3 && made.operands[i]; i++)
      made.operands[i] = as_row(tape, made.operands[i]);
  made.slot = tape->slots;
  tape->slots += (size_t)padded(made.count);
  hd_instruction *instruction = HD_COPY(tape->cx, hd_instruction, &made, 1);
  HD_PUSH(tape->cx, tape->instructions, instruction);
  return instruction;
}

static hd_instruction *as_row(hd_tape *tape, hd_instruction *value) {
  if (value->count == row_points(tape)) return value;
  if (!value->spread)
    value->spread =
        emit(tape, (hd_instruction){DO_SPREAD, .level = -1, .count = row_points(tape), .operands = {value}});
  return value->spread;
}

static hd_instruction *compile(hd_tape *tape, hd_expr e);

static hd_instruction *compile_var(hd_tape *tape, hd_expr var) {
  for (int level = 0; level < tape->loops->count; level++)
    if (tape->loops->vars[level] == var) return emit(tape, (hd_instruction){DO_COUNTER, .level = level});
  int64_t stride = 1;
  for (int axis = tape->row->count; axis-- > 0; stride *= tape->row->extents[axis])
    if (tape->row->vars[axis] == var)
      return emit(tape, (hd_instruction){DO_LANE, .level = -1, .count = row_points(tape), .a = stride,
                                         .b = tape->row->extents[axis]});
  HD_ASSERT(tape->cx, var->lo == var->hi);
  return compile(tape, hd_index(tape->cx, var->lo));
}

// Adds up an index's terms in two parts: those that are one value for the row, and the rest. Each goes from
// the outermost level in, so that partial sums stay out of inner loops.
static void compile_parts(hd_tape *tape, hd_expr index, hd_instruction **out_single,
                          hd_instruction **out_row) {
  hd_linear linear = hd_linear_of(&index);
  hd_instruction *zero = compile(tape, hd_index(tape->cx, 0));
  hd_instruction *parts[2] = {compile(tape, hd_index(tape->cx, linear.constant)), zero};
  for (int level = -1; level < tape->loops->count; level++) {
    for (int i = 0; i < linear.count; i++) {
      hd_instruction *term = compile(tape, linear.atoms[i]), **part = &parts[term->count > 1];
      if (term->level != level) continue;
      int64_t factor = linear.coefficients[i];
      *part = *part == zero && factor == 1
                  ? term
                  : emit(tape, (hd_instruction){DO_SUM, .level = -1, .operands = {*part, term}, .a = factor});
    }
  }
  *out_single = parts[0];
  *out_row = parts[1];
}

static hd_instruction *compile_sum(hd_tape *tape, hd_expr e) {
  hd_instruction *single, *row;
  compile_parts(tape, e, &single, &row);
  if (row->count == 1) return single;
  return emit(tape, (hd_instruction){DO_SUM, .level = -1, .operands = {single, row}, .a = 1});
}

// The members of a func of tuples lie one after another.
static hd_instruction *compile_call(hd_tape *tape, hd_expr e, int64_t member) {
  const hd_elements *source = hd_map_get(tape->elements, e->func);
  hd_instruction gather = {DO_GATHER, .level = e->func == tape->changing ? tape->loops->count - 1 : -1,
                           .source = *source};
  if (!source->count) return compile(tape, hd_index(tape->cx, 0)); // all bits zero, in any type
  hd_expr position = hd_ravel(tape->cx, e->args, e->func->axes.extents, e->count);
  if (e->func->tuple) {
    gather.source.data = (const hd_scalar *)source->data + member * source->count;
    gather.source.type = hd_is_float(hd_member_type(e->func, (int)member)) ? HD_F64 : HD_I64;
  }
  compile_parts(tape, position, &gather.operands[0], &gather.operands[1]);
  return emit(tape, gather);
}

static bool is_quick_division(hd_expr e) {
  return (e->kind == HD_DIV || e->kind == HD_MOD) && e->type == HD_INDEX && e->args[0]->lo >= 0 &&
         e->args[0]->hi < HD_ROW_DIVIDEND_LIMIT && e->args[1]->kind == HD_CONST && e->args[1]->integer > 1;
}

// Floats are held in double. An operator that jumps must not see the digits which an f32 lacks.
static hd_instruction *compile_operand(hd_tape *tape, hd_expr e, int place) {
  hd_expr operand = e->args[place];
  bool jumps = !hd_is_float(e->type) || e->kind == HD_MOD || (e->kind >= HD_FLOOR && e->kind <= HD_ROUND);
  return compile(tape, jumps && operand->type == HD_F32 ? hd_unary(tape->cx, HD_ROUNDED, operand) : operand);
}

static hd_instruction *compile_operator(hd_tape *tape, hd_expr e) {
  HD_ASSERT(tape->cx, e->kind != HD_LOAD);
  hd_instruction made = {DO_OPERATOR, e->kind, e->type, e->args[0]->type, .level = -1};
  made.operands[0] = compile_operand(tape, e, 0);
  if (is_quick_division(e)) {
    made.action = e->kind == HD_DIV ? DO_QUOTIENT : DO_REMAINDER;
    made.a = e->args[1]->integer;
    return emit(tape, made);
  }
  if (e->kind == HD_AND || e->kind == HD_OR) { // of any number of operands
    for (int i = 1; i < e->count; i++) {
      made.operands[1] = compile(tape, e->args[i]);
      made.operands[0] = emit(tape, made);
    }
    return made.operands[0];
  }
  if (e->kind == HD_SELECT) made.action = DO_SELECT;
  if (e->kind == HD_CAST || e->kind == HD_ROUNDED) made.action = DO_CAST;
  if (e->kind == HD_BITCAST) made.action = DO_BITCAST;
  // Nothing changes when a value that was rounded to 16 bits is widened, or an integer becomes 64 bits wide.
  bool is_to_wide_integer = !hd_is_float(made.from) && (e->type == HD_I64 || e->type == HD_INDEX);
  if (e->kind == HD_CAST && (is_to_wide_integer || (hd_is_half(made.from) && e->type == HD_F32)))
    return made.operands[0];
  for (int i = 1; i < e->count; i++) made.operands[i] = compile_operand(tape, e, i);
  return emit(tape, made);
}

static hd_instruction *compile(hd_tape *tape, hd_expr e) {
  hd_instruction *instruction = hd_map_get(&tape->compiled, e);
  if (instruction) return instruction;
  switch (e->kind) {
  case HD_CONST: instruction = emit(tape, (hd_instruction){DO_CONSTANT, .level = -1, .a = e->integer}); break;
  case HD_VAR: instruction = compile_var(tape, e); break;
  case HD_SUM: instruction = compile_sum(tape, e); break;
  case HD_CALL: instruction = compile_call(tape, e, 0); break;
  case HD_MEMBER: instruction = compile_call(tape, e->args[0], e->integer); break;
  default: instruction = compile_operator(tape, e); break;
  }
  hd_map_put(tape->cx, &tape->compiled, e, instruction);
  return instruction;
}

size_t hd_tape_add(hd_tape *tape, hd_expr e) {
  return as_row(tape, compile(tape, e))->slot;
}

// No instruction is further out than its operands, so a stable sort by level keeps them before it.
void hd_tape_finish(hd_tape *tape) {
  hd_instruction **sorted = HD_ARRAY(tape->cx, hd_instruction *, tape->instructions.count);
  tape->first_of_level = HD_ARRAY(tape->cx, int, tape->loops->count);
  int count = 0;
  for (int level = -1; level < tape->loops->count; level++) {
    if (level >= 0) tape->first_of_level[level] = count;
    HD_EACH (instruction, tape->instructions)
      if ((*instruction)->level == level) sorted[count++] = *instruction;
  }
  tape->instructions.items = sorted;
}

// ---- Running ----

static hd_scalar reinterpret(hd_dtype to, hd_dtype from, hd_scalar value) {
  uint64_t bits = 0;
  hd_scalar_write(from, &bits, 0, value);
  return hd_scalar_read(to, &bits, 0);
}

static void execute(const hd_instruction *in, hd_scalar *registers, const int64_t *counters) {
  const hd_scalar *operands[3];
  for (int i = 0; i < 3; i++) operands[i] = registers + (in->operands[i] ? in->operands[i]->slot : 0);
  const hd_scalar *a = operands[0], *b = operands[1];
  hd_scalar *out = registers + in->slot;
  int count = in->count;
  switch (in->action) {
  case DO_CONSTANT: out->integer = in->a; break;
  case DO_COUNTER: out->integer = counters[in->level]; break;
  case DO_LANE:
    for (int i = 0; i < count; i++) out[i].integer = i / in->a % in->b;
    break;
  case DO_SPREAD: hd_row_fill(out, *a, count); break;
  case DO_SUM: hd_row_add_scaled(out, a, (uint64_t)in->a, b, count); break;
  case DO_QUOTIENT:
  case DO_REMAINDER: hd_row_divide(out, a, in->a, in->action == DO_REMAINDER, count); break;
  case DO_GATHER: hd_row_gather(&in->source, (uint64_t)a->integer, b, out, count); break;
  case DO_SELECT: hd_row_select(out, a, b, operands[2], count); break;
  case DO_CAST: hd_row_cast(in->type, in->from, out, a, count); break;
  case DO_BITCAST:
    for (int i = 0; i < count; i++) out[i] = reinterpret(in->type, in->from, a[i]);
    break;
  case DO_OPERATOR: hd_row_apply(in->kind, in->from, out, operands, count); break;
  }
}

void hd_tape_run(const hd_tape *tape, hd_scalar *registers, const int64_t *counters, int moved) {
  for (int i = moved < 0 ? 0 : tape->first_of_level[moved]; i < tape->instructions.count; i++)
    execute(tape->instructions.items[i], registers, counters);
}
