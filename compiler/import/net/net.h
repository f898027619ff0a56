// .net, the graph's own text form. docs/net.md has the language.
#ifndef HEDDLE_IMPORT_NET_NET_H
#define HEDDLE_IMPORT_NET_NET_H

#include "compiler/import/catalogue.h"
#include "compiler/import/import.h"
#include "compiler/import/weights/stored.h"

hd_source_model *hd_net_parse(hd_context *cx, hd_model_source *source);
// Those that are more than an op of the library.
void hd_net_list_layers(hd_context *cx, hd_layer_names *out_names);

// One line a node, with types and shapes; with `layer`, that layer's nodes alone.
const char *hd_net_print(hd_context *cx, const hd_graph *graph, const char *layer);

typedef struct {
  const char *text;
  const char *weights; // in safetensors format
  size_t weights_size;
} hd_net_files;

// The whole graph, as a text that reads its weights from the file `weights_name` beside it.
hd_net_files hd_net_save(hd_context *cx, const hd_graph *graph, const char *weights_name);

#endif
