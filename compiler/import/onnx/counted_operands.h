// Operands that decide a shape and are computed from data, as in Slice(x, 0, ReduceSum(mask)).
#ifndef HEDDLE_IMPORT_ONNX_COUNTED_OPERANDS_H
#define HEDDLE_IMPORT_ONNX_COUNTED_OPERANDS_H

#include "compiler/import/onnx/node.h"

// Replaces the node's input `operand` by a list of sizes that kernels write (graph/counts.h). Gives false,
// and leaves the inputs as they are, if one of its elements has no bound that could be a capacity.
bool hd_onnx_count_operand(hd_onnx_node *node, const hd_value *operand);

// Whether a node from number `first` on would need unreasonably much room for a result whose size is counted.
bool hd_onnx_outgrows_counts(hd_context *cx, const hd_graph *graph, int first);

#endif
