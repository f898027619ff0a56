// What the emitters share: one rewrite that leaves them less to translate, and a few questions about the IR.
#ifndef HEDDLE_CODEGEN_LEGALIZE_H
#define HEDDLE_CODEGEN_LEGALIZE_H

#include "compiler/ir/stmt.h"
#include "runtime/capabilities.h"

// Afterwards there is no SCALE, no arithmetic on bools, no function that the device lacks, and no cast to or
// from a 16-bit float but those that it has. A store's predicate is true, or differs among its lanes; the
// rest of it is a branch:
//
//   y[i + lane] = a  where i < 9 && lane < 3         if i < 9
//   z[i] = b         where i < 9                =>     y[i + lane] = a  where lane < 3
//                                                      z[i] = b
//
// A store of one lane has a NULL `lane`.
hd_stmt hd_legalize(hd_context *cx, hd_stmt s, const hd_target *target);

// A predicate as uniform && varying, where `uniform` is free of the lane.
typedef struct {
  hd_expr uniform, varying;
} hd_predicate_parts;
// `lane` may be NULL.
hd_predicate_parts hd_split_predicate(hd_context *cx, hd_expr predicate, hd_expr lane);

// One factor of a dot product, as a u32.
typedef struct {
  hd_expr value;
  // Not NULL if one load gives all the steps. That load's array is new, and is this one's memory seen as
  // words.
  const hd_array *source;
} hd_word;
hd_word hd_word_of(hd_context *cx, const hd_target *target, const hd_instruction *product, int part);

bool hd_fits_32_bits(hd_expr index);
// Whether `e`, an operator, gives the same with all its index operands and its result held in 32 bits.
bool hd_works_in_32_bits(hd_expr e);

// Of its stored form; 64 for HD_INDEX.
int hd_type_bits(hd_dtype type);

typedef struct {
  int64_t least, greatest; // the greatest u64 is given by its bits
  double past;             // greatest + 1
} hd_integer_range;
hd_integer_range hd_range_of(hd_dtype type);

#endif
