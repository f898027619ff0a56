#include "compiler/ir/print.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/base/text.h"
#include "compiler/ir/func.h"
#include "compiler/ir/sizes.h"
#include "runtime/system.h"

// A value used more than once in a statement is printed once, under a name, if it is at least this long.
enum { SHARED_LENGTH = 100 };

typedef struct {
  hd_context *cx;
  hd_text text;
  hd_map names; // of variables and buffers
  hd_map taken; // from a name to how often it was asked for
  hd_map uses;  // from each node of the current statement to its count of users
  hd_map printed;
  int temporaries;
} printer;

static const char *name_of(printer *p, const void *thing, const char *wanted) {
  const char *name = hd_map_get(&p->names, thing);
  if (name) return name;
  int *asked = hd_map_get(&p->taken, wanted);
  if (!asked) {
    asked = HD_NEW(p->cx, int);
    hd_map_put(p->cx, &p->taken, wanted, asked);
  }
  name = ++*asked == 1 ? wanted : hd_format(p->cx, "%s'%d", wanted, *asked);
  hd_map_put(p->cx, &p->names, thing, name);
  return name;
}

static bool is_infix(hd_expr e) {
  const char *spelling = hd_operator_spelling(e->kind);
  return spelling && e->count > 1 && !(spelling[0] >= 'a' && spelling[0] <= 'z');
}

static const char *expr_text(printer *p, hd_expr e);

static const char *operand_text(printer *p, hd_expr e) {
  const char *text = expr_text(p, e);
  return (is_infix(e) || e->kind == HD_SUM) && text[0] != '$' ? hd_format(p->cx, "(%s)", text) : text;
}

static const char *constant_text(printer *p, hd_expr e) {
  if (e->type == HD_BOOL) return e->integer ? "true" : "false";
  const char *digits = hd_is_float(e->type) ? hd_format_real(p->cx, e->real, e->type != HD_F64)
                                            : hd_format(p->cx, "%" PRId64, e->integer);
  return e->type == HD_INDEX || e->type == HD_F32 ? digits
                                                  : hd_format(p->cx, "%s:%s", digits, hd_type_name(e->type));
}

static const char *sum_text(printer *p, hd_expr e) {
  hd_text text = {.cx = p->cx};
  for (int i = 0; i < e->count; i++) {
    int64_t coefficient = e->coefficients[i];
    hd_text_add(&text, "%s%s", coefficient < 0 ? (i ? " - " : "-") : (i ? " + " : ""),
                operand_text(p, e->args[i]));
    if (llabs(coefficient) != 1) hd_text_add(&text, " * %lld", llabs(coefficient));
  }
  if (e->integer) hd_text_add(&text, " %c %lld", e->integer < 0 ? '-' : '+', llabs(e->integer));
  return hd_text_string(&text);
}

static const char *access_text(printer *p, const hd_array *buffer, hd_expr index, hd_expr predicate) {
  const char *name = name_of(p, buffer, buffer->name), *at = expr_text(p, index);
  if (!predicate || hd_is_true(predicate)) return hd_format(p->cx, "%s[%s]", name, at);
  return hd_format(p->cx, "%s[%s if %s]", name, at, expr_text(p, predicate));
}

static const char *node_text(printer *p, hd_expr e) {
  if (e->kind == HD_CONST) return constant_text(p, e);
  if (e->kind == HD_VAR) return name_of(p, e, e->name);
  if (e->kind == HD_SUM) return sum_text(p, e);
  if (e->kind == HD_LOAD) return access_text(p, e->buffer, e->args[0], e->args[1]);
  hd_text list = {.cx = p->cx};
  for (int i = 0; i < e->count; i++) {
    if (!is_infix(e))
      hd_text_item(&list, expr_text(p, e->args[i]));
    else if (i)
      hd_text_add(&list, " %s %s", hd_operator_spelling(e->kind), operand_text(p, e->args[i]));
    else
      hd_text_add(&list, "%s", operand_text(p, e->args[i]));
  }
  const char *args = hd_text_string(&list);
  if (is_infix(e)) return args;
  if (e->kind == HD_CALL) return hd_format(p->cx, "%s[%s]", name_of(p, e->func, e->func->name), args);
  if (e->kind == HD_CAST) return hd_format(p->cx, "%s(%s)", hd_type_name(e->type), args);
  if (e->kind == HD_BITCAST) return hd_format(p->cx, "bits_as_%s(%s)", hd_type_name(e->type), args);
  return hd_format(p->cx, "%s(%s)", hd_operator_spelling(e->kind), args);
}

static const char *expr_text(printer *p, hd_expr e) {
  const char *text = hd_map_get(&p->printed, e);
  if (text) return text;
  text = node_text(p, e);
  const int *uses = hd_map_get(&p->uses, e);
  if (uses && *uses > 1 && __builtin_strlen(text) >= SHARED_LENGTH) {
    const char *name = hd_format(p->cx, "$%d", p->temporaries++);
    hd_text_line(&p->text, "%s = %s", name, text);
    text = name;
  }
  hd_map_put(p->cx, &p->printed, e, text);
  return text;
}

static void count_uses(printer *p, hd_expr e) {
  int *uses = hd_map_get(&p->uses, e);
  if (!uses) {
    uses = HD_NEW(p->cx, int);
    hd_map_put(p->cx, &p->uses, e, uses);
    for (int i = 0; i < e->count; i++) count_uses(p, e->args[i]);
  }
  ++*uses;
}

static const char *range_text(printer *p, hd_expr var) {
  return hd_format(p->cx, "%s in %" PRId64 "..%" PRId64, name_of(p, var, var->name), var->lo, var->hi + 1);
}

static void print_buffer(printer *p, const char *role, const hd_array *buffer) {
  bool is_placed = buffer->space == HD_SHARED || buffer->space == HD_SCRATCH;
  hd_text_line(&p->text, "%s %s: %s[%" PRId64 "] align %" PRId64 "%s%s", role,
               name_of(p, buffer, buffer->name), hd_type_name(buffer->type), buffer->elements,
               buffer->alignment, is_placed ? hd_format(p->cx, " at %" PRId64, buffer->offset) : "",
               buffer->may_flush ? ", flushing denormals" : "");
}

static const char *lanes_text(printer *p, hd_expr lane) {
  return lane ? hd_format(p->cx, "vector %s: ", range_text(p, lane)) : "";
}

static void print_store(printer *p, const hd_store *store) {
  count_uses(p, store->index);
  count_uses(p, store->predicate);
  count_uses(p, store->value);
  const char *lanes = lanes_text(p, store->lane);
  const char *target = access_text(p, store->buffer, store->index, store->predicate);
  const char *value = expr_text(p, store->value);
  hd_text_line(&p->text, "%s%s%s = %s", store->is_async ? "async " : "", lanes, target, value);
}

static const char *instruction_operand_text(printer *p, const hd_instruction_operand *operand) {
  hd_expr e = operand->element;
  if (operand->use == HD_MAP) return name_of(p, e->buffer, e->buffer->name);
  const char *text = expr_text(p, e);
  if (operand->use != HD_DESCRIPTOR) return hd_is_address(operand) ? hd_format(p->cx, "&%s", text) : text;
  hd_tile_descriptor tile = operand->tile;
  return hd_format(p->cx, "tile(&%s + %d, swizzle %d%s%s)", text, tile.offset, e->buffer->swizzle,
                   tile.is_across ? ", across" : "",
                   tile.between_pieces ? hd_format(p->cx, ", pieces %d apart", tile.between_pieces) : "");
}

static const char *operands_text(printer *p, const hd_instruction_operand *operands, int count) {
  hd_text list = {.cx = p->cx};
  for (int i = 0; i < count; i++) hd_text_item(&list, instruction_operand_text(p, &operands[i]));
  return hd_text_string(&list);
}

// acc[0] += dp4a(u8 {a[0], ...}, i8 {b[0], ...})
static void print_product(printer *p, const hd_instruction *instruction) {
  const hd_product *product = instruction->product;
  const char *parts[HD_PRODUCT_PARTS];
  for (int part = 0; part < HD_PRODUCT_PARTS; part++)
    parts[part] = operands_text(p, hd_product_part(instruction, part), product->counts[part]);
  hd_text_line(&p->text, "%s%s += %s(%s {%s}, %s {%s})", lanes_text(p, instruction->lane), parts[HD_SUMS],
               product->intrinsic->name, hd_type_name(product->types[0]), parts[HD_FACTOR_A],
               hd_type_name(product->types[1]), parts[HD_FACTOR_B]);
}

// theirs[0] = shuffle_xor(ours[0], mask = 4)
static void print_instruction(printer *p, const hd_instruction *instruction) {
  static const struct {
    const char *name, *number;
  } opcodes[] = {
#define X(enumerator, name, number) {name, number},
      HD_OPCODES(X)
#undef X
  };
  hd_text results = {.cx = p->cx}, arguments = {.cx = p->cx};
  HD_EACH (operand, instruction->operands)
    hd_text_item(operand->use == HD_WRITES ? &results : &arguments, instruction_operand_text(p, operand));
  const char *number = opcodes[instruction->opcode].number;
  if (number) hd_text_item(&arguments, hd_format(p->cx, "%s = %d", number, instruction->number));
  hd_text_line(&p->text, "%s%s%s(%s)", hd_text_string(&results), results.length ? " = " : "",
               opcodes[instruction->opcode].name, hd_text_string(&arguments));
}

const char *hd_loop_kind_name(hd_loop_kind kind) {
  static const char *const names[] = {"for",      "for",       "unrolled",   "vectorized",
                                      "parallel", "gpu_block", "gpu_thread", "cooperative"};
  return names[kind];
}

static void print_stmt(printer *p, hd_stmt s);

static void print_nested(printer *p, const char *head, hd_stmt body) {
  hd_text_line(&p->text, "%s {", head);
  p->text.indent++;
  print_stmt(p, body);
  p->text.indent--;
  hd_text_line(&p->text, "}");
}

static void print_stmt(printer *p, hd_stmt s) {
  static const char *const spaces[] = {"global", "shared", "private", "scratch"};
  p->uses = p->printed = (hd_map){0};
  switch (s->kind) {
  case HD_BLOCK:
    for (int i = 0; i < s->block.count; i++) print_stmt(p, s->block.items[i]);
    break;
  case HD_FOR:
    print_nested(
        p,
        hd_format(p->cx, "%s %s%s%s", hd_loop_kind_name(s->loop.kind), range_text(p, s->loop.var),
                  s->loop.end ? hd_format(p->cx, " until %s", expr_text(p, s->loop.end)) : "",
                  s->loop.condition ? hd_format(p->cx, " while %s", expr_text(p, s->loop.condition)) : ""),
        s->loop.body);
    break;
  case HD_LET: {
    const char *value = expr_text(p, s->let.value);
    hd_text_line(&p->text, "let %s = %s", range_text(p, s->let.var), value);
    print_stmt(p, s->let.body);
    break;
  }
  case HD_IF:
    print_nested(p, hd_format(p->cx, "if %s", expr_text(p, s->branch.condition)), s->branch.then);
    if (!hd_is_nothing(s->branch.otherwise)) print_nested(p, "else", s->branch.otherwise);
    break;
  case HD_ALLOCATE:
    print_buffer(p, spaces[s->allocate.buffer->space], s->allocate.buffer);
    print_stmt(p, s->allocate.body);
    break;
  case HD_STORE: print_store(p, &s->store); break;
  case HD_PREFETCH:
    hd_text_line(&p->text, "prefetch %s", access_text(p, s->store.buffer, s->store.index, NULL));
    break;
  case HD_BARRIER: hd_text_line(&p->text, "barrier"); break;
  case HD_COMMIT: hd_text_line(&p->text, "commit"); break;
  case HD_INSTRUCTION:
    (s->instruction.product ? print_product : print_instruction)(p, &s->instruction);
    break;
  case HD_WAIT: hd_text_line(&p->text, "wait %d", s->pending); break;
  }
}

const char *hd_print_expr(hd_context *cx, hd_expr e) {
  printer p = {.cx = cx, .text = {.cx = cx}, .taken = {.by_text = true}};
  count_uses(&p, e);
  const char *last = expr_text(&p, e);
  return hd_format(cx, "%s%s", hd_text_string(&p.text), last);
}

static const char *extents_text(hd_context *cx, const hd_plan_map *map) {
  hd_text text = {.cx = cx};
  for (uint32_t axis = map->rank; axis-- > 0;)
    hd_text_item(&text, hd_size_text(cx, (int64_t)map->extents[axis]));
  return hd_text_string(&text);
}

static void print_map(printer *p, const hd_routine *routine, const hd_plan_map *map, const char *extents) {
  hd_text box = {.cx = p->cx};
  for (uint32_t axis = map->rank; axis-- > 0;) hd_text_item(&box, hd_format(p->cx, "%u", map->box[axis]));
  const hd_array *array = routine->arguments.items[map->argument];
  hd_text_line(&p->text, "map of %s[%s] in %s", name_of(p, array, array->name), extents,
               map->pixels ? hd_format(p->cx, "%u windows of %u channels", map->pixels, map->box[0])
                           : hd_format(p->cx, "boxes of [%s]", box.chars));
}

static void print_bases(printer *p, const hd_routine *routine) {
  hd_text bases = {.cx = p->cx};
  for (int i = 0; i < routine->arguments.count; i++)
    hd_text_item(&bases, hd_format(p->cx, "%u", routine->bases[i]));
  hd_text_line(&p->text, "in the buffers of arguments %s", hd_text_string(&bases));
}

static const char *routine_text(hd_context *cx, const hd_routine *routine, const char **extents) {
  printer p = {.cx = cx, .text = {.cx = cx}, .taken = {.by_text = true}};
  HD_EACH (argument, routine->arguments)
    print_buffer(&p,
                 (*argument)->is_written    ? "output"
                 : (*argument)->is_by_value ? "value"
                 : (*argument)->is_constant ? "constant"
                                            : "input",
                 *argument);
  if (routine->library_call) return hd_format(cx, "%s%s\n", hd_text_string(&p.text), routine->library_call);
  if (routine->bases) print_bases(&p, routine);
  HD_EACH (map, routine->maps) print_map(&p, routine, map, extents[map - routine->maps.items]);
  hd_text head = {.cx = cx};
  hd_text_add(&head, "launch %s", range_text(&p, routine->task));
  if (routine->thread) hd_text_add(&head, ", %s", range_text(&p, routine->thread));
  if (routine->may_flush) hd_text_add(&head, ", flushing denormals");
  if (routine->resident) hd_text_add(&head, ", %d to a multiprocessor", routine->resident);
  if (routine->overlaps) hd_text_add(&head, ", overlapping later ones");
  print_nested(&p, hd_text_string(&head), routine->body);
  return hd_text_string(&p.text);
}

typedef struct {
  const hd_routine *routine;
  const char **extents;
  char *text;
} printing;

static void print_routine(hd_context *cx, void *argument) {
  printing *p = argument;
  p->text = strdup(routine_text(cx, p->routine, p->extents));
  if (!p->text) hd_check(cx, hd_out_of_memory());
}

// Every launch is printed, for its key, and that takes many times the memory of the text. So the work is done
// in a context of its own, which knows nothing of the sizes in the maps.
const char *hd_print_routine(hd_context *cx, const hd_routine *routine) {
  printing p = {routine, HD_ARRAY(cx, const char *, routine->maps.count), NULL};
  for (int i = 0; i < routine->maps.count; i++) p.extents[i] = extents_text(cx, &routine->maps.items[i]);
  hd_with_scratch(cx, print_routine, &p);
  hd_defer(cx, free, p.text);
  return p.text;
}
