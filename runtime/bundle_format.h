// A bundle's bytes, which docs/bundles.md describes. They are little-endian, and spans count from the start:
//   header | variant records, and the names, plans, runs and values that they refer to | weights | checksums
//
// Later releases read every version, so none of this may change without a new one. Version 2 added pictures,
// and 3 the sizes of a sample.
#ifndef HEDDLE_RUNTIME_BUNDLE_FORMAT_H
#define HEDDLE_RUNTIME_BUNDLE_FORMAT_H

#include "runtime/span.h"

// A transfer that changes line ends or drops the eighth bit spoils it.
#define HD_BUNDLE_MAGIC "\x89HDB\r\n\x1a\n"

enum {
  HD_BUNDLE_VERSION = 3,
  HD_BUNDLE_BLOCK_BYTES = 1 << 16, // the body is cut into these, and each has a CRC-32C after the body
  HD_BUNDLE_MOST_VARIANTS = 1024,
};

typedef struct {
  char magic[8];
  uint32_t version;
  uint32_t precision; // hd_precision
  uint64_t body_bytes;
  uint64_t weights_offset; // they reach to the body's end. Both are multiples of HD_PLAN_ALIGNMENT.
  hd_span producer;        // text: the version of Heddle that wrote it
  hd_span variants;
  hd_span pictures; // hd_picture_record: one for each input. A header of version 1 ends before this.
} hd_bundle_header;

// The network for one target and one set of input shapes or of ranges.
typedef struct {
  hd_span target; // text, for people: "cpu:avx2"
  hd_span plan;   // a plan's image
  hd_span runs;   // hd_run_record: the plan's buffers, in order, each padded to its room
  // hd_value_record: one for each input, then one for each output. If the plan has sizes, one more holds an
  // i32 for each, which is its value in the sample.
  hd_span values;
} hd_variant_record;

typedef struct {
  uint64_t offset, size; // among the bundle's weights; multiples of HD_PLAN_ALIGNMENT
} hd_run_record;

enum {
  HD_VALUE_IS_PINNED = 1, // the plan is right for these values of the input alone
  HD_VALUE_IS_SAMPLE = 2,
};

typedef struct {
  hd_span bytes;
  uint64_t roles; // 0 where there is no value
} hd_value_record;

// As hd_picture_info.
typedef struct {
  double scale, mean[3];
  hd_span mean_file; // text, which is empty if there is none
  int64_t height, width, crop;
  uint32_t channels, is_bgr;
} hd_picture_record;

_Static_assert(sizeof(hd_bundle_header) == 80 && sizeof(hd_picture_record) == 80 &&
                   sizeof(hd_variant_record) == 64 && sizeof(hd_value_record) == 24,
               "the records have no padding");

static inline uint64_t hd_bundle_block_count(uint64_t body_bytes) {
  return body_bytes / HD_BUNDLE_BLOCK_BYTES + (body_bytes % HD_BUNDLE_BLOCK_BYTES != 0);
}

#endif
