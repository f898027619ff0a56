// Learning from a first import which sizes a model can take at all.
//
// A U-Net needs a multiple of 16, and a convolution with no padding a least size. Once a size is 16 * n, its
// halves double back to itself, and so the second import has fewer tests and finds more to fuse.
#ifndef HEDDLE_IMPORT_NARROW_SIZES_H
#define HEDDLE_IMPORT_NARROW_SIZES_H

#include "compiler/import/import.h"

// Takes the conditions of an import, which started with the first `given_sizes` of the context's sizes. If
// they narrow one of those, it forgets the sizes that the import made, and gives inputs for another. Else
// NULL.
hd_given_input *hd_narrow_sizes(hd_context *cx, const hd_given_input *inputs, int count, int given_sizes);

#endif
