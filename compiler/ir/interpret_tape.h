// The interpreter's inner engine: expressions flattened to instructions that each work on a row of points.
//
// The points of a func are visited by a nest of loops around one row. An instruction's level is the innermost
// loop that it depends on, and it runs again only when that loop, or one outside it, moves on.
#ifndef HEDDLE_IR_INTERPRET_TAPE_H
#define HEDDLE_IR_INTERPRET_TAPE_H

#include "compiler/ir/func.h"
#include "compiler/ir/interpret_row.h"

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

#endif
