#include "compiler/graph/room.h"

#include "compiler/ir/sizes.h"
#include "runtime/system.h"

enum { USUAL_TRIPS = 1024, MOST_TRIPS = 1 << 24, MOST_LEVEL = 15 };

bool hd_may_count(hd_context *cx) {
  int level = hd_sizes_of(cx)->room_level;
  return level != HD_NO_ROOM && level <= MOST_LEVEL;
}

int64_t hd_room(hd_context *cx) {
  return hd_may_count(cx) ? INT64_C(1) << 2 * hd_sizes_of(cx)->room_level : 1;
}

int hd_first_guess_of_trips(hd_context *cx) {
  const char *text = hd_environment("HEDDLE_LOOP_ROOM");
  int trips = USUAL_TRIPS;
  if (text && !hd_parse_integer(text, 2, MOST_TRIPS, &trips))
    hd_raise(cx, HD_INVALID, "HEDDLE_LOOP_ROOM is '%s', but must be a number from 2 to %d", text, MOST_TRIPS);
  return trips;
}

int64_t hd_guessed_trips(hd_context *cx) {
  int given = hd_sizes_of(cx)->first_guess;
  return (given ? given : hd_first_guess_of_trips(cx)) * hd_room(cx);
}
