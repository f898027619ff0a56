// Loop nests over flat buffers: what lowering makes and the back ends translate.
#ifndef HEDDLE_IR_STMT_H
#define HEDDLE_IR_STMT_H

#include "compiler/ir/expr.h"
#include "compiler/ir/instruction.h"
#include "runtime/plan.h"

typedef enum {
  HD_GLOBAL,  // an argument of the launch
  HD_SHARED,  // one for each GPU block
  HD_PRIVATE, // one for each thread: registers, where every index is a constant, else the stack
  HD_SCRATCH, // one for each CPU thread, in its scratch memory
} hd_space;

// A flat buffer in a routine. (hd_buffer is the public API's, and another thing.)
typedef struct hd_array {
  const char *name; // an identifier, not unique
  hd_dtype type;
  hd_space space;
  int64_t elements;
  int64_t alignment;   // of its address, in bytes
  int64_t offset;      // SHARED and SCRATCH: its place in that memory, in bytes
  bool is_written;     // GLOBAL: by this launch. Arguments that are written overlap no others.
  bool is_constant;    // GLOBAL: weights or a size, which no launch writes
  bool is_by_value;    // GLOBAL: a size, which the kernel is given in place of its address
  bool is_distributed; // PRIVATE: each thread's part of a stage that the block computes together
  bool is_exchanged;   // GLOBAL: a block's threads read what others of them wrote
  bool may_flush;      // CPU: denormals, while its elements are computed; see graph/denormals.h
  int swizzle; // SHARED: 0, or the bytes of a row whose 16-byte pieces are permuted; see hd_swizzle_arrays
  const void *table; // GLOBAL: its elements, if it holds a table of an op file
} hd_array;

typedef enum {
  HD_SERIAL,
  HD_ROLLED, // serial, and so seldom run that no compiler should unroll it; no schedule asks for this
  HD_UNROLLED,
  HD_VECTORIZED,
  HD_PARALLEL,
  HD_GPU_BLOCK,
  HD_GPU_THREAD,
  HD_COOPERATIVE, // shared out among all of a block's threads
} hd_loop_kind;

typedef enum {
  HD_BLOCK,
  HD_FOR,
  HD_LET,
  HD_IF,
  HD_ALLOCATE,
  HD_STORE,
  HD_PREFETCH,    // a hint that `store.buffer[store.index]` will be read; any index is harmless
  HD_BARRIER,     // among a block's threads, ordering shared memory
  HD_COMMIT,      // closes a group of asynchronous stores
  HD_WAIT,        // until at most `pending` of this thread's groups are unfinished
  HD_INSTRUCTION, // see instruction.h
} hd_stmt_kind;

typedef const struct hd_stmt_node *hd_stmt;
typedef HD_VECTOR(hd_stmt) hd_stmts;

// buffer[index] = value, where `predicate` holds.
//
// With a `lane` variable, in [0, lanes), the store is done for all lanes at once: every lane's loads come
// before any lane's store. Expressions stay scalar, and those that depend on `lane` are the vectors. A back
// end finds dense accesses with hd_split_stride, and handles any other index and any number of lanes too.
typedef struct {
  hd_array *buffer;
  hd_expr index, value, predicate;
  hd_expr lane;  // or NULL
  bool is_async; // see hd_store_can_be_async; it has happened after the WAIT for its group
} hd_store;

struct hd_stmt_node {
  hd_stmt_kind kind;
  union {
    struct {
      int count;
      const hd_stmt *items;
    } block;
    struct {
      hd_expr var; // runs from var->lo to var->hi
      hd_loop_kind kind;
      hd_stmt body;
      hd_expr end; // NULL, or an earlier value at which it ends. Only back ends meet one.
      // NULL, or a test before each iteration that ends the loop if it fails. Dropping it changes no value.
      hd_expr condition;
    } loop;
    struct {
      hd_expr var, value; // an index
      hd_stmt body;
    } let;
    struct {
      hd_expr condition;
      hd_stmt then, otherwise; // `otherwise` may be an empty block
    } branch;
    struct {
      hd_array *buffer; // not initialised
      hd_stmt body;
    } allocate;
    hd_store store;
    int pending;
    hd_instruction instruction;
  };
};

// One launch. When lowering is over, every loop left in `body` is HD_SERIAL or HD_ROLLED.
typedef struct {
  HD_VECTOR(hd_array *) arguments;
  hd_stmt body;
  hd_expr task;   // the variable for the CPU task or GPU block, in [0, tasks)
  hd_expr thread; // the variable for the thread in its block, in [0, threads); NULL on the CPU
  int64_t tasks, threads;
  hd_expr live_tasks; // NULL, or a size: the tasks from there on do nothing
  int64_t shared_bytes, scratch_bytes;
  HD_VECTOR(hd_plan_map) maps;
  const uint32_t *bases; // as in hd_plan_launch
  int resident;          // if not 0, the blocks that a multiprocessor must have registers for
  bool awaits_earlier;   // `body` has its own waits for the launches that it depends on
  bool overlaps;         // later launches may start as soon as it has, before its own wait
  bool may_flush;        // CPU: denormals, throughout; see graph/denormals.h
  bool is_for_one_chip;  // it has an instruction that later architectures lack
  const char
      *library_call; // if not NULL, a vendor's library does the work, and this text is the launch's code
} hd_routine;

// Whether the copy engine brings it weights, and nothing else.
bool hd_streams_weights_alone(const hd_routine *routine);

// These simplify: nested blocks are flattened, and what does nothing becomes the empty block.
hd_stmt hd_nothing(void);
bool hd_is_nothing(hd_stmt s);
hd_stmt hd_block(hd_context *cx, const hd_stmt *items, int count);
hd_stmt hd_then(hd_context *cx, hd_stmt first, hd_stmt second);
hd_stmt hd_for(hd_context *cx, hd_expr var, hd_loop_kind kind, hd_stmt body);
hd_stmt hd_let(hd_context *cx, hd_expr var, hd_expr value, hd_stmt body);
hd_stmt hd_if(hd_context *cx, hd_expr condition, hd_stmt then, hd_stmt otherwise);
hd_stmt hd_allocate(hd_context *cx, hd_array *buffer, hd_stmt body);
hd_stmt hd_store_stmt(hd_context *cx, hd_store store);
// Stores `value` where the load `to` reads. One whose predicate was false is a constant, and takes nothing.
hd_stmt hd_assign(hd_context *cx, hd_expr to, hd_expr value);
hd_stmt hd_instruction_stmt(hd_context *cx, hd_instruction instruction);
hd_stmt hd_instruction_of(hd_context *cx, hd_opcode opcode, int number,
                          const hd_instruction_operand *operands, int count);
// Any other statement, copied into the arena.
hd_stmt hd_stmt_create(hd_context *cx, struct hd_stmt_node node);

// `s` with `map` applied to each statement directly in it; `s` itself if nothing changed.
hd_stmt hd_map_children(hd_context *cx, hd_stmt s, hd_stmt (*map)(hd_context *, hd_stmt, void *),
                        void *state);
// Calls `visit` on `s` and every statement in it, outermost first.
void hd_visit_stmts(hd_context *cx, hd_stmt s, void (*visit)(hd_context *, hd_stmt, void *), void *state);
bool hd_is_instruction(hd_stmt s, hd_opcode opcode);
// Whether `s` binds a size that the host has written.
bool hd_reads_known_size(hd_context *cx, hd_stmt s);
bool hd_has_barrier(hd_context *cx, hd_stmt s);
// Rewrites every expression in `s`.
hd_stmt hd_rewrite_stmt(hd_context *cx, hd_rewriter *rewriter, hd_stmt s);
hd_stmt hd_substitute_stmt(hd_context *cx, hd_stmt s, hd_expr var, hd_expr value);
// Adds the distinct expression nodes of one kind in `s` that `list` lacks.
void hd_collect_in_stmt(hd_context *cx, hd_stmt s, hd_expr_kind kind, hd_exprs *list);
// For each argument, whether the routine reads it.
bool *hd_arguments_read(hd_context *cx, const hd_routine *routine);

// Whether an access by `lane` (or by no lane) is one dense run, aligned to its own size, under a predicate
// that is the same for all lanes. If so, `out_first` is the index of lane 0.
bool hd_is_aligned_run(hd_context *cx, const hd_array *buffer, hd_expr index, hd_expr predicate, hd_expr lane,
                       hd_expr *out_first);
// Whether the store copies one aligned run of 4, 8 or 16 bytes from global to shared memory. Its value is
// then a LOAD, and a false predicate of that load fills the run with zeros.
bool hd_store_can_be_async(hd_context *cx, const hd_store *store);

#endif
