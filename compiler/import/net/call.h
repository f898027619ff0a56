// One call in a .net file, with its operands built.
#ifndef HEDDLE_IMPORT_NET_CALL_H
#define HEDDLE_IMPORT_NET_CALL_H

#include "compiler/import/net/network.h"

typedef struct {
  const char *keyword; // or NULL
  hd_value *value;
  const hd_net_weights *weights; // if that is what it is
} hd_net_operand;

typedef struct {
  hd_context *cx;
  hd_layer *layer;
  const char *op;
  HD_VECTOR(hd_net_operand) operands;
  hd_bindings attributes;
} hd_net_call;

// Applies a layer of layers.c, or else the op of that name.
hd_values hd_net_apply(hd_net_call *call);

#endif
