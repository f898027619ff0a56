#include "io/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const type_codes[HD_DTYPE_COUNT] = {
    [HD_F16] = "f2", [HD_F32] = "f4", [HD_F64] = "f8", [HD_I8] = "i1",  [HD_I16] = "i2", [HD_I32] = "i4",
    [HD_I64] = "i8", [HD_U8] = "u1",  [HD_U16] = "u2", [HD_U32] = "u4", [HD_U64] = "u8", [HD_BOOL] = "b1",
};

enum { MAGIC_SIZE = 6, LENGTH_OFFSET = 8, ALIGNMENT = 64 };

// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
typedef struct header {
  hd_dtype type;
  bool big_endian, fortran_order;
  hd_shape shape;
} header;

// What follows `'key':`, or "".
static const char *find_value(const char *text, const char *key) {
  const char *at = strstr(text, key);
  if (!at) return "";
  at += strlen(key);
  at += strspn(at, "'\" ");
  return *at == ':' ? at + 1 + strspn(at + 1, " ") : "";
}

static bool parse_type(const char *value, header *head, io_error *error) {
  if (*value == '[') return IO_FAIL(error, "it holds records, not numbers");
  if (*value != '\'' && *value != '"') return IO_FAIL(error, "its .npy header has no type");
  const char *code = value + 1;
  head->big_endian = *code == '>';
  code += strspn(code, "<>|=");
  int length = (int)strcspn(code, "'\"");
  for (int type = 0; type < HD_DTYPE_COUNT; type++) {
    head->type = (hd_dtype)type;
    if (type_codes[type] && length == 2 && strncmp(code, type_codes[type], 2) == 0) return true;
  }
  return IO_FAIL(error, "its NumPy type '%.*s' is not a bool, an integer or a real float of up to 64 bits",
                 length, code);
}

static bool parse_shape(const char *at, hd_shape *shape, io_error *error) {
  if (*at++ != '(') return IO_FAIL(error, "its .npy header has no shape");
  for (at += strspn(at, " "); isdigit((unsigned char)*at); at += strspn(at, "L, ")) {
    if (shape->rank == HD_MAX_RANK) return IO_FAIL(error, "it has more than %d axes", HD_MAX_RANK);
    char *end = NULL;
    shape->dims[shape->rank++] = strtoll(at, &end, 10);
    at = end;
  }
  return *at == ')' || IO_FAIL(error, "the shape in its .npy header is damaged");
}

static bool parse_header(const uint8_t *data, size_t size, header *head, io_error *error) {
  char *text = strndup((const char *)data, size);
  if (!text) return IO_FAIL(error, "out of memory");
  const char *order = find_value(text, "fortran_order");
  head->fortran_order = *order == 'T';
  bool ok = parse_type(find_value(text, "descr"), head, error) &&
            parse_shape(find_value(text, "shape"), &head->shape, error) &&
            (*order == 'T' || *order == 'F' || IO_FAIL(error, "its .npy header has no fortran_order"));
  free(text);
  return ok;
}

static bool reorder_from_fortran(io_array *array, io_error *error) {
  io_array result;
  if (!io_array_create(array->type, &array->shape, &result, error)) return false;
  size_t element = hd_dtype_size(array->type);
  for (size_t from = 0; from < array->size / element; from++) {
    size_t to = 0, rest = from;
    for (int axis = 0; axis < array->shape.rank; axis++) {
      size_t extent = (size_t)array->shape.dims[axis];
      to = to * extent + rest % extent;
      rest /= extent;
    }
    memcpy((char *)result.data + to * element, (char *)array->data + from * element, element);
  }
  free(array->data);
  *array = result;
  return true;
}

bool io_npy_decode(io_bytes bytes, io_array *out_array, io_error *error) {
  uint32_t length = 0;
  if (bytes.size < LENGTH_OFFSET + sizeof length) return IO_FAIL(error, "its .npy header is truncated");
  int version = bytes.data[MAGIC_SIZE];
  if (version < 1 || version > 3) return IO_FAIL(error, "version %d of the .npy format is unknown", version);
  size_t start = LENGTH_OFFSET + (version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
  memcpy(&length, bytes.data + LENGTH_OFFSET, start - LENGTH_OFFSET);
  if (length > bytes.size - start) return IO_FAIL(error, "its .npy header is truncated");

  header head = {0};
  if (!parse_header(bytes.data + start, length, &head, error)) return false;
  start += length;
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
  const char *code = type_codes[array->type];
  if (!code) return IO_FAIL(error, "NumPy has no type %s", hd_dtype_name(array->type));

  char head[2 * ALIGNMENT + HD_MAX_RANK * 32] = "\x93NUMPY\1";
  size_t start = LENGTH_OFFSET + sizeof(uint16_t), size = start;
  size += (size_t)snprintf(head + size, sizeof head - size,
                           "{'descr': '%c%s', 'fortran_order': False, 'shape': (", code[1] == '1' ? '|' : '<',
                           code);
  for (int axis = 0; axis < array->shape.rank; axis++)
    size += (size_t)snprintf(head + size, sizeof head - size, "%" PRId64 ", ", array->shape.dims[axis]);
  size += (size_t)snprintf(head + size, sizeof head - size, "), }");
  while ((size + 1) % ALIGNMENT) head[size++] = ' ';
  head[size++] = '\n';
  uint16_t length = (uint16_t)(size - start);
  memcpy(head + LENGTH_OFFSET, &length, sizeof length);

  uint8_t *data = malloc(size + array->size);
  if (!data) return IO_FAIL(error, "out of memory");
  memcpy(data, head, size);
  memcpy(data + size, array->data, array->size);
  *out_bytes = (io_bytes){data, size + array->size};
  return true;
}
