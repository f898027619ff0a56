// Writing small ONNX models with no library but our own few lines of protobuf.
#ifndef HEDDLE_TESTS_TINY_ONNX_H
#define HEDDLE_TESTS_TINY_ONNX_H

// y[batch, 4] = x[batch, 4] * w, where w[i] = scale * (i + 1). With `weights_path`, w goes in that file.
void write_scaling_model(const char *path, float scale, const char *weights_path);

// y = Reshape(x[6], shape[2]), where `shape` is an input too.
void write_reshaping_model(const char *path);

// y = -Compress(x[6], mask[6]).
void write_compressing_model(const char *path);

#endif
