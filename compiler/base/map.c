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

// The head of a list of the spare tables of one capacity, which are linked by their first value.
static struct hd_map_entry **spare_tables(hd_context *cx, size_t capacity) {
  void **lists = hd_context_spare_tables(cx);
  if (!*lists) *lists = HD_ARRAY(cx, struct hd_map_entry *, 64);
  return (struct hd_map_entry **)*lists + __builtin_ctzll(capacity);
}

static struct hd_map_entry *empty_table(hd_context *cx, size_t capacity) {
  struct hd_map_entry **spare = spare_tables(cx, capacity), *table = *spare;
  if (!table) return HD_ARRAY(cx, struct hd_map_entry, capacity);
  *spare = (struct hd_map_entry *)table->value;
  return memset(table, 0, capacity * sizeof *table);
}

void hd_map_release(hd_context *cx, hd_map *map) {
  if (!map->is_temporary || !map->capacity) return;
  struct hd_map_entry **spare = spare_tables(cx, map->capacity);
  map->entries->value = *spare;
  *spare = map->entries;
  map->entries = NULL;
  map->count = map->capacity = 0;
}

void hd_map_put(hd_context *cx, hd_map *map, const void *key, const void *value) {
  if (2 * map->count >= map->capacity) {
    hd_map old = *map;
    size_t capacity = old.capacity ? 2 * old.capacity : 8;
    map->entries = empty_table(cx, capacity);
    map->capacity = capacity;
    for (size_t i = 0; i < old.capacity; i++)
      if (old.entries[i].key) *find(map, old.entries[i].key) = old.entries[i];
    hd_map_release(cx, &old);
  }
  struct hd_map_entry *entry = find(map, key);
  map->count += !entry->key;
  *entry = (struct hd_map_entry){key, value};
}
