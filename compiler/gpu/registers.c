#include "compiler/gpu/registers.h"

#include "compiler/ir/scalar.h"

enum { GROUP = HD_WARP_GROUP, RESERVED_SHARED_BYTES = 1024 };
// A multiprocessor has four parts, each with its own registers and a quarter of the warps.
enum { PARTS = 4, PART_REGISTERS = 16384, REGISTER_GRAIN = 8, MAX_REGISTERS = 240, MAX_WARPS = 64 };
// What the loader needs, and what a reader needs beside its sums: at least, and so that it never spills.
enum { LOADER_REGISTERS = 24, SPARE_REGISTERS = 32, AMPLE_REGISTERS = 88 };

typedef struct {
  hd_map sums;
  int widest;
} census;

static void count_sums(hd_context *cx, hd_stmt s, void *state) {
  census *found = state;
  if (!hd_is_instruction(s, HD_PRODUCT)) return;
  int count = 0;
  HD_EACH (operand, s->instruction.operands) {
    if (operand->use != HD_UPDATES) continue;
    hd_map_put(cx, &found->sums, operand->element, operand->element);
    if (++count > found->widest) found->widest = count;
  }
}

hd_register_needs hd_register_needs_of(hd_context *cx, hd_stmt s) {
  census found = {0};
  hd_visit_stmts(cx, s, count_sums, &found);
  return (hd_register_needs){(int64_t)found.sums.count, found.widest};
}

static int64_t round_down(int64_t value, int64_t grain) {
  return value / grain * grain;
}

static int64_t equal_registers(int64_t blocks, int64_t threads) {
  int64_t warps = blocks * threads / HD_WARP;
  return warps > MAX_WARPS
             ? 0
             : round_down(PART_REGISTERS / HD_WARP / hd_ceil_divide(warps, PARTS), REGISTER_GRAIN);
}

// Only a whole group of warps can hand its registers to the others.
static hd_register_budget budget_for(hd_register_needs needs, const hd_target *target, int64_t blocks,
                                     int64_t readers) {
  hd_register_budget equal = {blocks, HD_WARP, equal_registers(blocks, readers + HD_WARP), 0};
  if (readers % GROUP || readers + GROUP > target->max_threads ||
      equal.registers >= needs.sums + AMPLE_REGISTERS || equal.registers >= MAX_REGISTERS)
    return equal;
  int64_t at_first = equal_registers(blocks, readers + GROUP), all = at_first * (readers + GROUP);
  if (at_first < needs.widest + SPARE_REGISTERS)
    return equal; // the assembler fits each instruction into these
  int64_t each = round_down((all - (int64_t)LOADER_REGISTERS * GROUP) / readers, REGISTER_GRAIN);
  if (each > MAX_REGISTERS) each = MAX_REGISTERS;
  int64_t left = round_down((all - each * readers) / GROUP, REGISTER_GRAIN);
  return each > equal.registers ? (hd_register_budget){blocks, GROUP, each, left} : equal;
}

hd_register_budget hd_budget_registers(hd_register_needs needs, const hd_target *target,
                                       const hd_routine *routine) {
  int64_t blocks =
      (target->shared_bytes + RESERVED_SHARED_BYTES) / (routine->shared_bytes + RESERVED_SHARED_BYTES);
  if (routine->resident && routine->resident < blocks) blocks = routine->resident;
  for (; blocks > 1; blocks--) {
    hd_register_budget tried = budget_for(needs, target, blocks, routine->threads);
    int64_t needed = needs.sums + (blocks > hd_ceil_divide(routine->tasks, target->units) ? AMPLE_REGISTERS
                                                                                          : SPARE_REGISTERS);
    if (tried.registers >= needed) return tried;
  }
  return budget_for(needs, target, 1, routine->threads);
}

int64_t hd_idle_registers(hd_register_needs needs, hd_register_budget budget) {
  return (budget.registers < MAX_REGISTERS ? budget.registers : MAX_REGISTERS) - needs.sums -
         SPARE_REGISTERS - REGISTER_GRAIN;
}
