// One run shared among a model's devices, by cutting its batch into pieces.
#ifndef HEDDLE_TEAM_BATCH_H
#define HEDDLE_TEAM_BATCH_H

#include "compiler/team/team.h"
#include "runtime/program.h"

enum { HD_MAX_PIECES = HD_MAX_MEMBERS * HD_MAX_LANES, HD_MAX_BATCHED_INPUTS = 64 };

typedef struct {
  int member, lane;
  int64_t first, count; // of the samples
} hd_piece;

// Plain bytes, which the cache keeps.
typedef struct {
  int64_t samples;
  uint64_t batched; // a bit for each input that has the samples on its first axis
  int count;
  hd_piece pieces[HD_MAX_PIECES];
  double each_ms[HD_MAX_MEMBERS]; // for a sample; the least takes over from a device that fails
  char note[400];                 // why the batch stays whole, if it must
} hd_division;

// Room for running pieces, in a context that lasts as long as the program.
typedef struct {
  hd_team *team;
  int input_count, output_count;
  hd_tensor *inputs;  // of each piece, one after another
  hd_buffer *outputs; // likewise
} hd_batch;

// ---- batch.c ----

// What hd_model_compile does for several devices.
hd_status hd_team_compile(hd_team *team, const hd_tensor *inputs, hd_program **out_program);

// The inputs of a piece. They stay valid until the next call for that number.
hd_tensor *hd_piece_inputs(hd_batch *batch, const hd_division *division, int number, const hd_tensor *inputs);
hd_status hd_piece_compile(hd_batch *batch, const hd_division *division, int number, const hd_tensor *inputs,
                           hd_program **out_program);
// Runs all pieces side by side, and gives each one's status.
void hd_pieces_run(hd_batch *batch, const hd_division *division, const hd_tensor *inputs,
                   const hd_buffer *outputs, hd_status out_statuses[HD_MAX_PIECES]);

// ---- divide.c ----

// Decides the pieces, by the user's shares, by what the cache recalls, or by timing the devices. It refuses a
// model that mixes samples.
hd_division hd_divide(hd_context *cx, hd_batch *batch, const hd_tensor *inputs);

#endif
