// An open bundle, and loading its variants. heddle/runtime.h has the public functions.
#ifndef HEDDLE_RUNTIME_BUNDLE_H
#define HEDDLE_RUNTIME_BUNDLE_H

#include "runtime/bundle_format.h"
#include "runtime/device.h"

#include <stdatomic.h>

typedef struct {
  hd_variant_info info;
  hd_plan_image image; // within the bundle
  hd_plan *plan;
  const void **weights;    // the bytes of each of the plan's buffers
  hd_tensor_info *tensors; // its inputs, then its outputs
  const void **values;     // likewise; NULL for a tensor that is neither pinned nor sampled
  hd_shape *least;         // likewise, at the least sizes
  hd_shape *sampled;       // likewise, at the sample's sizes
} hd_variant;

struct hd_bundle {
  hd_bundle_info info;
  char *name;              // its path, for messages
  hd_plan_image body;      // all but the checksums
  hd_plan_image owned;     // a copy of the file; zero for the caller's memory
  atomic_bool *is_checked; // for each block
  hd_variant *variants;
  hd_tensor_info *tensors; // the inputs, then the outputs, with -1 where variants differ
};

// ---- bundle.c ----

// Whether the file starts as a bundle does.
bool hd_file_is_bundle(const char *path);
// Compares the checksums of these bytes of the body, unless that has been done.
hd_status hd_bundle_check_bytes(const hd_bundle *bundle, const void *bytes, uint64_t size);

// ---- bundle_variants.c ----

// As hd_device_open, but a device that nobody asked for is one that the bundle has a variant for.
hd_status hd_bundle_open_device(const hd_bundle *bundle, const hd_bundle_options *options,
                                hd_device **out_device);
// Loads the best variant for the device and the inputs, of which there is one for each of the bundle's.
// The bundle must outlive the program. A variant with a range of sizes gives a view, and stays loaded in
// `ranged`, which has room for each variant and whose programs the caller destroys. If that is NULL, the view
// alone holds its plan.
hd_status hd_bundle_load(const hd_bundle *bundle, hd_device *device, hd_program **ranged,
                         const hd_tensor *inputs, hd_program **out_program);

#endif
