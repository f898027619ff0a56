// Dense tensors that own their memory.
#ifndef HEDDLE_IO_ARRAY_H
#define HEDDLE_IO_ARRAY_H

#include "heddle/runtime.h"
#include "io/error.h"

// Last axis fastest, in the host's byte order. Free `data` with free().
typedef struct io_array {
  hd_dtype type;
  hd_shape shape;
  void *data;
  size_t size;
} io_array;

// The bytes that such an array takes. Fails on a negative extent and on overflow.
bool io_array_size(hd_dtype type, const hd_shape *shape, size_t *out_size, io_error *error);

// Filled with zeros.
bool io_array_create(hd_dtype type, const hd_shape *shape, io_array *out_array, io_error *error);

// Copies from stored elements in either byte order. `size` must be exactly what the shape needs.
bool io_array_decode(hd_dtype type, const hd_shape *shape, const void *data, size_t size, bool big_endian,
                     io_array *out_array, io_error *error);

bool io_type_is_float(hd_dtype type);

// A long double holds a value of any type exactly.
long double io_array_get(const io_array *array, size_t index);

// Stores the nearest value that the type has. NaN becomes 0 in an integer type.
void io_array_set(io_array *array, size_t index, long double value);

// Changes the type, in place. Floats may round to other floats; any other change of a value is a failure.
bool io_array_convert(io_array *array, hd_dtype type, io_error *error);

enum { IO_SYMBOL_CHARS = 40 };

typedef struct io_shape_text {
  char text[HD_MAX_RANK * (IO_SYMBOL_CHARS + 4)];
} io_shape_text;

// "1x3x224x224", with "?" for a free axis, or "scalar".
io_shape_text io_shape_format(const hd_shape *shape);
// Likewise, with the names that a model gives its open axes: "<batch>x3x?". An entry of `symbols` may be
// NULL.
io_shape_text io_shape_format_named(const hd_shape *shape, const char *const *symbols);
// "1..8x3x224x224"
io_shape_text io_range_format(const hd_shape *least, const hd_shape *most);

#endif
