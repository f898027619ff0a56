// Instructions as inline PTX.
#include "compiler/codegen/c_emitter.h"

// "%3, %4, %5"
static const char *list(hd_c_emitter *e, int first, int count) {
  hd_text names = {.cx = e->cx};
  for (int i = first; i < first + count; i++) hd_text_item(&names, hd_format(e->cx, "%%%d", i));
  return hd_text_string(&names);
}

// ---- Products ----

static const char *ptx_type(hd_c_emitter *e, hd_dtype type) {
  const char *name = hd_type_name(type);
  return hd_is_signed(type) ? hd_format(e->cx, "s%s", name + 1) : name;
}

// "f32.f16.f16"
static const char *product_types(hd_c_emitter *e, const hd_product *p) {
  return hd_format(e->cx, "%s.%s", ptx_type(e, p->intrinsic->sum_type),
                   p->intrinsic->is_tf32
                       ? "tf32.tf32"
                       : hd_format(e->cx, "%s.%s", ptx_type(e, p->types[0]), ptx_type(e, p->types[1])));
}

static const char *spell_mma(hd_c_emitter *e, const hd_product *p) {
  const int *counts = p->counts;
  const char *sums = list(e, 0, counts[HD_SUMS]);
  return hd_format(e->cx, "mma.sync.aligned.m%dn%dk%d.row.col.%s.%s {%s}, {%s}, {%s}, {%s};",
                   p->intrinsic->rows, hd_product_columns(p), p->intrinsic->depth, product_types(e, p),
                   ptx_type(e, p->intrinsic->sum_type), sums, list(e, counts[HD_SUMS], counts[HD_FACTOR_A]),
                   list(e, counts[HD_SUMS] + counts[HD_FACTOR_A], counts[HD_FACTOR_B]), sums);
}

// Makes the 64 bits `name` from operand `place`. Outside a cluster, an address has no bits past its field.
// The offset is added last, so that a panel's descriptors share the rest.
static const char *spell_descriptor(hd_c_emitter *e, const hd_instruction *instruction, int place,
                                    const char *name) {
  enum { UNIT_BYTES = 16, BLOCK_ROWS = 8 };
  const hd_instruction_operand *operand = &instruction->operands.items[place];
  const hd_array *array = operand->element->buffer;
  // In units: the address, the distance between pieces, and that between blocks of rows. Then the swizzle.
  int unit = UNIT_BYTES / (int)hd_dtype_size(array->type);
  int low = operand->tile.offset / unit + (operand->tile.between_pieces / unit << 16);
  unsigned mode = array->swizzle == 128 ? 1 : array->swizzle == 64 ? 2 : 3;
  unsigned high = mode << 30 | (unsigned)array->swizzle * BLOCK_ROWS / UNIT_BYTES;
  return hd_format(e->cx, "shr.u32 low, %%%d, 4; add.u32 low, low, %d; mov.b64 %s, {low, 0x%X};", place, low,
                   name, high);
}

static const char *spell_wgmma(hd_c_emitter *e, const hd_instruction *instruction) {
  const hd_product *p = instruction->product;
  int a = p->counts[HD_SUMS], b = a + p->counts[HD_FACTOR_A];
  bool is_a_in_place = instruction->operands.items[a].use == HD_DESCRIPTOR;
  // Only 16-bit factors can be transposed, and only in place.
  const char *transposes = hd_is_half(p->types[1]) ? hd_format(e->cx, "%s, %d", is_a_in_place ? ", 0" : "",
                                                               instruction->operands.items[b].tile.is_across)
                                                   : "";
  return hd_format(e->cx,
                   "{ .reg .b32 low; .reg .b64 a, b; %s %s "
                   "wgmma.mma_async.sync.aligned.m%dn%dk%d.%s {%s}, %s, b, 1, 1, 1%s; }",
                   is_a_in_place ? spell_descriptor(e, instruction, a, "a") : "",
                   spell_descriptor(e, instruction, b, "b"), p->intrinsic->rows, hd_product_columns(p),
                   p->intrinsic->depth, product_types(e, p), list(e, 0, a),
                   is_a_in_place ? "a" : hd_format(e->cx, "{%s}", list(e, a, b - a)), transposes);
}

static const char *word_text(hd_c_emitter *e, const hd_instruction *instruction, int part) {
  hd_word word = hd_word_of(e->cx, e->target, instruction, part);
  if (word.source)
    hd_map_put(e->cx, &e->arrays, word.value->buffer,
               hd_format(e->cx, "((const uint *)%s)", hd_c_address(e, word.source, hd_index(e->cx, 0))));
  return hd_c_emit_named(e, word.value).text;
}

// It has no effect but on its sum, so the compiler may move it.
static void emit_dot_product(hd_c_emitter *e, const hd_instruction *instruction) {
  const hd_product *p = instruction->product;
  const char *a = word_text(e, instruction, HD_FACTOR_A), *b = word_text(e, instruction, HD_FACTOR_B);
  hd_text_line(&e->code, "asm(\"dp4a.%c32.%c32 %%0, %%1, %%2, %%0;\" : \"+r\"(%s) : \"r\"(%s), \"r\"(%s));",
               *ptx_type(e, p->types[0]), *ptx_type(e, p->types[1]),
               hd_c_element(e, instruction->operands.items[0].element), a, b);
}

static void emit_dot_products(hd_c_emitter *e, const hd_instruction *instruction) {
  hd_expr lane = instruction->lane;
  hd_stmt whole = hd_instruction_stmt(e->cx, *instruction);
  for (int64_t i = 0; i <= (lane ? lane->hi : 0); i++)
    emit_dot_product(
        e, &(lane ? hd_substitute_stmt(e->cx, whole, lane, hd_index(e->cx, i)) : whole)->instruction);
}

// ---- The others ----

static const char *spell_matrix_load(hd_c_emitter *e, const hd_instruction *instruction) {
  int count = instruction->operands.count - 1;
  hd_text text = {.cx = e->cx};
  hd_text_add(&text, "ldmatrix.sync.aligned.m8n8.x%d%s.shared.b16 {%s}, [%%%d];", count,
              instruction->opcode == HD_LOAD_TRANSPOSED ? ".trans" : "", list(e, 0, count), count);
  for (int i = 0; instruction->opcode == HD_LOAD_AS_TF32 && i < count; i++)
    hd_text_add(&text, " cvt.rna.tf32.f32 %%%d, %%%d;", i, i);
  return text.chars;
}

static const char *spell_tile_copy(hd_c_emitter *e, const hd_instruction *instruction) {
  enum { START = 3 };
  const hd_plan_map *map = &e->maps[instruction->number];
  int rank = (int)map->rank;
  const char *copy =
      hd_format(e->cx,
                "cp.async.bulk.tensor.%dd.shared::cluster.global%s.mbarrier::complete_tx::bytes "
                "[%%0], [%%1, {%s}], [%%2]",
                rank, map->pixels ? ".im2col" : "", list(e, START, rank));
  if (!map->pixels) return hd_format(e->cx, "%s;", copy);
  hd_text taps = {.cx = e->cx}, narrowing = {.cx = e->cx};
  for (int axis = 0; axis < rank - 2; axis++) {
    hd_text_add(&narrowing, ".reg .b16 tap%d; cvt.u16.u32 tap%d, %%%d; ", axis, axis, START + rank + axis);
    hd_text_item(&taps, hd_format(e->cx, "tap%d", axis));
  }
  return hd_format(e->cx, "{ %s%s, {%s}; }", narrowing.chars, copy, taps.chars);
}

// PTX, in which %0, %1 and so on are the operands.
static const char *spell(hd_c_emitter *e, const hd_instruction *instruction) {
  hd_context *cx = e->cx;
  int number = instruction->number;
  switch (instruction->opcode) {
  case HD_PRODUCT:
    return instruction->product->intrinsic->scope == HD_WARP ? spell_mma(e, instruction->product)
                                                             : spell_wgmma(e, instruction);
  case HD_LOAD_MATRICES:
  case HD_LOAD_TRANSPOSED:
  case HD_LOAD_AS_TF32: return spell_matrix_load(e, instruction);
  case HD_PACK_HALVES: return "mov.b32 %0, {%1, %2};";
  case HD_ROUND_TO_TF32: return "cvt.rna.tf32.f32 %0, %1;";
  case HD_BEGIN_PRODUCTS: return "wgmma.fence.sync.aligned;";
  case HD_COMMIT_PRODUCTS: return "wgmma.commit_group.sync.aligned;";
  case HD_AWAIT_PRODUCTS: return hd_format(cx, "wgmma.wait_group.sync.aligned %d;", number);
  case HD_ASYNC_FENCE: return "fence.proxy.async.shared::cta;";
  case HD_SHUFFLE_XOR: return hd_format(cx, "shfl.sync.bfly.b32 %%0, %%1, %d, 31, -1;", number);
  case HD_SHUFFLE_FIRST: return "shfl.sync.idx.b32 %0, %1, 0, 31, -1;";
  case HD_OPAQUE_MOVE: return "mov.u32 %0, %1;";
  case HD_ELECT: return "{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }";
  case HD_SYNC_WARP: return "bar.warp.sync -1;";
  case HD_SYNC_THREADS: return hd_format(cx, "bar.sync 1, %d;", number);
  case HD_MBARRIER_INIT: return "mbarrier.init.shared::cta.b64 [%0], %1;";
  case HD_MBARRIER_ARRIVE: return "mbarrier.arrive.shared::cta.b64 _, [%0];";
  case HD_MBARRIER_EXPECT: return "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;";
  case HD_MBARRIER_AWAIT:
    return "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
           "@!done bra again; }";
  case HD_MBARRIER_AWAIT_EITHER:
    return "{ .reg .pred a, b; again: mbarrier.test_wait.parity.shared::cta.b64 a, [%0], 0; "
           "mbarrier.test_wait.parity.shared::cta.b64 b, [%1], 0; or.pred a, a, b; "
           "@!a nanosleep.u32 64; @!a bra again; }";
  case HD_COPY_TILE: return spell_tile_copy(e, instruction);
  case HD_PREFETCH_MAP: return "prefetch.tensormap [%0];";
  case HD_RAISE_REGISTERS: return hd_format(cx, "setmaxnreg.inc.sync.aligned.u32 %d;", number);
  case HD_LOWER_REGISTERS: return hd_format(cx, "setmaxnreg.dec.sync.aligned.u32 %d;", number);
  case HD_AWAIT_EARLIER: return "griddepcontrol.wait;";
  case HD_START_LATER: return "griddepcontrol.launch_dependents;";
  case HD_AWAIT_AND_START_LATER: return "griddepcontrol.wait; griddepcontrol.launch_dependents;";
  }
  hd_raise(cx, HD_INTERNAL, "internal error: an unknown instruction");
}

// ---- Operands ----

static const char *shared_address(hd_c_emitter *e, const hd_array *buffer, hd_expr index) {
  if (!e->has_shared_base)
    return hd_format(e->cx, "(uint)__cvta_generic_to_shared(%s)", hd_c_address(e, buffer, index));
  hd_expr bytes =
      hd_plus(e->cx, hd_times(e->cx, index, (int64_t)hd_dtype_size(buffer->type)), buffer->offset);
  return hd_format(e->cx, "shared_base + %s", hd_c_operand(e, hd_c_emit_expr(e, bytes)));
}

// The operand with its constraint.
static const char *constrained(hd_c_emitter *e, const hd_instruction *instruction,
                               const hd_instruction_operand *operand) {
  hd_expr x = operand->element;
  if (operand->use == HD_MAP) return hd_format(e->cx, "\"l\"(&map%d)", instruction->number);
  if (operand->use == HD_NUMBER) return hd_format(e->cx, "\"r\"((int)(%s))", hd_c_emit_expr(e, x).text);
  if (hd_is_address(operand)) return hd_format(e->cx, "\"r\"(%s)", shared_address(e, x->buffer, x->args[0]));
  const char *mode = operand->use == HD_WRITES ? "=" : operand->use == HD_UPDATES ? "+" : "";
  const char *kind = x->type == HD_F32 ? "f" : hd_is_half(x->type) ? "h" : "r";
  return hd_format(e->cx, "\"%s%s\"(%s)", mode, kind, hd_c_element(e, x));
}

void hd_c_emit_instruction(hd_c_emitter *e, const hd_instruction *instruction) {
  HD_ASSERT(e->cx, e->target->api == HD_CUDA);
  if (instruction->product && instruction->product->intrinsic->scope == HD_LANE) {
    emit_dot_products(e, instruction);
    return;
  }
  hd_text written = {.cx = e->cx}, read = {.cx = e->cx};
  bool touches_memory = !instruction->operands.count || instruction->opcode == HD_AWAIT_PRODUCTS;
  HD_EACH (operand, instruction->operands) {
    bool is_written = operand->use == HD_WRITES || operand->use == HD_UPDATES;
    hd_text_item(is_written ? &written : &read, constrained(e, instruction, operand));
    touches_memory |= hd_is_address(operand);
  }
  hd_text_line(&e->code, "asm volatile(\"%s\" : %s : %s%s);", spell(e, instruction), hd_text_string(&written),
               hd_text_string(&read), touches_memory ? " : \"memory\"" : "");
}
