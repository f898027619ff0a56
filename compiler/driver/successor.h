// Compiling a model again for a run that has broken an assumption of its plan; see graph/room.h.
#ifndef HEDDLE_DRIVER_SUCCESSOR_H
#define HEDDLE_DRIVER_SUCCESSOR_H

#include "compiler/driver/model.h"

// Tolerates NULL.
bool hd_has_guessed_room(const hd_plan *plan);

// Has a program of the model's make a successor when it needs one. `room_level` is its plan's.
void hd_allow_successor(hd_model *model, hd_program *program, int room_level);

// The program that assumes nothing, and so has segments wherever a size from data is read. The caller
// destroys it.
hd_status hd_compile_without_room(hd_model *model, const hd_tensor *inputs, hd_program **out_program);

#endif
