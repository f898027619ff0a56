// The interpreter's inner engine: expressions flattened to instructions that each work on a row of points.
//
// The points of a func are visited by a nest of loops around one row. An instruction's level is the innermost
// loop that it depends on, and it runs again only when that loop, or one outside it, moves on.
#ifndef HEDDLE_IR_INTERPRET_TAPE_H
#define HEDDLE_IR_INTERPRET_TAPE_H

#include "compiler/ir/func.h"
#include "compiler/ir/scalar.h"

// A func's elements in memory. Those that the interpreter computes are kept as f64 or i64.
typedef struct {
  const void *data;
  hd_dtype type;
  int64_t count;
} hd_elements;

// Rows are padded to a multiple of this, which lets the C compiler vectorise loops over them with no tail.
enum { HD_LANES = 4 };

typedef struct hd_instruction hd_instruction;

typedef struct {
  hd_context *cx;
  const hd_domain *loops, *row; // outermost first
  const hd_map *elements;       // from funcs to hd_elements
  const hd_func *changing;      // a func whose elements may change at every point of the loops, or NULL

  hd_map compiled; // from expressions to instructions
  HD_VECTOR(hd_instruction *) instructions;
  int *first_of_level; // for each loop, the first instruction that depends on it or on one inside it
  size_t slots;        // the scalars in a thread's registers
} hd_tape;

// Adds `e`, and returns where in the registers its row will be.
size_t hd_tape_add(hd_tape *tape, hd_expr e);
// Call it after the last hd_tape_add.
void hd_tape_finish(hd_tape *tape);

// Evaluates the row at `counters`. `moved` is the outermost loop that differs from the last call with these
// registers, or -1 for the first call.
void hd_tape_run(const hd_tape *tape, hd_scalar *registers, const int64_t *counters, int moved);

// An operator other than SELECT on rows of operands. Rows have room for their padding, and `out` overlaps
// none.
void hd_row_apply(hd_expr_kind kind, hd_dtype type, hd_scalar *out, const hd_scalar *const *operands,
                  int count);
// Writes elements [at, at + count) of a dense array.
void hd_row_store(hd_dtype type, void *array, int64_t at, const hd_scalar *row, int64_t count);

#endif
