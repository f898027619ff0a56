// YAML as OpenCV's FileStorage reads and writes it.
#ifndef HEDDLE_OPENCV_TREE_H
#define HEDDLE_OPENCV_TREE_H

#include "compiler/base/context.h"

typedef struct hd_yaml {
  enum { HD_YAML_SCALAR, HD_YAML_LIST, HD_YAML_MAP } kind;
  const char *key;   // in a map
  hd_location where; // of that key, or else of itself
  const char *text;  // a scalar's
  HD_VECTOR(struct hd_yaml *) items;
} hd_yaml;

bool hd_has_yaml_header(const char *text);
// The first document. An empty file is an empty scalar.
const hd_yaml *hd_yaml_parse(hd_context *cx, const hd_source *source);
// NULL if `map` is NULL, is no map, or lacks the key.
const hd_yaml *hd_yaml_find(const hd_yaml *map, const char *key);

#endif
