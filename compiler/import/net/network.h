// A .net file as it is written. parse.c reads it, weights.c finds its weights, and build.c makes the graph.
#ifndef HEDDLE_IMPORT_NET_NETWORK_H
#define HEDDLE_IMPORT_NET_NETWORK_H

#include "compiler/import/layer.h"
#include "compiler/import/net/net.h"
#include "compiler/ir/scalar.h"

// weights ["NAME"] [TYPE] [LABEL: EXTENT, ...]
typedef struct hd_net_weights {
  hd_location where;
  const char *layer, *role; // the role is its keyword, or "weight"
  const char *name;         // as written, or NULL
  hd_dtype type;
  hd_shape shape;
  const char *labels[HD_MAX_RANK];      // all NULL, or none
  int file;                             // among the network's, or -1 before the first is named
  hd_stored_tensor stored;              // with no data if the weights are random
  const struct hd_net_weights *same_as; // the first that has this name, or NULL if this is
} hd_net_weights;

typedef struct hd_net_term {
  enum { HD_NET_VARIABLE, HD_NET_WEIGHTS, HD_NET_CONSTANT, HD_NET_NUMBER, HD_NET_CALL } kind;
  hd_location where;
  const char *keyword; // or NULL
  union {
    struct {
      int variable; // its number; assigning to a name again makes a new one
      const hd_declaration *declared;
    };
    hd_net_weights *weights;
    hd_stored_tensor *constant;
    const hd_syntax *number;
    struct {
      const char *op;
      HD_VECTOR(struct hd_net_term *) operands;
      hd_syntaxes attributes; // KEYWORDs
    };
  };
} hd_net_term;

typedef struct {
  hd_location where;
  int variable;
  hd_declaration declared; // with no shape, if none is written
} hd_net_target;

typedef struct {
  enum { HD_NET_INPUT, HD_NET_LAYER, HD_NET_OUTPUT } kind;
  const char *name; // of the input, layer or output
  HD_VECTOR(hd_net_target) targets;
  hd_net_term *value;
} hd_net_statement;

typedef struct {
  const char *path;
  hd_location where;
} hd_net_file;

typedef struct {
  hd_source_model model; // first, so that specialising finds the rest
  HD_VECTOR(hd_net_statement) statements;
  HD_VECTOR(hd_net_file) files;
  HD_VECTOR(hd_net_weights *) weights; // in the order of the text, those with one name once
  int variable_count;
} hd_net;

// Fills in each `stored`, or marks the model as having random weights.
void hd_net_read_weights(hd_context *cx, hd_net *net, hd_model_source *source);
hd_graph *hd_net_build(hd_context *cx, const hd_source_model *model, const hd_library *library,
                       hd_given_input *inputs);

// A compile-time number, in `type`. One that an integer type cannot hold is an error. `bindings` may be NULL.
hd_scalar hd_net_number(hd_context *cx, const hd_syntax *syntax, const hd_bindings *bindings, hd_dtype type);

// The names of the axes of an op's second operand, in the op's order. False if it is no filter or matrix.
bool hd_net_filter_axes(const char *op, const hd_bindings *attributes, int rank, const char **out_labels);

#endif
