// How much a plan may assume of the sizes that its branches and loops give.
//
// Nothing may bound a loop's iterations, so its tensors get room for a guess. When a run passes that, the
// model is imported again with more room. When a run breaks another assumption, it is imported with none, as
// segments.
#ifndef HEDDLE_GRAPH_ROOM_H
#define HEDDLE_GRAPH_ROOM_H

#include "compiler/base/context.h"

// For hd_sizes.room_level, which starts at 0 and rises by one for more room.
enum { HD_NO_ROOM = -1 };

// Whether a size from data may stay in a plan, rather than end a segment.
bool hd_may_count(hd_context *cx);
// The factor on all guesses: 1, 4, 16 and so on.
int64_t hd_room(hd_context *cx);
// The iterations that a loop of unknown length has room for, with that factor.
int64_t hd_guessed_trips(hd_context *cx);
// Without it, unless hd_sizes.first_guess says otherwise: HEDDLE_LOOP_ROOM, or a default.
int hd_first_guess_of_trips(hd_context *cx);

#endif
