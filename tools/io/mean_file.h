// Caffe's mean pictures, in .binaryproto files.
#ifndef HEDDLE_IO_MEAN_FILE_H
#define HEDDLE_IO_MEAN_FILE_H

#include "io/picture.h"

// The channels keep the file's order.
bool io_mean_file_decode(io_bytes bytes, io_picture *out_picture, io_error *error);

#endif
