#include "compiler/gpu/passes.h"

enum { PIECE_BYTES = 16, LINE_PIECES = 8 };

// Memory is taken in lines of 128 bytes, which hold one row or several. A piece's place in its row is
// exclusive-ored with the low bits of its line's number.
static hd_expr swizzled(hd_context *cx, const hd_array *array, hd_expr index) {
  if (!array->swizzle) return index;
  int64_t length = PIECE_BYTES / (int64_t)hd_dtype_size(array->type), pieces = array->swizzle / PIECE_BYTES;
  hd_expr piece = hd_quotient(cx, index, length);
  hd_expr line = hd_remainder(cx, hd_quotient(cx, piece, LINE_PIECES), pieces);
  hd_expr parts[] = {hd_quotient(cx, piece, pieces),
                     hd_binary(cx, HD_BIT_XOR, hd_remainder(cx, piece, pieces), line),
                     hd_remainder(cx, index, length)};
  return hd_sum(cx, parts, (int64_t[]){pieces * length, length, 1}, 3, 0);
}

static hd_expr swizzle_load(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  return e->kind == HD_LOAD ? hd_load(cx, e->buffer, swizzled(cx, e->buffer, e->args[0]), e->args[1]) : e;
}

static hd_stmt swizzle_stmt(hd_context *cx, hd_stmt s, void *loads) {
  if (s->kind != HD_STORE && s->kind != HD_INSTRUCTION) return hd_map_children(cx, s, swizzle_stmt, loads);
  struct hd_stmt_node node = *hd_rewrite_stmt(cx, loads, s);
  if (node.kind == HD_STORE) node.store.index = swizzled(cx, node.store.buffer, node.store.index);
  for (int i = 0; node.kind == HD_INSTRUCTION && i < node.instruction.operands.count; i++)
    if (node.instruction.operands.items[i].use == HD_TILE_ADDRESS ||
        node.instruction.operands.items[i].use == HD_DESCRIPTOR)
      node.instruction.operands.items[i] = s->instruction.operands.items[i];
  return hd_stmt_create(cx, node);
}

hd_stmt hd_swizzle_arrays(hd_context *cx, hd_stmt s) {
  return swizzle_stmt(cx, s, &(hd_rewriter){.rule = swizzle_load});
}
