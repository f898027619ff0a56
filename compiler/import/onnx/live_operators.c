#include <string.h>

#include "compiler/import/onnx/node.h"

// These importers do arithmetic on sizes through ir/sizes.h alone, and decide nothing by one that is live.
static const char *const converted =
    " Abs Add And Cast Concat Constant ConstantOfShape Cos Div Equal Erf Exp Expand Flatten Gather Gemm "
    "Greater"
    " Identity Less MatMul Mul Neg Not Pow ReduceMean ReduceSum Relu Reshape Shape Sigmoid Sin Size Slice"
    " Softmax Sqrt Sub Tanh Transpose Unsqueeze Where ";

// Those that are in neither list take live sizes too.
static const char *const doubtful = " ";

void hd_onnx_pin_unless_converted(hd_onnx_node *node) {
  hd_context *cx = node->cx;
  if (!strstr(doubtful, hd_format(cx, " %s ", node->row->name))) return;
  if (!hd_sizes_of(cx)->variables.count || strstr(converted, hd_format(cx, " %s ", node->row->name))) return;
  for (int at = 0; at < node->input_count; at++)
    if (node->inputs[at])
      hd_need_fixed_sizes(cx, node->inputs[at]->shape.dims, node->inputs[at]->shape.rank,
                          hd_format(cx, "%s takes fixed sizes", node->row->name));
}
