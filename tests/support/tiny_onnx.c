#include "tests/support/tiny_onnx.h"

#include "tests/support/expect.h"
#include "tests/support/scratch.h"

// Field numbers and enumerators of onnx.proto.
enum { MODEL_IR_VERSION = 1, MODEL_GRAPH = 7, MODEL_OPSET = 8, OPSET_VERSION = 2 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_OP = 4 };
enum {
  TENSOR_DIMS = 1,
  TENSOR_TYPE = 2,
  TENSOR_NAME = 8,
  TENSOR_RAW = 9,
  TENSOR_EXTERNAL = 13,
  TENSOR_PLACE = 14
};
enum { VALUE_NAME = 1, VALUE_TYPE = 2, TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2 };
enum { SHAPE_DIM = 1, DIM_VALUE = 1, DIM_SYMBOL = 2, ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { FLOAT = 1, INT64 = 7, BOOL = 9, EXTERNAL = 1, BATCH = -1 };

typedef struct {
  unsigned char bytes[512];
  size_t size;
} message;

static void add_varint(message *m, size_t value) {
  for (; value >= 128; value >>= 7) m->bytes[m->size++] = (unsigned char)(value | 128);
  m->bytes[m->size++] = (unsigned char)value;
}

static void add_number(message *m, size_t field, size_t value) {
  add_varint(m, field << 3);
  add_varint(m, value);
}

static void add_bytes(message *m, size_t field, const void *bytes, size_t size) {
  assert_true(m->size + size + 32 < sizeof m->bytes);
  add_varint(m, field << 3 | 2);
  add_varint(m, size);
  memcpy(m->bytes + m->size, bytes, size);
  m->size += size;
}

static void add_text(message *m, size_t field, const char *text) {
  add_bytes(m, field, text, strlen(text));
}

static void add_message(message *m, size_t field, const message *inner) {
  add_bytes(m, field, inner->bytes, inner->size);
}

// With a rank of 0, the shape is left undeclared.
static void declare(message *graph, size_t field, const char *name, size_t element, int rank,
                    const int *dims) {
  message shape = {0}, tensor = {0}, type = {0}, value = {0};
  for (int axis = 0; axis < rank; axis++) {
    message dim = {0};
    if (dims[axis] == BATCH)
      add_text(&dim, DIM_SYMBOL, "batch");
    else
      add_number(&dim, DIM_VALUE, (size_t)dims[axis]);
    add_message(&shape, SHAPE_DIM, &dim);
  }
  add_number(&tensor, TYPE_ELEMENT, element);
  if (rank) add_message(&tensor, TYPE_SHAPE, &shape);
  add_message(&type, TYPE_TENSOR, &tensor);
  add_text(&value, VALUE_NAME, name);
  add_message(&value, VALUE_TYPE, &type);
  add_message(graph, field, &value);
}

// `second` may be NULL.
static void add_node(message *graph, const char *name, const char *op, const char *first, const char *second,
                     const char *output) {
  message node = {0};
  add_text(&node, NODE_INPUT, first);
  if (second) add_text(&node, NODE_INPUT, second);
  add_text(&node, NODE_OUTPUT, output);
  add_text(&node, NODE_NAME, name);
  add_text(&node, NODE_OP, op);
  add_message(graph, GRAPH_NODE, &node);
}

static void finish(const char *path, const message *graph) {
  message opset = {0}, model = {0};
  add_number(&opset, OPSET_VERSION, 13);
  add_number(&model, MODEL_IR_VERSION, 7);
  add_message(&model, MODEL_GRAPH, graph);
  add_message(&model, MODEL_OPSET, &opset);
  write_file(path, model.bytes, model.size);
}

void write_scaling_model(const char *path, float scale, const char *weights_path) {
  const float weights[] = {scale, 2 * scale, 3 * scale, 4 * scale};
  message graph = {0}, tensor = {0}, location = {0};
  add_number(&tensor, TENSOR_DIMS, 4);
  add_number(&tensor, TENSOR_TYPE, FLOAT);
  add_text(&tensor, TENSOR_NAME, "w");
  if (weights_path) {
    write_file(weights_path, weights, sizeof weights);
    add_text(&location, ENTRY_KEY, "location");
    add_text(&location, ENTRY_VALUE, weights_path);
    add_message(&tensor, TENSOR_EXTERNAL, &location);
    add_number(&tensor, TENSOR_PLACE, EXTERNAL);
  } else {
    add_bytes(&tensor, TENSOR_RAW, weights, sizeof weights);
  }
  add_message(&graph, GRAPH_INITIALIZER, &tensor);
  declare(&graph, GRAPH_INPUT, "x", FLOAT, 2, (int[]){BATCH, 4});
  declare(&graph, GRAPH_OUTPUT, "y", FLOAT, 2, (int[]){BATCH, 4});
  add_node(&graph, "layer", "Mul", "x", "w", "y");
  finish(path, &graph);
}

void write_reshaping_model(const char *path) {
  message graph = {0};
  declare(&graph, GRAPH_INPUT, "x", FLOAT, 1, (int[]){6});
  declare(&graph, GRAPH_INPUT, "shape", INT64, 1, (int[]){2});
  declare(&graph, GRAPH_OUTPUT, "y", FLOAT, 0, NULL);
  add_node(&graph, "layer", "Reshape", "x", "shape", "y");
  finish(path, &graph);
}

void write_compressing_model(const char *path) {
  message graph = {0};
  declare(&graph, GRAPH_INPUT, "x", FLOAT, 1, (int[]){6});
  declare(&graph, GRAPH_INPUT, "mask", BOOL, 1, (int[]){6});
  declare(&graph, GRAPH_OUTPUT, "y", FLOAT, 0, NULL);
  add_node(&graph, "keep", "Compress", "x", "mask", "kept");
  add_node(&graph, "negate", "Neg", "kept", NULL, "y");
  finish(path, &graph);
}
