#include "tests/support/simulator.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/ir/scalar.h"
#include "tests/support/copy_engine.h"

typedef struct {
  char *to;
  hd_dtype type;
  hd_scalar value;
  int group;
} late_store;

// An operand as one thread gives it: a number's value, and anything else's address.
typedef engine_operand given;

typedef struct {
  const hd_instruction *instruction;
  given *operands; // for each thread, all of them in order
  const bool *active;
  int group;
} issued;

typedef struct {
  hd_context *cx;
  int threads;
  char *shared;
  hd_map memory; // from arrays; a private one has each thread's elements in turn
  hd_map vars;   // to a value for each thread
  HD_VECTOR(late_store) copies;
  HD_VECTOR(issued) products;
  int copy_groups, product_groups; // committed so far
  copy_engine *engine;
  bool has_awaited_earlier;
} block;

// ---- Expressions ----

static char *address(const block *b, const hd_array *array, int thread, int64_t index) {
  if (index < 0 || index >= array->elements)
    hd_raise(b->cx, HD_INTERNAL, "thread %d is outside %s, at %lld", thread, array->name, (long long)index);
  if (array->space == HD_PRIVATE) index += thread * array->elements;
  return (char *)hd_map_get(&b->memory, array) + (size_t)index * hd_dtype_size(array->type);
}

static hd_scalar evaluate(const block *b, hd_expr e, int thread) {
  hd_scalar args[3] = {{0}}, total = {.integer = e->integer};
  switch (e->kind) {
  case HD_CONST: return total;
  case HD_VAR: return (hd_scalar){.integer = ((const int64_t *)hd_map_get(&b->vars, e))[thread]};
  case HD_SUM:
    for (int i = 0; i < e->count; i++)
      total.integer += e->coefficients[i] * evaluate(b, e->args[i], thread).integer;
    return total;
  case HD_AND:
  case HD_OR:
    for (int i = 0; i < e->count; i++)
      if (evaluate(b, e->args[i], thread).integer == (e->kind == HD_OR))
        return (hd_scalar){.integer = e->kind == HD_OR};
    return (hd_scalar){.integer = e->kind == HD_AND};
  case HD_SELECT: return evaluate(b, e->args[evaluate(b, e->args[0], thread).integer ? 1 : 2], thread);
  case HD_CAST: return hd_scalar_cast(e->type, e->args[0]->type, evaluate(b, e->args[0], thread));
  case HD_BITCAST:
    hd_scalar_write(e->args[0]->type, args, 0, evaluate(b, e->args[0], thread));
    return hd_scalar_read(e->type, args, 0);
  case HD_LOAD:
    if (!evaluate(b, e->args[1], thread).integer) return args[0];
    return hd_scalar_read(e->type, address(b, e->buffer, thread, evaluate(b, e->args[0], thread).integer), 0);
  default:
    for (int i = 0; i < e->count; i++) args[i] = evaluate(b, e->args[i], thread);
    return hd_scalar_apply(e->kind, e->args[0]->type, args);
  }
}

static int64_t *values_of(block *b, hd_expr var) {
  if (!hd_map_get(&b->vars, var)) hd_map_put(b->cx, &b->vars, var, HD_ARRAY(b->cx, int64_t, b->threads));
  return hd_map_get(&b->vars, var);
}

static void set_var(block *b, hd_expr var, int64_t value) {
  int64_t *values = values_of(b, var);
  for (int thread = 0; thread < b->threads; thread++) values[thread] = value;
}

// ---- Instructions ----

static given *operands_of(const issued *i, int thread) {
  return i->operands + (ptrdiff_t)thread * i->instruction->operands.count;
}

// Of another thread, which must run the instruction too.
static const given *operands_of_peer(const block *b, const issued *i, int thread) {
  HD_ASSERT(b->cx, thread < b->threads && i->active[thread]);
  return operands_of(i, thread);
}

static uint32_t to_tf32(uint32_t bits) {
  return (bits + 0x1000) & ~UINT32_C(0x1FFF);
}

static void load_matrices(const block *b, const issued *i, int thread) {
  int first = thread / 32 * 32, group = thread % 32 / 4, member = thread % 4;
  int count = i->instruction->operands.count - 1;
  bool is_transposed = i->instruction->opcode == HD_LOAD_TRANSPOSED;
  for (int matrix = 0; matrix < count; matrix++) {
    uint32_t word = 0;
    for (int half = 0; half < 2; half++) {
      int row = is_transposed ? 2 * member + half : group, column = is_transposed ? group : 2 * member + half;
      const char *run = operands_of_peer(b, i, first + 8 * matrix + row)[count].at;
      HD_ASSERT(b->cx, (run - b->shared) % 16 == 0);
      word |= (uint32_t)hd_scalar_read(HD_U16, run, column).integer << 16 * half;
    }
    *(uint32_t *)operands_of(i, thread)[matrix].at =
        i->instruction->opcode == HD_LOAD_AS_TF32 ? to_tf32(word) : word;
  }
}

// ---- Products, by their intrinsics' declarations ----

// The place along `axis` of a thread's element. Elements past the map's own are those of further tiles,
// beside it.
static int place_of(const hd_intrinsic *intrinsic, const hd_lane_map *map, int thread, int element,
                    hd_nest_axis axis) {
  int place = 0;
  for (const hd_digit *d = map->thread; d < map->thread + HD_MAX_DIGITS && d->extent; thread /= d++->extent)
    if (d->axis == axis) place += thread % d->extent * d->stride;
  for (const hd_digit *d = map->element; d < map->element + HD_MAX_DIGITS && d->extent;
       element /= d++->extent)
    if (d->axis == axis) place += element % d->extent * d->stride;
  return axis == HD_ALONG_N ? place + element * intrinsic->columns : place;
}

static double factor_value(const hd_intrinsic *intrinsic, hd_dtype type, const char *at, int element) {
  if (intrinsic->is_tf32)
    return hd_scalar_read(HD_F32, &(uint32_t){*(const uint32_t *)at & ~UINT32_C(0x1FFF)}, 0).real;
  return hd_scalar_cast(HD_F64, type, hd_scalar_read(type, at, element)).real;
}

// Where an element of a described tile is. `start` is the operand's address.
static const char *described(const block *b, const hd_instruction_operand *operand, const char *start,
                             long row, long step) {
  hd_tile_descriptor tile = operand->tile;
  long bytes = (long)hd_dtype_size(operand->element->type), swizzle = operand->element->buffer->swizzle;
  long width = swizzle / bytes;
  long index =
      tile.is_across ? row / width * tile.between_pieces + step * width + row % width : row * width + step;
  long at = start - b->shared + (tile.offset + index) * bytes;
  return b->shared + (at ^ (at >> 3 & (swizzle - 16)));
}

// One factor of the scope that begins at thread `first`, as rows of steps. The caller frees it.
static double *gather_factor(const block *b, const issued *i, int part, int first) {
  const hd_product *product = i->instruction->product;
  const hd_intrinsic *intrinsic = product->intrinsic;
  const hd_instruction_operand *operand = hd_product_part(i->instruction, part);
  bool is_a = part == HD_FACTOR_A;
  const hd_lane_map *map = is_a ? &intrinsic->a : &intrinsic->b;
  hd_dtype type = product->types[!is_a];
  int rows = is_a ? intrinsic->rows : hd_product_columns(product), depth = intrinsic->depth;
  int number = (int)(operand - i->instruction->operands.items), packed = 4 / (int)hd_dtype_size(type);
  double *matrix = calloc((size_t)rows * (size_t)depth, sizeof(double));
  const char *start = operands_of(i, first)[number].at;
  for (int thread = 0; thread < (int)intrinsic->scope; thread++) {
    const given *own = operands_of_peer(b, i, first + thread) + number;
    HD_ASSERT(b->cx, operand->use != HD_DESCRIPTOR || own->at == start);
    for (int e = 0; operand->use != HD_DESCRIPTOR && e < hd_digits_extent(map->element); e++)
      matrix[place_of(intrinsic, map, thread, e, is_a ? HD_ALONG_M : HD_ALONG_N) * depth +
             place_of(intrinsic, map, thread, e, HD_ALONG_K)] =
          operand->use == HD_NUMBER ? (double)own[e].number
                                    : factor_value(intrinsic, type, own[e / packed].at, e % packed);
  }
  for (int at = 0; operand->use == HD_DESCRIPTOR && at < rows * depth; at++)
    matrix[at] = factor_value(intrinsic, type, described(b, operand, start, at / depth, at % depth), 0);
  return matrix;
}

// The first thread of a scope does the work of all.
static void multiply(const block *b, const issued *i, int first) {
  const hd_intrinsic *intrinsic = i->instruction->product->intrinsic;
  int scope = (int)intrinsic->scope, depth = intrinsic->depth;
  operands_of_peer(b, i, first / scope * scope);
  if (first % scope) return;
  hd_dtype type = intrinsic->sum_type;
  double *left = gather_factor(b, i, HD_FACTOR_A, first), *right = gather_factor(b, i, HD_FACTOR_B, first);
  for (int thread = 0; thread < scope; thread++) {
    for (int e = 0; e < i->instruction->product->counts[HD_SUMS]; e++) {
      int m = place_of(intrinsic, &intrinsic->sums, thread, e, HD_ALONG_M),
          n = place_of(intrinsic, &intrinsic->sums, thread, e, HD_ALONG_N);
      double total = 0;
      for (int k = 0; k < depth; k++) total += left[m * depth + k] * right[n * depth + k];
      char *sum = operands_of(i, first + thread)[e].at;
      hd_scalar terms[] = {hd_scalar_read(type, sum, 0),
                           hd_scalar_cast(type, HD_F64, (hd_scalar){.real = total})};
      hd_scalar_write(type, sum, 0, hd_scalar_apply(HD_ADD, type, terms));
    }
  }
  free(left);
  free(right);
}

static void finish_products(block *b, int pending) {
  int kept = 0;
  HD_EACH (product, b->products) {
    bool is_due = product->group < b->product_groups - pending;
    for (int thread = 0; is_due && thread < b->threads; thread++)
      if (product->active[thread]) multiply(b, product, thread);
    if (!is_due) b->products.items[kept++] = *product;
  }
  b->products.count = kept;
}

// ---- Issuing ----

static void run_in_thread(block *b, const issued *i, int thread) {
  const hd_instruction *instruction = i->instruction;
  const given *own = operands_of(i, thread);
  switch (instruction->opcode) {
  case HD_PRODUCT: multiply(b, i, thread); break;
  case HD_LOAD_MATRICES:
  case HD_LOAD_TRANSPOSED:
  case HD_LOAD_AS_TF32: load_matrices(b, i, thread); break;
  case HD_PACK_HALVES:
    *(uint32_t *)own[0].at = *(const uint16_t *)own[1].at | (uint32_t) * (const uint16_t *)own[2].at << 16;
    break;
  case HD_ROUND_TO_TF32: *(uint32_t *)own[0].at = to_tf32(*(const uint32_t *)own[1].at); break;
  case HD_SHUFFLE_XOR:
    memcpy(own[0].at, operands_of_peer(b, i, thread ^ instruction->number)[1].at, 4);
    break;
  case HD_SHUFFLE_FIRST:
    *(uint32_t *)own[0].at = (uint32_t)operands_of_peer(b, i, thread / 32 * 32)[1].number;
    break;
  case HD_OPAQUE_MOVE: *(uint32_t *)own[0].at = (uint32_t)own[1].number; break;
  case HD_ELECT: *(uint32_t *)own[0].at = thread % 32 == 0; break;
  case HD_MBARRIER_INIT:
  case HD_MBARRIER_ARRIVE:
  case HD_MBARRIER_EXPECT:
  case HD_MBARRIER_AWAIT:
  case HD_COPY_TILE:
  case HD_AWAIT_EARLIER: copy_engine_take(b->engine, instruction, own, thread); break;
  // The block does these two as a whole.
  case HD_COMMIT_PRODUCTS:
  case HD_AWAIT_PRODUCTS:
  // With threads in lock step, these change nothing.
  case HD_BEGIN_PRODUCTS:
  case HD_ASYNC_FENCE:
  case HD_SYNC_WARP:
  case HD_SYNC_THREADS:
  case HD_MBARRIER_AWAIT_EITHER: // the loader only paces itself by this
  case HD_PREFETCH_MAP:
  case HD_RAISE_REGISTERS:
  case HD_LOWER_REGISTERS:
  case HD_START_LATER:
  case HD_AWAIT_AND_START_LATER: break;
  }
}

static void run_instruction(block *b, const hd_instruction *instruction, const bool *active) {
  int count = instruction->operands.count;
  issued i = {instruction, HD_ARRAY(b->cx, given, count * b->threads), active, b->product_groups};
  for (int at = 0; at < count * b->threads; at++) {
    const hd_instruction_operand *operand = &instruction->operands.items[at % count];
    hd_expr e = operand->element;
    int thread = at / count;
    if (!active[thread]) continue;
    if (operand->use == HD_NUMBER)
      i.operands[at].number = evaluate(b, e, thread).integer;
    else
      i.operands[at].at = address(b, e->buffer, thread, evaluate(b, e->args[0], thread).integer);
  }
  if (instruction->product && instruction->product->intrinsic->protocol == HD_IN_PLACE_AND_LATE) {
    HD_PUSH(b->cx, b->products, i);
    return;
  }
  b->has_awaited_earlier |=
      instruction->opcode == HD_AWAIT_EARLIER || instruction->opcode == HD_AWAIT_AND_START_LATER;
  if (instruction->opcode == HD_COMMIT_PRODUCTS) b->product_groups++;
  if (instruction->opcode == HD_AWAIT_PRODUCTS) finish_products(b, instruction->number);
  for (int thread = 0; thread < b->threads; thread++)
    if (active[thread]) run_in_thread(b, &i, thread);
}

// ---- Statements ----

static void finish_copies(block *b, int first, int groups) {
  int kept = first;
  for (int i = first; i < b->copies.count; i++) {
    late_store copy = b->copies.items[i];
    if (copy.group < groups)
      hd_scalar_write(copy.type, copy.to, 0, copy.value);
    else
      b->copies.items[kept++] = copy;
  }
  b->copies.count = kept;
}

static void run_store(block *b, const hd_store *store, const bool *active) {
  int first = b->copies.count;
  for (int64_t lane = 0; lane <= (store->lane ? store->lane->hi : 0); lane++) {
    if (store->lane) set_var(b, store->lane, lane);
    for (int thread = 0; thread < b->threads; thread++) {
      if (!active[thread] || !evaluate(b, store->predicate, thread).integer) continue;
      char *to = address(b, store->buffer, thread, evaluate(b, store->index, thread).integer);
      HD_PUSH(b->cx, b->copies,
              (late_store){to, store->buffer->type, evaluate(b, store->value, thread), b->copy_groups});
      if (store->is_async) memset(to, 0xFF, hd_dtype_size(store->buffer->type));
    }
  }
  if (!store->is_async) finish_copies(b, first, INT32_MAX);
}

static void allocate(block *b, const hd_array *array) {
  size_t bytes = (size_t)(array->elements * b->threads) * hd_dtype_size(array->type);
  if (hd_map_get(&b->memory, array)) return;
  hd_map_put(b->cx, &b->memory, array,
             array->space == HD_SHARED ? b->shared + array->offset
                                       : memset(hd_alloc(b->cx, bytes, 1), 0xFF, bytes));
}

static void run(block *b, hd_stmt s, const bool *active);

static void run_loop(block *b, hd_stmt s, const bool *active) {
  bool *staying = s->loop.condition ? HD_COPY(b->cx, bool, active, b->threads) : NULL;
  for (int64_t value = s->loop.var->lo; value <= s->loop.var->hi; value++) {
    set_var(b, s->loop.var, value);
    for (int thread = 0; staying && thread < b->threads; thread++)
      staying[thread] = staying[thread] && evaluate(b, s->loop.condition, thread).integer;
    if (staying && !memchr(staying, true, (size_t)b->threads)) return;
    run(b, s->loop.body, staying ? staying : active);
  }
}

static void run(block *b, hd_stmt s, const bool *active) {
  switch (s->kind) {
  case HD_BLOCK:
    for (int i = 0; i < s->block.count; i++) run(b, s->block.items[i], active);
    break;
  case HD_FOR: run_loop(b, s, active); break;
  case HD_LET:
    for (int thread = 0; thread < b->threads; thread++)
      if (active[thread]) values_of(b, s->let.var)[thread] = evaluate(b, s->let.value, thread).integer;
    run(b, s->let.body, active);
    break;
  case HD_IF:
    for (int wanted = 1; wanted >= 0; wanted--) {
      bool *taking = HD_ARRAY(b->cx, bool, b->threads), any = false;
      for (int thread = 0; thread < b->threads; thread++)
        any |= taking[thread] = active[thread] && evaluate(b, s->branch.condition, thread).integer == wanted;
      if (any) run(b, wanted ? s->branch.then : s->branch.otherwise, taking);
    }
    break;
  case HD_ALLOCATE:
    allocate(b, s->allocate.buffer);
    run(b, s->allocate.body, active);
    break;
  case HD_STORE: run_store(b, &s->store, active); break;
  case HD_BARRIER: HD_ASSERT(b->cx, !memchr(active, false, (size_t)b->threads)); break;
  case HD_COMMIT: b->copy_groups++; break;
  case HD_WAIT: finish_copies(b, 0, b->copy_groups - s->pending); break;
  case HD_INSTRUCTION:
    for (int64_t lane = 0; lane <= (s->instruction.lane ? s->instruction.lane->hi : 0); lane++) {
      if (s->instruction.lane) set_var(b, s->instruction.lane, lane);
      run_instruction(b, &s->instruction, active);
    }
    break;
  case HD_PREFETCH: break;
  }
}

void simulate_routine(hd_context *cx, const hd_routine *routine, void *const *arguments) {
  block b = {cx, (int)routine->threads, .shared = hd_alloc(cx, (size_t)routine->shared_bytes, 1)};
  bool *all = memset(HD_ARRAY(cx, bool, b.threads), true, (size_t)b.threads);
  for (int i = 0; i < routine->arguments.count; i++)
    hd_map_put(cx, &b.memory, routine->arguments.items[i], arguments[i]);
  for (int thread = 0; thread < b.threads; thread++) values_of(&b, routine->thread)[thread] = thread;
  for (int64_t task = 0; task < routine->tasks; task++) {
    memset(b.shared, 0xFF, (size_t)routine->shared_bytes);
    set_var(&b, routine->task, task);
    b.engine = copy_engine_create(cx, routine, b.shared);
    b.has_awaited_earlier = !routine->awaits_earlier;
    run(&b, routine->body, all);
    copy_engine_finish(b.engine);
    HD_ASSERT(cx, !b.copies.count && !b.products.count && b.has_awaited_earlier);
  }
}
