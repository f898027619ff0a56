// Spells out a matched product: the instructions, and the loads or descriptors that bring them their
// operands.
//
// Both factors are taken in blocks of 8 rows by 16 bytes, which is what a warp holds in one register.
#include "compiler/base/text.h"
#include "compiler/ir/scalar.h"
#include "compiler/lower/tensorize.h"

enum { BLOCK_ROWS = 8, BLOCK_BYTES = 16, MAX_COLUMNS = 256 };

static int64_t element_bytes(const hd_factor *factor) {
  return (int64_t)hd_dtype_size(factor->array->type);
}

static hd_expr index_at(hd_context *cx, const hd_factor *factor, hd_expr row, hd_expr step) {
  return hd_substitute(cx, factor->index, (hd_expr[]){factor->row, factor->step}, (hd_expr[]){row, step}, 2);
}

// Returns the operand's name in the instruction's text.
static const char *add_operand(hd_context *cx, hd_instruction *instruction, hd_operand operand) {
  HD_PUSH(cx, instruction->operands, operand);
  return hd_format(cx, "%%%d", instruction->operands.count - 1);
}

static hd_expr element(hd_context *cx, hd_array *array, hd_expr index) {
  return hd_load(cx, array, index, hd_bool(cx, true));
}

// Adds the accumulators of one tile of rows and of columns [first, end) as operands, and lists them.
static const char *add_sums(hd_context *cx, hd_instruction *instruction, const hd_matrix_product *p, int tile,
                            int first, int end) {
  hd_text names = {.cx = cx};
  for (int block = first / BLOCK_ROWS; block < end / BLOCK_ROWS; block++) {
    for (int i = 0; i < 4; i++) {
      hd_expr at[] = {hd_index(cx, 2 * tile + i / 2), hd_index(cx, 2 * block + i % 2)};
      hd_expr sum = hd_substitute(cx, p->sum, (hd_expr[]){p->m, p->n}, at, 2);
      hd_text_item(&names, add_operand(cx, instruction, (hd_operand){HD_UPDATES, sum}));
    }
  }
  return hd_text_string(&names);
}

static const char *opcode_of(hd_context *cx, const hd_matrix_product *p) {
  hd_text text = {.cx = cx};
  for (const char *c = p->intrinsic->opcode; *c; c++) {
    if (*c != '$')
      hd_text_add(&text, "%c", *c);
    else if (*++c == '0')
      hd_text_add(&text, "%s", p->intrinsic->is_tf32 ? "tf32" : hd_type_name(p->a.array->type));
    else
      hd_text_add(&text, "%d", (int)p->b.row->hi + 1);
  }
  return hd_text_string(&text);
}

static hd_stmt plain(hd_context *cx, const char *text) {
  return hd_instruction_stmt(cx, (hd_instruction){.text = text});
}

// ---- Through registers ----

// Whether each block's 16 bytes are one aligned run, along its steps or else along its rows.
static bool is_run(hd_context *cx, const hd_factor *factor, bool along_steps) {
  hd_expr along = along_steps ? factor->step : factor->row, first;
  int64_t length = along_steps ? BLOCK_BYTES / element_bytes(factor) : BLOCK_ROWS;
  hd_expr lane = hd_var(cx, "lane", length);
  hd_expr value = hd_add(cx, hd_times(cx, hd_var(cx, "block", (along->hi + 1) / length), length), lane);
  return length * element_bytes(factor) == BLOCK_BYTES &&
         hd_is_aligned_run(cx, factor->array, hd_substitute(cx, factor->index, &along, &value, 1),
                           hd_bool(cx, true), lane, &first);
}

// Loads all rows of a factor for one instruction's steps. Each thread gives the address of one run, and the
// instruction hands the elements round. The registers come in the order in which a product takes them, since
// any other costs moves: of a, two blocks of rows for each block of steps; of b, both blocks of steps in
// turn.
static hd_stmt load_blocks(hd_context *cx, const hd_matrix_product *p, const hd_factor *factor,
                           int first_step, hd_array *registers) {
  bool is_transposed = !is_run(cx, factor, true);
  if (is_transposed && !is_run(cx, factor, false))
    hd_raise_at(cx, p->where, "%s needs %s in aligned runs of 16 bytes", p->intrinsic->name,
                factor->array->name);
  hd_stmts all = {0};
  for (int first = 0; first < registers->elements; first += 4) {
    int count = registers->elements - first < 4 ? 2 : 4;
    hd_expr run = hd_remainder(cx, p->thread, BLOCK_ROWS), zero = hd_index(cx, 0);
    hd_expr block = hd_plus(cx, hd_remainder(cx, hd_quotient(cx, p->thread, BLOCK_ROWS), count), first);
    hd_expr rows = hd_quotient(cx, block, 2), steps = hd_remainder(cx, block, 2);
    if (factor == &p->a) {
      rows = hd_plus(cx, steps, first / 2);
      steps = hd_remainder(cx, hd_quotient(cx, block, 2), 2);
    }
    hd_expr row = hd_add(cx, hd_times(cx, rows, BLOCK_ROWS), is_transposed ? zero : run);
    hd_expr step = hd_sum(cx, (hd_expr[]){steps, is_transposed ? run : zero},
                          (int64_t[]){BLOCK_BYTES / element_bytes(factor), 1}, 2, first_step);
    hd_instruction load = {0};
    hd_text names = {.cx = cx};
    for (int i = first; i < first + count; i++)
      hd_text_item(&names,
                   add_operand(cx, &load, (hd_operand){HD_WRITES, element(cx, registers, hd_index(cx, i))}));
    const char *address = add_operand(
        cx, &load, (hd_operand){HD_ADDRESS, element(cx, factor->array, index_at(cx, factor, row, step))});
    hd_text text = {.cx = cx};
    hd_text_add(&text, "ldmatrix.sync.aligned.m8n8.x%d%s.shared.b16 {%s}, [%s];", count,
                is_transposed ? ".trans" : "", names.chars, address);
    // The instruction would cut the fraction off, and so shrink every sum.
    for (int i = 0; p->intrinsic->is_tf32 && i < count; i++)
      hd_text_add(&text, " cvt.rna.tf32.f32 %%%d, %%%d;", i, i);
    load.text = text.chars;
    HD_PUSH(cx, all, hd_instruction_stmt(cx, load));
  }
  return hd_block(cx, all.items, all.count);
}

// The same, from a distributed stage: each thread has its steps already.
static hd_stmt pack_blocks(hd_context *cx, const hd_factor *factor, int first_step, hd_array *registers) {
  int64_t steps = BLOCK_BYTES / element_bytes(factor), own = steps / 4;
  hd_stmts all = {0};
  for (int block = 0; block < registers->elements; block++) {
    hd_instruction pack = {.text = own == 2 ? "mov.b32 %0, {%1, %2};" : "cvt.rna.tf32.f32 %0, %1;"};
    add_operand(cx, &pack, (hd_operand){HD_WRITES, element(cx, registers, hd_index(cx, block))});
    for (int i = 0; i < own; i++) {
      hd_expr index = index_at(cx, factor, hd_index(cx, (int64_t)(block / 4 * 2 + block % 2) * BLOCK_ROWS),
                               hd_index(cx, first_step + block / 2 % 2 * steps + i));
      add_operand(cx, &pack, (hd_operand){HD_READS, element(cx, factor->array, index)});
    }
    HD_PUSH(cx, all, hd_instruction_stmt(cx, pack));
  }
  return hd_block(cx, all.items, all.count);
}

static hd_array *registers_for(hd_context *cx, const hd_factor *factor) {
  hd_array registers = {hd_format(cx, "%s_blocks", factor->array->name), HD_U32, HD_PRIVATE,
                        2 * (factor->row->hi + 1) / BLOCK_ROWS, .alignment = 4};
  return HD_COPY(cx, hd_array, &registers, 1);
}

static const char *add_registers(hd_context *cx, hd_instruction *instruction, hd_array *registers, int first,
                                 int count) {
  hd_text names = {.cx = cx};
  for (int i = 0; i < count; i++)
    hd_text_item(&names,
                 add_operand(cx, instruction,
                             (hd_operand){HD_READS, element(cx, registers, hd_index(cx, first + i))}));
  return hd_text_string(&names);
}

static hd_stmt through_registers(hd_context *cx, const hd_matrix_product *p, int step) {
  hd_array *a = registers_for(cx, &p->a), *b = registers_for(cx, &p->b);
  hd_stmts all = {0};
  HD_PUSH(cx, all,
          p->a.array->is_distributed ? pack_blocks(cx, &p->a, step, a) : load_blocks(cx, p, &p->a, step, a));
  HD_PUSH(cx, all, load_blocks(cx, p, &p->b, step, b));
  for (int i = 0; i < a->elements / 4; i++) {
    for (int j = 0; j < b->elements / 2; j++) {
      hd_instruction product = {0};
      const char *sums = add_sums(cx, &product, p, i, j * BLOCK_ROWS, (j + 1) * BLOCK_ROWS);
      const char *left = add_registers(cx, &product, a, 4 * i, 4);
      const char *right = add_registers(cx, &product, b, 2 * j, 2);
      product.text = hd_format(cx, "%s {%s}, {%s}, {%s}, {%s};", opcode_of(cx, p), sums, left, right, sums);
      HD_PUSH(cx, all, hd_instruction_stmt(cx, product));
    }
  }
  return hd_allocate(cx, a, hd_allocate(cx, b, hd_block(cx, all.items, all.count)));
}

// ---- In place ----

// Whether the factor is a b of 16 bits that lies the other way, with its columns along the swizzled rows.
static bool lies_across(hd_context *cx, const hd_matrix_product *p, const hd_factor *factor) {
  int64_t stride;
  hd_expr column = hd_var(cx, "column", BLOCK_ROWS), rest;
  return factor == &p->b && !p->intrinsic->is_tf32 &&
         hd_split_stride(cx, index_at(cx, factor, column, factor->step), column, &stride, &rest) &&
         stride == 1;
}

// Where one instruction's share of a factor lies, in elements.
typedef struct {
  hd_expr start;
  int64_t between_pieces; // of a factor that lies across, and has more columns than a swizzled row
} tile_place;

static tile_place find_tile(hd_context *cx, const hd_matrix_product *p, const hd_factor *factor,
                            int first_row, int rows, int first_step) {
  int64_t width = factor->array->swizzle / element_bytes(factor), along_rows, along_steps;
  bool is_across = width && lies_across(cx, p, factor), has_pieces = is_across && rows > width;
  hd_expr row = hd_var(cx, "row", has_pieces ? width : rows), step = hd_var(cx, "step", p->intrinsic->depth);
  hd_expr piece = has_pieces ? hd_var(cx, "piece", hd_ceil_divide(rows, width)) : hd_index(cx, 0);
  tile_place tile = {
      .start = index_at(cx, factor, hd_sum(cx, (hd_expr[]){piece, row}, (int64_t[]){width, 1}, 2, first_row),
                        hd_plus(cx, step, first_step))};
  if (!width || !hd_split_stride(cx, tile.start, row, &along_rows, &tile.start) ||
      !hd_split_stride(cx, tile.start, step, &along_steps, &tile.start) ||
      (has_pieces && !hd_split_stride(cx, tile.start, piece, &tile.between_pieces, &tile.start)) ||
      along_rows != (is_across ? 1 : width) || along_steps != (is_across ? width : 1) ||
      tile.between_pieces < 0 || tile.between_pieces % (BLOCK_ROWS * width) ||
      !hd_is_multiple(hd_plus(cx, tile.start, is_across ? 0 : -(first_step % width)), BLOCK_ROWS * width))
    hd_raise_at(cx, p->where,
                "%s needs %s swizzled, with its steps along rows of at most 128 bytes, and its rows in "
                "the order of the threads",
                p->intrinsic->name, factor->array->name);
  return tile;
}

// Adds the address of `rows` rows of a factor as an operand, and gives PTX that makes the descriptor `name`
// of it.
static const char *add_descriptor(hd_context *cx, hd_instruction *instruction, const hd_matrix_product *p,
                                  const hd_factor *factor, int first_row, int rows, int step,
                                  const char *name) {
  tile_place tile = find_tile(cx, p, factor, first_row, rows, step);
  hd_expr start = tile.start;
  // Outside a cluster, an address has no bits past its field. The constant is added last, so that a panel's
  // descriptors share the rest.
  int64_t constant = hd_linear_of(&start).constant > 0 ? hd_linear_of(&start).constant : 0;
  const char *address =
      add_operand(cx, instruction,
                  (hd_operand){HD_TILE_ADDRESS, element(cx, factor->array, hd_plus(cx, start, -constant))});
  // In units of 16 bytes: the address, the distance between pieces, and that between blocks of rows. Then the
  // swizzle.
  int64_t unit = BLOCK_BYTES / element_bytes(factor),
          low = constant / unit + (tile.between_pieces / unit << 16);
  unsigned mode = factor->array->swizzle == 128 ? 1 : factor->array->swizzle == 64 ? 2 : 3;
  unsigned high = mode << 30 | (unsigned)factor->array->swizzle * BLOCK_ROWS / BLOCK_BYTES;
  return hd_format(cx, "shr.u32 low, %s, 4; add.u32 low, low, %d; mov.b64 %s, {low, 0x%X};", address,
                   (int)low, name, high);
}

// Adds one instruction's share of a distributed a as operands, and lists them. Their packing joins `packs`.
static const char *add_packed(hd_context *cx, hd_instruction *instruction, const hd_factor *a, int first_row,
                              int step, hd_stmts *packs) {
  hd_factor tile = {a->array, NULL, hd_var(cx, "row", 16), a->step};
  tile.index = index_at(cx, a, hd_plus(cx, tile.row, first_row), a->step);
  hd_array *registers = registers_for(cx, &tile);
  HD_PUSH(cx, *packs, hd_allocate(cx, registers, pack_blocks(cx, &tile, step, registers)));
  return hd_format(cx, "{%s}", add_registers(cx, instruction, registers, 0, 4));
}

static hd_stmt in_place(hd_context *cx, const hd_matrix_product *p) {
  int rows = p->intrinsic->threads / 2, columns = (int)p->b.row->hi + 1;
  if (columns > MAX_COLUMNS)
    hd_raise_at(cx, p->where, "%s takes at most %d columns, not %d", p->intrinsic->name, MAX_COLUMNS,
                columns);
  hd_instruction wait = {
      .text = p->intrinsic->wait, .lenient_text = p->intrinsic->wait_but_one, .fence = p->intrinsic->fence};
  bool is_held = p->a.array->is_distributed;
  const char *orders =
      p->intrinsic->is_tf32 ? "" : hd_format(cx, "%s, %d", is_held ? "" : ", 0", lies_across(cx, p, &p->b));
  hd_stmts all = {0}, packs = {0};
  HD_PUSH(cx, all, plain(cx, p->intrinsic->begin));
  for (int step = 0; step <= p->a.step->hi; step += p->intrinsic->depth) {
    for (int tile = 0; tile * rows <= p->a.row->hi; tile++) {
      hd_instruction product = {0};
      const char *sums = add_sums(cx, &product, p, tile, 0, columns);
      const char *left = is_held ? add_packed(cx, &product, &p->a, tile * rows, step, &packs) : "a";
      const char *a = is_held ? "" : add_descriptor(cx, &product, p, &p->a, tile * rows, rows, step, "a");
      const char *b = add_descriptor(cx, &product, p, &p->b, 0, columns, step, "b");
      product.text = hd_format(cx, "{ .reg .b32 low; .reg .b64 a, b; %s %s %s {%s}, %s, b, 1, 1, 1%s; }", a,
                               b, opcode_of(cx, p), sums, left, orders);
      HD_PUSH(cx, all, hd_instruction_stmt(cx, product));
      // The wait names the sums, so that nothing reads them before it.
      if (step == 0) add_sums(cx, &wait, p, tile, 0, columns);
    }
  }
  HD_PUSH(cx, all, plain(cx, p->intrinsic->commit));
  HD_PUSH(cx, all, hd_instruction_stmt(cx, wait));
  // Every register is packed before the first instruction starts, and lives until the last has ended.
  hd_stmt whole = hd_block(cx, all.items, all.count);
  for (int i = packs.count - 1; i >= 0; i--)
    whole =
        hd_allocate(cx, packs.items[i]->allocate.buffer, hd_then(cx, packs.items[i]->allocate.body, whole));
  return whole;
}

hd_stmt hd_matrix_instructions(hd_context *cx, const hd_matrix_product *product) {
  if (product->intrinsic->reads_in_place) return in_place(cx, product);
  hd_stmt all = hd_nothing();
  for (int step = 0; step <= product->a.step->hi; step += product->intrinsic->depth)
    all = hd_then(cx, all, through_registers(cx, product, step));
  return all;
}
