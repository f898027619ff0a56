// The simulator's part for streamed loops: Hopper's copy engine, its barriers, and the thread that drives it.
//
// The loader's instructions are queued, and run as early as their barriers let them. A copy spoils its tile
// at once, and lands only when a reader waits for it. So a tile that is freed too soon or read too soon gives
// NaNs.
#ifndef HEDDLE_TESTS_COPY_ENGINE_H
#define HEDDLE_TESTS_COPY_ENGINE_H

#include "compiler/ir/stmt.h"

typedef struct copy_engine copy_engine;

typedef struct {
  char *at;
  int64_t number;
} engine_operand;

// For one block.
copy_engine *copy_engine_create(hd_context *cx, const hd_routine *routine, char *shared);
// Raises if the thread would wait for ever.
void copy_engine_take(copy_engine *engine, const hd_instruction *instruction, const engine_operand *operands,
                      int thread);
// Raises if the block leaves work behind.
void copy_engine_finish(copy_engine *engine);

#endif
