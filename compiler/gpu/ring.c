#include "compiler/gpu/ring.h"

hd_instruction_operand hd_address_operand(hd_context *cx, hd_array *array, hd_expr index) {
  return (hd_instruction_operand){.use = HD_TILE_ADDRESS,
                                  .element = hd_load(cx, array, index, hd_bool(cx, true))};
}

hd_instruction_operand hd_number_operand(hd_expr value) {
  return (hd_instruction_operand){.use = HD_NUMBER, .element = value};
}

hd_array *hd_array_create(hd_context *cx, const char *name, hd_dtype type, hd_space space, int64_t count) {
  hd_array array = {name, type, space, count, .alignment = (int64_t)hd_dtype_size(type)};
  return HD_COPY(cx, hd_array, &array, 1);
}

// ---- The ring ----

enum { SLOT, LAP, LAST_SLOT, COUNTERS };

void hd_ring_allocate(hd_context *cx, hd_ring *r) {
  r->full = hd_array_create(cx, "full", HD_U64, HD_SHARED, r->slot->hi + 1);
  r->free = hd_array_create(cx, "free", HD_U64, HD_SHARED, r->slot->hi + 1);
  r->place = hd_array_create(cx, "place", HD_I32, HD_PRIVATE, COUNTERS);
}

static hd_expr counter(hd_context *cx, const hd_ring *r, int which) {
  return hd_load(cx, r->place, hd_index(cx, which), hd_bool(cx, true));
}

static hd_stmt set_counter(hd_context *cx, const hd_ring *r, int which, hd_expr value) {
  return hd_store_stmt(cx, (hd_store){r->place, hd_index(cx, which), value, hd_bool(cx, true), .lane = NULL});
}

hd_stmt hd_ring_counted(hd_context *cx, const hd_ring *r, hd_stmt body) {
  for (int which = 0; which < COUNTERS; which++)
    body = hd_then(cx, set_counter(cx, r, which, hd_integer(cx, HD_I32, 0)), body);
  return hd_allocate(cx, r->place, body);
}

hd_stmt hd_ring_advance(hd_context *cx, const hd_ring *r, hd_stmt body) {
  hd_expr slot = counter(cx, r, SLOT), one = hd_integer(cx, HD_I32, 1), lap = counter(cx, r, LAP);
  hd_expr is_last = hd_binary(cx, HD_EQ, slot, hd_integer(cx, HD_I32, r->slot->hi));
  hd_stmt all[] = {
      hd_let(cx, r->slot, hd_cast(cx, HD_INDEX, slot), body), set_counter(cx, r, LAST_SLOT, slot),
      set_counter(cx, r, LAP, hd_select(cx, is_last, hd_add(cx, lap, one), lap)),
      set_counter(cx, r, SLOT, hd_select(cx, is_last, hd_integer(cx, HD_I32, 0), hd_add(cx, slot, one)))};
  return hd_block(cx, all, HD_COUNT(all));
}

hd_stmt hd_ring_await(hd_context *cx, const hd_ring *r, hd_array *barriers, bool in_last_lap) {
  hd_expr lap = hd_add(cx, counter(cx, r, LAP), hd_integer(cx, HD_I32, in_last_lap));
  hd_instruction_operand operands[] = {
      hd_address_operand(cx, barriers, r->slot),
      hd_number_operand(hd_binary(cx, HD_BIT_AND, lap, hd_integer(cx, HD_I32, 1)))};
  return hd_instruction_of(cx, HD_MBARRIER_AWAIT, 0, operands, 2);
}

hd_expr hd_ring_has_wrapped(hd_context *cx, const hd_ring *r) {
  return hd_binary(cx, HD_LT, hd_integer(cx, HD_I32, 0), counter(cx, r, LAP));
}

hd_expr hd_ring_last_slot(hd_context *cx, const hd_ring *r) {
  return hd_cast(cx, HD_INDEX, counter(cx, r, LAST_SLOT));
}
