// The IR as text, for people and for cache keys.
#ifndef HEDDLE_IR_PRINT_H
#define HEDDLE_IR_PRINT_H

#include "compiler/ir/stmt.h"

const char *hd_print_expr(hd_context *cx, hd_expr e);
const char *hd_loop_kind_name(hd_loop_kind kind);

// Holds all that decides the routine's code. Names are made distinct in order of appearance, so equal
// routines print alike.
const char *hd_print_routine(hd_context *cx, const hd_routine *routine);

#endif
