// A hash map in the arena, from pointers or from strings to pointers.
#ifndef HEDDLE_BASE_MAP_H
#define HEDDLE_BASE_MAP_H

#include "compiler/base/context.h"

// All zero is an empty map keyed by address. Set `by_text` to compare keys as strings, which are not copied.
typedef struct {
  struct hd_map_entry *entries;
  size_t count, capacity;
  bool by_text;
  bool is_temporary; // it is never copied, and ends with hd_map_release
} hd_map;

// NULL when absent.
void *hd_map_get(const hd_map *map, const void *key);
// Adds or replaces. The key is not NULL.
void hd_map_put(hd_context *cx, hd_map *map, const void *key, const void *value);
// Empties a temporary map, whose memory then serves the next one.
void hd_map_release(hd_context *cx, hd_map *map);

#endif
