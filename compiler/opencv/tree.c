#include "compiler/opencv/tree.h"

#include <string.h>
#include <yaml.h>

#include "compiler/base/map.h"
#include "runtime/system.h"

enum { MAX_NESTING = 32 };

typedef struct {
  const hd_source *source;
  yaml_parser_t parser;
  yaml_event_t event; // the next one
} reader;

static const char *without_byte_order_mark(const char *text) {
  return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? text + 3 : text;
}

bool hd_has_yaml_header(const char *text) {
  return strncmp(without_byte_order_mark(text), "%YAML", 5) == 0;
}

static void release(void *state) {
  reader *r = state;
  yaml_event_delete(&r->event);
  yaml_parser_delete(&r->parser);
}

static hd_location location_of(const reader *r, yaml_mark_t mark) {
  return (hd_location){r->source, (int)mark.line + 1, (int)mark.column + 1};
}

static void advance(hd_context *cx, reader *r) {
  yaml_event_delete(&r->event);
  if (yaml_parser_parse(&r->parser, &r->event)) return;
  if (r->parser.error == YAML_MEMORY_ERROR) hd_check(cx, hd_out_of_memory());
  hd_raise_at(cx, location_of(r, r->parser.problem_mark), "this is not YAML: %s", r->parser.problem);
}

static hd_yaml *read_node(hd_context *cx, reader *r, int depth);

static hd_yaml *read_pair(hd_context *cx, reader *r, int depth, bool is_flow) {
  const hd_yaml *key = read_node(cx, r, depth);
  if (key->kind != HD_YAML_SCALAR) hd_raise_at(cx, key->where, "expected a name");
  hd_yaml *value = read_node(cx, r, depth);
  value->key = key->text;
  value->where = key->where;
  // OpenCV writes { x:4 }, which to YAML is a key with no value.
  const char *colon = strrchr(key->text, ':');
  if (is_flow && colon && value->kind == HD_YAML_SCALAR && !*value->text) {
    value->key = hd_format(cx, "%.*s", (int)(colon - key->text), key->text);
    value->text = colon + 1;
  }
  return value;
}

static void read_map(hd_context *cx, reader *r, int depth, hd_yaml *map) {
  bool is_flow = r->event.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE;
  hd_map seen = {.by_text = true};
  map->kind = HD_YAML_MAP;
  for (advance(cx, r); r->event.type != YAML_MAPPING_END_EVENT;) {
    hd_yaml *item = read_pair(cx, r, depth + 1, is_flow);
    const hd_yaml *earlier = hd_map_get(&seen, item->key);
    if (earlier)
      hd_raise_at(cx, item->where, "'%s' stands on line %d already", item->key, earlier->where.line);
    hd_map_put(cx, &seen, item->key, item);
    HD_PUSH(cx, map->items, item);
  }
}

static hd_yaml *read_node(hd_context *cx, reader *r, int depth) {
  hd_yaml *node = HD_NEW(cx, hd_yaml);
  *node = (hd_yaml){.where = location_of(r, r->event.start_mark), .text = ""};
  if (depth == MAX_NESTING) hd_raise_at(cx, node->where, "this is nested more than %d deep", MAX_NESTING);
  if (r->event.type == YAML_SCALAR_EVENT) {
    node->text = hd_format(cx, "%s", (const char *)r->event.data.scalar.value);
  } else if (r->event.type == YAML_MAPPING_START_EVENT) {
    read_map(cx, r, depth, node);
  } else if (r->event.type == YAML_SEQUENCE_START_EVENT) {
    node->kind = HD_YAML_LIST;
    for (advance(cx, r); r->event.type != YAML_SEQUENCE_END_EVENT;)
      HD_PUSH(cx, node->items, read_node(cx, r, depth + 1));
  } else {
    hd_raise_at(cx, node->where, "OpenCV's files have no aliases; use a pattern");
  }
  advance(cx, r);
  return node;
}

const hd_yaml *hd_yaml_parse(hd_context *cx, const hd_source *source) {
  char *text = hd_format(cx, "%s", without_byte_order_mark(source->text));
  char *header = strstr(text, "%YAML"); // "%YAML:1.0" is OpenCV's own spelling
  if (header && (header == text || header[-1] == '\n')) *header = '#';
  reader *r = HD_NEW(cx, reader);
  r->source = source;
  if (!yaml_parser_initialize(&r->parser)) hd_check(cx, hd_out_of_memory());
  hd_defer(cx, release, r);
  yaml_parser_set_input_string(&r->parser, (const unsigned char *)text, strlen(text));
  do advance(cx, r);
  while (r->event.type == YAML_STREAM_START_EVENT || r->event.type == YAML_DOCUMENT_START_EVENT);
  if (r->event.type != YAML_STREAM_END_EVENT) return read_node(cx, r, 0);
  return HD_COPY(cx, hd_yaml, (&(hd_yaml){.where = {source, 1, 1}, .text = ""}), 1);
}

const hd_yaml *hd_yaml_find(const hd_yaml *map, const char *key) {
  if (!map || map->kind != HD_YAML_MAP) return NULL;
  HD_EACH (item, map->items)
    if (strcmp((*item)->key, key) == 0) return *item;
  return NULL;
}
