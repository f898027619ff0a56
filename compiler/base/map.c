#include "compiler/base/map.h"

#include <string.h>
#include <xxhash.h>

struct hd_map_entry {
  const void *key, *value;
};

// The entry that holds `key`, or the free one where it belongs.
static struct hd_map_entry *find(const hd_map *map, const void *key) {
  uint64_t hash = map->by_text ? XXH3_64bits(key, strlen(key)) : ((uintptr_t)key * 0x9E3779B97F4A7C15u) >> 24;
  for (;; hash++) {
    struct hd_map_entry *entry = &map->entries[hash & (map->capacity - 1)];
    if (!entry->key || entry->key == key || (map->by_text && strcmp(entry->key, key) == 0)) return entry;
  }
}

void *hd_map_get(const hd_map *map, const void *key) {
  return map->count ? (void *)find(map, key)->value : NULL;
}

void hd_map_put(hd_context *cx, hd_map *map, const void *key, const void *value) {
  if (2 * map->count >= map->capacity) {
    hd_map old = *map;
    size_t capacity = old.capacity ? 2 * old.capacity : 8;
    map->entries = HD_ARRAY(cx, struct hd_map_entry, capacity);
    map->capacity = capacity;
    for (size_t i = 0; i < old.capacity; i++)
      if (old.entries[i].key) *find(map, old.entries[i].key) = old.entries[i];
  }
  struct hd_map_entry *entry = find(map, key);
  map->count += !entry->key;
  *entry = (struct hd_map_entry){key, value};
}
