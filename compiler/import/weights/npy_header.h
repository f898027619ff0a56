// The header of NumPy's .npy format, versions 1 to 3. It needs libc alone, since the tools are built with it
// too.
#ifndef HEDDLE_IMPORT_WEIGHTS_NPY_HEADER_H
#define HEDDLE_IMPORT_WEIGHTS_NPY_HEADER_H

#include "heddle/runtime.h"

#define HD_NPY_MAGIC "\x93NUMPY"
enum { HD_NPY_LENGTH_OFFSET = 8 }; // of the header's own length, after the magic and the version

typedef struct {
  hd_dtype type;
  bool big_endian, fortran_order;
  hd_shape shape;
  size_t data_offset;
  char fault[160]; // why parsing failed
} hd_npy_header;

bool hd_npy_header_parse(const uint8_t *bytes, size_t size, hd_npy_header *out_header);

// "f4" or the like; NULL for a type that NumPy lacks.
const char *hd_npy_type_code(hd_dtype type);

// Where an element of an array with its first axis fastest lies when the last is.
size_t hd_npy_place_of_fortran(const hd_shape *shape, size_t place);

#endif
