// Turns a matched product into instructions, with the loads or descriptors that bring them their factors.
//
// Both factors are taken in blocks of 8 rows by 16 bytes, which is what a warp holds in one register.
#include "compiler/base/text.h"
#include "compiler/ir/scalar.h"
#include "compiler/lower/tensorize.h"

enum { BLOCK_ROWS = 8, BLOCK_BYTES = 16, MOST_BLOCKS = 4 };

static int64_t element_bytes(const hd_factor *factor) {
  return (int64_t)hd_dtype_size(factor->array->type);
}

static hd_expr index_at(hd_context *cx, const hd_factor *factor, hd_expr row, hd_expr step) {
  return hd_substitute(cx, factor->index, (hd_expr[]){factor->row, factor->step}, (hd_expr[]){row, step}, 2);
}

static hd_expr element(hd_context *cx, hd_array *array, hd_expr index) {
  return hd_load(cx, array, index, hd_bool(cx, true));
}

// Adds the sums of tiles [first, end) in one row of tiles as operands.
static void add_sums(hd_context *cx, hd_instruction *instruction, const hd_matrix_product *p, int row,
                     int first, int end) {
  const hd_digit *digits = p->intrinsic->sums.element;
  for (int column = first; column < end; column++) {
    for (int i = 0; i < hd_digits_extent(digits); i++) {
      // The thread's own loops count tiles, and below them the digits that move along their axis.
      int64_t at[] = {[HD_ALONG_M] = row, [HD_ALONG_N] = column};
      for (int d = 0, unit = hd_digits_extent(digits); d < HD_MAX_DIGITS; d++) {
        hd_digit digit = digits[HD_MAX_DIGITS - 1 - d];
        if (!digit.extent) continue;
        unit /= digit.extent;
        at[digit.axis] = at[digit.axis] * digit.extent + i / unit % digit.extent;
      }
      hd_expr sum = hd_substitute(cx, p->sum, (hd_expr[]){p->m, p->n},
                                  (hd_expr[]){hd_index(cx, at[HD_ALONG_M]), hd_index(cx, at[HD_ALONG_N])}, 2);
      HD_PUSH(cx, instruction->operands, (hd_instruction_operand){HD_UPDATES, .element = sum});
    }
  }
}

// A product of the operands so far, of which the factors have the last `of_a` and `of_b`.
static hd_stmt product_of(hd_context *cx, const hd_matrix_product *p, hd_instruction made, int of_a,
                          int of_b) {
  hd_product product = {
      p->intrinsic, {p->a.array->type, p->b.array->type}, {made.operands.count - of_a - of_b, of_a, of_b}};
  made.opcode = HD_PRODUCT;
  made.product = HD_COPY(cx, hd_product, &product, 1);
  return hd_instruction_stmt(cx, made);
}

// ---- Through registers ----

static int elements_per_register(const hd_factor *factor) {
  return HD_REGISTER_BYTES / (int)element_bytes(factor);
}

static int registers_per_tile(const hd_factor *factor) {
  return hd_digits_extent(factor->map->element) / elements_per_register(factor);
}

static int tiles_of(const hd_factor *factor) {
  return (int)(factor->row->hi + 1) / factor->tile_rows;
}

// The row and the step of the first thread's element `number`, where each tile's elements follow the last's.
static hd_expr row_of(hd_context *cx, const hd_factor *factor, hd_expr number) {
  const hd_digit *digits = factor->map->element;
  hd_expr tile = hd_quotient(cx, number, hd_digits_extent(digits));
  return hd_add(cx, hd_times(cx, tile, factor->tile_rows), hd_digits_place(cx, digits, number, factor->axis));
}

static hd_expr step_of(hd_context *cx, const hd_factor *factor, hd_expr number) {
  return hd_digits_place(cx, factor->map->element, number, HD_ALONG_K);
}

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
// load hands the elements round. The registers come in the order in which a product takes them, since any
// other costs moves.
static hd_stmt load_blocks(hd_context *cx, const hd_matrix_product *p, const hd_factor *factor,
                           int first_step, hd_array *registers) {
  bool is_transposed = !is_run(cx, factor, true);
  if (is_transposed && !is_run(cx, factor, false))
    hd_raise_at(cx, p->where, "%s needs %s in aligned runs of 16 bytes", p->intrinsic->name,
                factor->array->name);
  // The product would cut a fraction off, and so shrink every sum.
  hd_opcode opcode = p->intrinsic->is_tf32 ? HD_LOAD_AS_TF32
                     : is_transposed       ? HD_LOAD_TRANSPOSED
                                           : HD_LOAD_MATRICES;
  hd_stmts all = {0};
  for (int first = 0; first < registers->elements; first += MOST_BLOCKS) {
    int count = registers->elements - first < MOST_BLOCKS ? 2 : MOST_BLOCKS;
    hd_expr run = hd_remainder(cx, p->thread, BLOCK_ROWS);
    hd_expr block = hd_plus(cx, hd_remainder(cx, hd_quotient(cx, p->thread, BLOCK_ROWS), count), first);
    hd_expr corner = hd_times(cx, block, elements_per_register(factor));
    hd_expr step = hd_plus(cx, step_of(cx, factor, corner), first_step), row = row_of(cx, factor, corner);
    if (is_transposed)
      step = hd_add(cx, step, run);
    else
      row = hd_add(cx, row, run);
    hd_instruction load = {.opcode = opcode};
    for (int i = first; i < first + count; i++)
      HD_PUSH(cx, load.operands,
              (hd_instruction_operand){HD_WRITES, .element = element(cx, registers, hd_index(cx, i))});
    HD_PUSH(cx, load.operands,
            (hd_instruction_operand){HD_ADDRESS,
                                     .element = element(cx, factor->array, index_at(cx, factor, row, step))});
    HD_PUSH(cx, all, hd_instruction_stmt(cx, load));
  }
  return hd_block(cx, all.items, all.count);
}

static hd_stmt pack_register(hd_context *cx, hd_expr to, const hd_expr *values, int count) {
  if (!hd_is_float(values[0]->type)) return hd_assign(cx, to, hd_pack_word(cx, values, count));
  hd_instruction pack = {.opcode = count == 2 ? HD_PACK_HALVES : HD_ROUND_TO_TF32};
  HD_PUSH(cx, pack.operands, (hd_instruction_operand){HD_WRITES, .element = to});
  for (int i = 0; i < count; i++)
    HD_PUSH(cx, pack.operands, (hd_instruction_operand){HD_READS, .element = values[i]});
  return hd_instruction_stmt(cx, pack);
}

// The same, from a distributed stage. Each thread has its elements already, where the first thread has its
// own.
static hd_stmt pack_blocks(hd_context *cx, const hd_factor *factor, int first_row, int first_step,
                           hd_array *registers) {
  int count = elements_per_register(factor);
  hd_stmts all = {0};
  for (int64_t block = 0; block < registers->elements; block++) {
    hd_expr values[HD_REGISTER_BYTES] = {0};
    for (int i = 0; i < count; i++) {
      hd_expr number = hd_index(cx, block * count + i);
      values[i] = element(cx, factor->array,
                          index_at(cx, factor, hd_plus(cx, row_of(cx, factor, number), first_row),
                                   hd_plus(cx, step_of(cx, factor, number), first_step)));
    }
    HD_PUSH(cx, all, pack_register(cx, element(cx, registers, hd_index(cx, block)), values, count));
  }
  return hd_block(cx, all.items, all.count);
}

static hd_array *registers_for(hd_context *cx, const hd_factor *factor, int64_t tiles) {
  hd_array registers = {hd_format(cx, "%s_blocks", factor->array->name), HD_U32, HD_PRIVATE,
                        tiles * registers_per_tile(factor), .alignment = HD_REGISTER_BYTES};
  return HD_COPY(cx, hd_array, &registers, 1);
}

// Adds one tile's registers as operands, and returns how many they are.
static int add_registers(hd_context *cx, hd_instruction *instruction, const hd_factor *factor,
                         hd_array *registers, int64_t tile) {
  int count = registers_per_tile(factor);
  for (int i = 0; i < count; i++)
    HD_PUSH(cx, instruction->operands,
            (hd_instruction_operand){HD_READS,
                                     .element = element(cx, registers, hd_index(cx, tile * count + i))});
  return count;
}

static hd_stmt through_registers(hd_context *cx, const hd_matrix_product *p, int step) {
  hd_array *a = registers_for(cx, &p->a, tiles_of(&p->a)), *b = registers_for(cx, &p->b, tiles_of(&p->b));
  hd_stmts all = {0};
  HD_PUSH(cx, all,
          p->a.array->is_distributed ? pack_blocks(cx, &p->a, 0, step, a)
                                     : load_blocks(cx, p, &p->a, step, a));
  HD_PUSH(cx, all, load_blocks(cx, p, &p->b, step, b));
  for (int i = 0; i < tiles_of(&p->a); i++) {
    for (int j = 0; j < tiles_of(&p->b); j++) {
      hd_instruction product = {0};
      add_sums(cx, &product, p, i, j, j + 1);
      int of_a = add_registers(cx, &product, &p->a, a, i), of_b = add_registers(cx, &product, &p->b, b, j);
      HD_PUSH(cx, all, product_of(cx, p, product, of_a, of_b));
    }
  }
  return hd_allocate(cx, a, hd_allocate(cx, b, hd_block(cx, all.items, all.count)));
}

// ---- In place ----

// Whether the factor is a b of 16 bits that lies the other way, with its columns along the swizzled rows.
static bool lies_across(hd_context *cx, const hd_matrix_product *p, const hd_factor *factor) {
  int64_t stride;
  hd_expr column = hd_var(cx, "column", BLOCK_ROWS), rest;
  return factor == &p->b && hd_is_half(factor->array->type) &&
         hd_split_stride(cx, index_at(cx, factor, column, factor->step), column, &stride, &rest) &&
         stride == 1;
}

// Where one instruction's part of a factor lies, in elements.
typedef struct {
  hd_expr start;
  int64_t between_pieces;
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

// Adds `rows` rows of a factor as an operand. The constant stays apart, so that a panel's descriptors have
// one address.
static void add_descriptor(hd_context *cx, hd_instruction *instruction, const hd_matrix_product *p,
                           const hd_factor *factor, int first_row, int rows, int step) {
  tile_place tile = find_tile(cx, p, factor, first_row, rows, step);
  int64_t constant = hd_linear_of(&tile.start).constant > 0 ? hd_linear_of(&tile.start).constant : 0;
  hd_instruction_operand operand = {
      HD_DESCRIPTOR,
      element(cx, factor->array, hd_plus(cx, tile.start, -constant)),
      {(int32_t)constant, (int32_t)tile.between_pieces, lies_across(cx, p, factor)}};
  HD_PUSH(cx, instruction->operands, operand);
}

// Adds one tile of a as operands, and returns how many they are. The packing of a distributed one joins
// `packs`.
static int add_first_factor(hd_context *cx, hd_instruction *instruction, const hd_matrix_product *p, int tile,
                            int step, hd_stmts *packs) {
  int rows = p->a.tile_rows;
  if (!p->a.array->is_distributed) {
    add_descriptor(cx, instruction, p, &p->a, tile * rows, rows, step);
    return 1;
  }
  hd_array *registers = registers_for(cx, &p->a, 1);
  HD_PUSH(cx, *packs, hd_allocate(cx, registers, pack_blocks(cx, &p->a, tile * rows, step, registers)));
  return add_registers(cx, instruction, &p->a, registers, 0);
}

static hd_stmt in_place(hd_context *cx, const hd_matrix_product *p) {
  int columns = (int)p->b.row->hi + 1;
  if (columns > p->intrinsic->most_columns)
    hd_raise_at(cx, p->where, "%s takes at most %d columns, not %d", p->intrinsic->name,
                p->intrinsic->most_columns, columns);
  hd_instruction wait = {.opcode = HD_AWAIT_PRODUCTS};
  hd_stmts all = {0}, packs = {0};
  HD_PUSH(cx, all, hd_instruction_of(cx, HD_BEGIN_PRODUCTS, 0, NULL, 0));
  for (int step = 0; step <= p->a.step->hi; step += p->intrinsic->depth) {
    for (int tile = 0; tile < tiles_of(&p->a); tile++) {
      hd_instruction product = {0};
      add_sums(cx, &product, p, tile, 0, tiles_of(&p->b));
      int of_a = add_first_factor(cx, &product, p, tile, step, &packs);
      add_descriptor(cx, &product, p, &p->b, 0, columns, step);
      HD_PUSH(cx, all, product_of(cx, p, product, of_a, 1));
      // The wait names the sums, so that nothing reads them before it.
      if (step == 0) add_sums(cx, &wait, p, tile, 0, tiles_of(&p->b));
    }
  }
  HD_PUSH(cx, all, hd_instruction_of(cx, HD_COMMIT_PRODUCTS, 0, NULL, 0));
  HD_PUSH(cx, all, hd_instruction_stmt(cx, wait));
  // Every register is packed before the first instruction starts, and lives until the last has ended.
  hd_stmt whole = hd_block(cx, all.items, all.count);
  for (int i = packs.count - 1; i >= 0; i--)
    whole =
        hd_allocate(cx, packs.items[i]->allocate.buffer, hd_then(cx, packs.items[i]->allocate.body, whole));
  return whole;
}

hd_stmt hd_matrix_instructions(hd_context *cx, const hd_matrix_product *product) {
  if (product->intrinsic->protocol == HD_IN_PLACE_AND_LATE) return in_place(cx, product);
  hd_stmt all = hd_nothing();
  for (int step = 0; step <= product->a.step->hi; step += product->intrinsic->depth)
    all = hd_then(cx, all, through_registers(cx, product, step));
  return all;
}
