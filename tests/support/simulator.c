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

// An instruction with its operands' addresses, for each operand and then each thread.
typedef struct {
  const char *text;
  int count;
  char **at;
  const bool *active;
  int group;
  hd_dtype type; // of its factors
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

// ---- Matrix instructions ----

static char *operand(const block *b, const issued *i, int number, int thread) {
  return i->at[number * b->threads + thread];
}

static hd_dtype factor_type(const char *text) {
  return strstr(text, ".tf32") ? HD_F32 : strstr(text, ".bf16") ? HD_BF16 : HD_F16;
}

static uint32_t to_tf32(uint32_t bits) {
  return (bits + 0x1000) & ~UINT32_C(0x1FFF);
}

// Threads 8 * r to 8 * r + 7 of a warp give the rows of matrix r. Thread t gets the pair of 16-bit elements t
// % 4 of row t / 4, or of that column.
static void load_matrices(const block *b, const issued *i, int thread) {
  int first = thread / 32 * 32, group = thread % 32 / 4, member = thread % 4, count = i->count - 1;
  bool is_transposed = strstr(i->text, ".trans");
  for (int matrix = 0; matrix < count; matrix++) {
    for (int half = 0; half < 2; half++) {
      int row = is_transposed ? 2 * member + half : group, column = is_transposed ? group : 2 * member + half;
      const char *run = operand(b, i, count, first + 8 * matrix + row);
      HD_ASSERT(b->cx, (run - b->shared) % 16 == 0);
      ((uint16_t *)operand(b, i, matrix, thread))[half] = ((const uint16_t *)run)[column];
    }
    uint32_t *word = (uint32_t *)operand(b, i, matrix, thread);
    if (strstr(i->text, "cvt.rna")) *word = to_tf32(*word);
  }
}

// Operands 0 to 3 are sums, 4 to 7 hold a, and 8 and 9 hold b.
static void multiply_in_registers(const block *b, const issued *i, int thread) {
  hd_dtype type = i->type;
  int first = thread / 32 * 32, group = thread % 32 / 4, member = thread % 4,
      in_word = 4 / (int)hd_dtype_size(type);
  for (int sum = 0; sum < 4; sum++) {
    int column = 2 * member + sum % 2;
    double total = 0;
    for (int k = 0; k < 8 * in_word; k++) {
      int far = k / (4 * in_word), holder = k / in_word % 4;
      total +=
          hd_scalar_read(type, operand(b, i, 4 + 2 * far + sum / 2, first + 4 * group + holder), k % in_word)
              .real *
          hd_scalar_read(type, operand(b, i, 8 + far, first + 4 * column + holder), k % in_word).real;
    }
    *(float *)operand(b, i, sum, thread) += (float)total;
  }
}

// An element of the tile that a descriptor gives. `high` is the descriptor's upper half.
static double described(const block *b, const issued *i, const char *start, unsigned long high, int row,
                        int k) {
  long width = 256 >> (high >> 30), between_blocks = (long)(high & 0x3FFF) * 16;
  long at =
      (start - b->shared) + row / 8 * between_blocks + row % 8 * width + (long)hd_dtype_size(i->type) * k;
  const char *element = b->shared + (at ^ (at >> 3 & (width - 16)));
  if (i->type != HD_F32) return hd_scalar_read(i->type, element, 0).real;
  return hd_scalar_read(HD_F32, &(uint32_t){*(const uint32_t *)element & ~UINT32_C(0x1FFF)}, 0).real;
}

// The operands are the sums, then the tile of a or four registers of it, and the tile of b.
static void multiply_in_place(const block *b, const issued *i, int thread) {
  int sums = (int)strtol(strstr(i->text, ".m64n") + 5, NULL, 10) / 2, leader = thread / 128 * 128;
  bool is_held = i->count == sums + 5, is_across = strstr(i->text, is_held ? "1, 1, 1, 1;" : "0, 1;");
  HD_ASSERT(b->cx, is_held || i->count == sums + 2);
  const char *first = strstr(i->text, "low, low, "),
             *second = is_held ? first : strstr(first + 1, "low, low, ");
  unsigned long a_high = strtoul(strstr(first, "{low, ") + 6, NULL, 16),
                b_high = strtoul(strstr(second, "{low, ") + 6, NULL, 16);
  const char *left = operand(b, i, sums, thread), *right = operand(b, i, i->count - 1, thread);
  HD_ASSERT(b->cx,
            (is_held || left == operand(b, i, sums, leader)) && right == operand(b, i, i->count - 1, leader));
  if (!is_held) left += 16 * strtol(first + 10, NULL, 10);
  long b_low = strtol(second + 10, NULL, 10), piece = (256 >> (b_high >> 30)) / (long)hd_dtype_size(i->type);
  right += 16 * (b_low & 0xFFFF);
  for (int sum = 0; sum < sums; sum++) {
    int row = thread % 128 / 32 * 16 + thread % 32 / 4 + sum % 4 / 2 * 8,
        column = sum / 4 * 8 + thread % 4 * 2 + sum % 2;
    double total = 0;
    for (int k = 0; k < 32 / (int)hd_dtype_size(i->type); k++) {
      int run = 4 / (int)hd_dtype_size(i->type);
      const char *held =
          is_held ? operand(b, i, sums + k / (4 * run) * 2 + sum % 4 / 2, thread / 4 * 4 + k / run % 4)
                  : NULL;
      total += (held ? hd_scalar_read(i->type, held, k % run).real : described(b, i, left, a_high, row, k)) *
               (is_across ? described(b, i, right + column / piece * 16 * (b_low >> 16), b_high, k,
                                      (int)(column % piece))
                          : described(b, i, right, b_high, column, k));
    }
    *(float *)operand(b, i, sum, thread) += (float)total;
  }
}

static void pack_pair(const block *b, const issued *i, int thread) {
  for (int half = 0; half < 2; half++)
    ((uint16_t *)operand(b, i, 0, thread))[half] = *(const uint16_t *)operand(b, i, 1 + half, thread);
}

static void round_word(const block *b, const issued *i, int thread) {
  *(uint32_t *)operand(b, i, 0, thread) = to_tf32(*(const uint32_t *)operand(b, i, 1, thread));
}

static void shuffle(const block *b, const issued *i, int thread) {
  int other = thread ^ (int)strtol(strstr(i->text, "%1, ") + 4, NULL, 10);
  HD_ASSERT(b->cx, other < b->threads && i->active[other]);
  *(float *)operand(b, i, 0, thread) = *(const float *)operand(b, i, 1, other);
}

static void for_each_thread(const block *b, const issued *i,
                            void (*work)(const block *, const issued *, int)) {
  for (int thread = 0; thread < b->threads; thread++)
    if (i->active[thread]) work(b, i, thread);
}

static void finish_products(block *b, long pending) {
  int kept = 0;
  HD_EACH (product, b->products) {
    if (product->group < b->product_groups - pending)
      for_each_thread(b, product, multiply_in_place);
    else
      b->products.items[kept++] = *product;
  }
  b->products.count = kept;
}

static void tell_engine(block *b, const hd_instruction *instruction, int thread) {
  engine_operand *operands = HD_ARRAY(b->cx, engine_operand, instruction->operands.count);
  for (int i = 0; i < instruction->operands.count; i++) {
    hd_expr element = instruction->operands.items[i].element;
    if (instruction->operands.items[i].use == HD_NUMBER)
      operands[i].number = evaluate(b, element, thread).integer;
    else
      operands[i].at = address(b, element->buffer, thread, evaluate(b, element->args[0], thread).integer);
  }
  copy_engine_take(b->engine, instruction, operands, thread);
}

// Runs a move, a shuffle from a warp's first thread, or an election, which that thread wins.
static bool tells_thread_apart(block *b, const hd_instruction *instruction, const bool *active) {
  const hd_operand *operands = instruction->operands.items;
  bool is_move = strstr(instruction->text, "mov.u32") == instruction->text,
       elects = strstr(instruction->text, "elect.sync");
  if (!is_move && !elects && !strstr(instruction->text, "shfl.sync.idx")) return false;
  for (int thread = 0; thread < b->threads; thread++) {
    if (!active[thread]) continue;
    hd_scalar value = elects ? (hd_scalar){.integer = thread % 32 == 0}
                             : evaluate(b, operands[1].element, is_move ? thread : thread / 32 * 32);
    hd_scalar_write(HD_U32, address(b, operands[0].element->buffer, thread, 0), 0, value);
  }
  return true;
}

static void run_instruction(block *b, const hd_instruction *instruction, const bool *active) {
  if (copy_engine_knows(instruction)) {
    for (int thread = 0; thread < b->threads; thread++)
      if (active[thread]) tell_engine(b, instruction, thread);
    return;
  }
  if (tells_thread_apart(b, instruction, active)) return;
  int count = instruction->operands.count;
  issued i = {instruction->text,
              count,
              HD_ARRAY(b->cx, char *, count * b->threads),
              active,
              b->product_groups,
              factor_type(instruction->text)};
  for (int at = 0; at < count * b->threads; at++) {
    hd_expr element = instruction->operands.items[at / b->threads].element;
    int thread = at % b->threads;
    if (active[thread])
      i.at[at] = address(b, element->buffer, thread, evaluate(b, element->args[0], thread).integer);
  }
  if (strstr(i.text, "ldmatrix"))
    for_each_thread(b, &i, load_matrices);
  else if (strstr(i.text, "wgmma.mma_async"))
    HD_PUSH(b->cx, b->products, i);
  else if (strstr(i.text, "mma.sync"))
    for_each_thread(b, &i, multiply_in_registers);
  else if (strstr(i.text, "mov.b32 %0, {"))
    for_each_thread(b, &i, pack_pair);
  else if (strstr(i.text, "cvt.rna.tf32"))
    for_each_thread(b, &i, round_word);
  else if (strstr(i.text, "shfl.sync.bfly"))
    for_each_thread(b, &i, shuffle);
  else if (strstr(i.text, "wgmma.commit_group"))
    b->product_groups++;
  else if (strstr(i.text, "wgmma.wait_group"))
    finish_products(b, strtol(strchr(i.text, ' '), NULL, 10));
  else
    HD_ASSERT(b->cx,
              strstr(i.text, "fence") || strstr(i.text, "bar.") == i.text || strstr(i.text, "setmaxnreg"));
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

static void run(block *b, hd_stmt s, const bool *active) {
  switch (s->kind) {
  case HD_BLOCK:
    for (int i = 0; i < s->block.count; i++) run(b, s->block.items[i], active);
    break;
  case HD_FOR:
    for (int64_t value = s->loop.var->lo; value <= s->loop.var->hi; value++) {
      set_var(b, s->loop.var, value);
      run(b, s->loop.body, active);
    }
    break;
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
  case HD_INSTRUCTION: run_instruction(b, &s->instruction, active); break;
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
    run(&b, routine->body, all);
    copy_engine_finish(b.engine);
    HD_ASSERT(cx, !b.copies.count && !b.products.count);
  }
}
