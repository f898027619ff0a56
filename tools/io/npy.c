#include "io/npy.h"

#include "compiler/import/weights/npy_header.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64 };

static bool reorder_from_fortran(io_array *array, io_error *error) {
  io_array result;
  if (!io_array_create(array->type, &array->shape, &result, error)) return false;
  size_t element = hd_dtype_size(array->type);
  for (size_t from = 0; from < array->size / element; from++) {
    size_t to = hd_npy_place_of_fortran(&array->shape, from);
    memcpy((char *)result.data + to * element, (char *)array->data + from * element, element);
  }
  free(array->data);
  *array = result;
  return true;
}

bool io_npy_decode(io_bytes bytes, io_array *out_array, io_error *error) {
  hd_npy_header head;
  if (!hd_npy_header_parse(bytes.data, bytes.size, &head)) return IO_FAIL(error, "%s", head.fault);
  size_t start = head.data_offset;
  io_array array;
  if (!io_array_decode(head.type, &head.shape, bytes.data + start, bytes.size - start, head.big_endian,
                       &array, error))
    return false;
  if (head.fortran_order && !reorder_from_fortran(&array, error)) {
    free(array.data);
    return false;
  }
  *out_array = array;
  return true;
}

bool io_npy_encode(const io_array *array, io_bytes *out_bytes, io_error *error) {
  const char *code = hd_npy_type_code(array->type);
  if (!code) return IO_FAIL(error, "NumPy has no type %s", hd_dtype_name(array->type));

  char head[2 * ALIGNMENT + HD_MAX_RANK * 32] = HD_NPY_MAGIC "\1";
  size_t start = HD_NPY_LENGTH_OFFSET + sizeof(uint16_t), size = start;
  size += (size_t)snprintf(head + size, sizeof head - size,
                           "{'descr': '%c%s', 'fortran_order': False, 'shape': (", code[1] == '1' ? '|' : '<',
                           code);
  for (int axis = 0; axis < array->shape.rank; axis++)
    size += (size_t)snprintf(head + size, sizeof head - size, "%" PRId64 ", ", array->shape.dims[axis]);
  size += (size_t)snprintf(head + size, sizeof head - size, "), }");
  while ((size + 1) % ALIGNMENT) head[size++] = ' ';
  head[size++] = '\n';
  uint16_t length = (uint16_t)(size - start);
  memcpy(head + HD_NPY_LENGTH_OFFSET, &length, sizeof length);

  uint8_t *data = malloc(size + array->size);
  if (!data) return IO_OUT_OF_MEMORY(error, size + array->size);
  memcpy(data, head, size);
  memcpy(data + size, array->data, array->size);
  *out_bytes = (io_bytes){data, size + array->size};
  return true;
}
