// Small networks written as tables, compiled for a back end and compared with the interpreter.
#ifndef HEDDLE_TESTS_NETWORKS_H
#define HEDDLE_TESTS_NETWORKS_H

#include "compiler/driver/compile.h"
#include "tests/support/routines.h"

typedef struct {
  const char *op; // NULL ends a network
  // With ';' between them: "f32[2, 3]" is a random input, "const f32[2, 3]" a random constant, "^" the result
  // of the layer before, and "#2" that of layer 2.
  const char *operands;
  const char *attributes; // may be NULL
  bool is_output;         // the last layer's result always is
} test_layer;

enum { MAX_TEST_LAYERS = 12 };

// Layer i is named "layer<i>".
typedef struct {
  test_layer layers[MAX_TEST_LAYERS];
  const char *ops, *schedule; // the text of a user's files, or NULL
  hd_precision precision;
  bool shares_constants; // these three are as in hd_compile_settings
  struct hd_engines *engines;
  hd_text *notes;
  // NULL, or sizes that vary, each with its least and its most: "A = [1, 9], B = [0, 40]". Shapes and
  // attributes may use their names. One plan is then checked at several sizes, with NaNs in whatever lies
  // past them. A third number is the size's typical value.
  const char *sizes;
} test_network;

// Compiles the network and, if the bench has a device, fails the test unless every output has the
// interpreter's values. Returns the number of launches, or -1 without a device.
int check_network(hd_context *cx, const workbench *bench, const test_network *network);

// The plan lives as long as the context.
const hd_plan *network_plan(hd_context *cx, const hd_target *target, const test_network *network);

// The same check for a CUDA target that is absent, on the simulator.
void simulate_network(hd_context *cx, const hd_target *target, const test_network *network);

// Rewrites the network, and fails the test unless the interpreter gives the same outputs as before. Returns
// the ops of the nodes that are left, such as "conv add_channels". The precision must be f32.
const char *check_rewritten(hd_context *cx, const hd_target *target, const test_network *network);

// The loop nests, as `heddle show loops` prints them.
const char *network_loops(hd_context *cx, const hd_target *target, const test_network *network);

#endif
