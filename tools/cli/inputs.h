// Gives a session its inputs, from --input, --shape and --batch.
#ifndef HEDDLE_CLI_INPUTS_H
#define HEDDLE_CLI_INPUTS_H

#include "cli/session.h"
#include "io/file.h"
#include "io/npy.h"

// What becomes of an input that has no file.
typedef enum missing_input { MISSING_IS_ERROR, MISSING_IS_RANDOM, MISSING_IS_SHAPE_ALONE } missing_input;

bool inputs_gather(session *s, missing_input missing);
// An input that has no file takes the archive's array of its name, and having neither is an error.
bool inputs_gather_from(session *s, const io_archive *archive, const char *archive_path);

// Free the archive whether or not this succeeds.
bool inputs_read_archive(const char *path, io_archive *archive);

// ---- The steps, for a run of many inputs ----

// What the command line says of one input.
typedef struct input_request {
  const hd_tensor_info *info;
  const char *path, *shape_text;
  const io_array *array; // stands in for a file, and lies in the archive at `archive_path`
  const char *archive_path;
  bool has_shape;
  hd_shape shape;       // the model's, with what --shape and --batch fix
  hd_shape_range range; // as --shape gives it, or else of rank 0
  int64_t index, batch; // of an IDX file
  bool is_quiet;        // what is done to its values goes unsaid
} input_request;

// One for each input, which the caller frees. NULL after an error.
input_request *inputs_request(const session *s);
// From the request's file, or from its bytes. The caller frees the tensor's data, even after a failure.
bool input_read(session *s, const input_request *r, hd_tensor *out_tensor);
bool input_decode(session *s, const input_request *r, io_bytes bytes, hd_tensor *out_tensor);
// Whether each flag for pictures or IDX files has met one.
bool inputs_check_flags(const session *s);

#endif
