// Opening a bundle, and checking it.
#include "runtime/bundle.h"

#include "runtime/checksum.h"
#include "runtime/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Up to this size, all weights are checked at opening. Beyond it, checking those of other variants would slow
// the start, so each is checked when a program first needs it.
enum { MOST_EAGER_BYTES = 64 << 20, BLOCK = HD_BUNDLE_BLOCK_BYTES };

static hd_status damaged(const char *part) {
  return hd_status_make(HD_INVALID, "the bundle is damaged: %s", part);
}

// ---- Checksums ----

static hd_status compare_sum(const hd_bundle *bundle, uint64_t block, uint32_t sum) {
  const uint32_t *sums = (const uint32_t *)((const char *)bundle->body.bytes + bundle->body.size);
  if (sum != sums[block])
    return hd_status_make(
        HD_INVALID, "the bundle is damaged or was altered: the block at byte %" PRIu64 " fails its checksum",
        block * BLOCK);
  atomic_store_explicit(&bundle->is_checked[block], true, memory_order_relaxed);
  return NULL;
}

hd_status hd_bundle_check_bytes(const hd_bundle *bundle, const void *bytes, uint64_t size) {
  const char *body = bundle->body.bytes;
  uint64_t begin = (uint64_t)((const char *)bytes - body), end = begin + size;
  for (uint64_t block = begin / BLOCK; block * BLOCK < end; block++) {
    if (atomic_load_explicit(&bundle->is_checked[block], memory_order_relaxed)) continue;
    uint64_t at = block * BLOCK, left = bundle->body.size - at;
    if (end - at < (uint64_t)HD_CHECKSUM_WAYS * BLOCK) {
      HD_TRY(compare_sum(bundle, block, hd_checksum(body + at, left < BLOCK ? left : BLOCK)));
      continue;
    }
    uint32_t sums[HD_CHECKSUM_WAYS];
    hd_checksum_blocks(body + at, BLOCK, sums);
    for (uint64_t way = 0; way < HD_CHECKSUM_WAYS; way++) HD_TRY(compare_sum(bundle, block + way, sums[way]));
  }
  return NULL;
}

hd_status hd_bundle_check(const hd_bundle *bundle) {
  if (!bundle) return hd_status_make(HD_INVALID, "the bundle is NULL");
  return hd_status_prefix(hd_bundle_check_bytes(bundle, bundle->body.bytes, bundle->body.size), "%s",
                          bundle->name);
}

// ---- Variants ----

static hd_status read_weights(const hd_bundle *bundle, hd_span stored, hd_variant *variant) {
  const hd_bundle_header *head = bundle->body.bytes;
  const hd_run_record *records = hd_span_find(&bundle->body, stored, sizeof *records);
  if (!records) return damaged("a list of weights lies outside it");
  const hd_plan *plan = variant->plan;
  variant->weights = calloc(plan->buffer_count + 1, sizeof *variant->weights);
  if (!variant->weights) return hd_out_of_memory();
  uint64_t room = head->body_bytes - head->weights_offset;
  uint32_t next = 0;
  for (uint64_t at = 0; at < stored.count; at++) {
    hd_run_record run = records[at];
    if (!run.size || (run.offset | run.size) % HD_PLAN_ALIGNMENT || run.offset > room ||
        run.size > room - run.offset)
      return damaged("some weights are misplaced");
    for (uint64_t used = 0; used < run.size; used += hd_plan_buffer_room(&plan->buffers[next++])) {
      if (next == plan->buffer_count || hd_plan_buffer_room(&plan->buffers[next]) > run.size - used)
        return damaged("some weights are misplaced");
      variant->weights[next] = (const char *)head + head->weights_offset + run.offset + used;
    }
  }
  return next == plan->buffer_count ? NULL : damaged("some weights are missing");
}

// `sizes` is NULL for the least.
static hd_status find_shapes(const hd_plan *plan, const int32_t *sizes, hd_shape **out_shapes) {
  uint32_t count = plan->input_count + plan->output_count;
  if (!(*out_shapes = calloc((size_t)count + 1, sizeof **out_shapes))) return hd_out_of_memory();
  hd_live live;
  hd_status status = hd_live_create(plan, &live);
  for (uint32_t at = 0; !status && at < plan->size_count; at++)
    live.sizes[at] = sizes ? sizes[at] : (int32_t)plan->sizes[at].least;
  if (!status) hd_live_evaluate(&live);
  for (uint32_t at = 0; !status && at < count; at++)
    (*out_shapes)[at] = hd_live_shape(&live, hd_plan_port(plan, at));
  hd_live_destroy(&live);
  return status;
}

// `record` is read only if the plan has sizes.
static hd_status read_sizes(const hd_plan_image *index, const hd_value_record *record, hd_variant *variant) {
  const hd_plan *plan = variant->plan;
  const int32_t *sizes = NULL;
  if (plan->size_count && record->roles &&
      (!(sizes = hd_span_find(index, record->bytes, 1)) ||
       record->bytes.count != plan->size_count * sizeof *sizes))
    return damaged("a sample's sizes are misplaced");
  HD_TRY(find_shapes(plan, NULL, &variant->least));
  return find_shapes(plan, sizes, &variant->sampled);
}

// A session is made for the first variant's states, and runs any.
static bool have_same_ports(const hd_plan *a, const hd_plan *b) {
  if (a->input_count != b->input_count || a->output_count != b->output_count ||
      a->state_count != b->state_count)
    return false;
  for (uint32_t at = 0; at < a->state_count; at++)
    if (a->states[at].input != b->states[at].input || a->states[at].output != b->states[at].output ||
        a->states[at].axis != b->states[at].axis)
      return false;
  return true;
}

static hd_status read_tensors(const hd_bundle *bundle, const hd_plan_image *index, hd_span stored,
                              hd_variant *variant) {
  const hd_plan *plan = variant->plan, *first = bundle->variants[0].plan;
  size_t count = (size_t)plan->input_count + plan->output_count, samples = 0;
  const hd_value_record *records = hd_span_find(index, stored, sizeof *records);
  if (!records || stored.count != count + (plan->size_count > 0))
    return damaged("a list of values is misplaced");
  if (!have_same_ports(plan, first)) return damaged("its variants are of different networks");
  variant->tensors = calloc(count + 1, sizeof *variant->tensors);
  variant->values = calloc(count + 1, sizeof *variant->values);
  if (!variant->tensors || !variant->values) return hd_out_of_memory();
  HD_TRY(read_sizes(index, &records[count], variant));
  for (size_t at = 0; at < count; at++) {
    bool is_input = at < plan->input_count;
    const hd_plan_tensor *tensor = is_input ? &plan->inputs[at] : &plan->outputs[at - plan->input_count];
    variant->tensors[at] = (hd_tensor_info){.name = tensor->name,
                                            .type = tensor->type,
                                            .shape = tensor->shape,
                                            .has_shape = true,
                                            .size = hd_plan_tensor_bytes(tensor),
                                            .is_pinned = is_input && records[at].roles & HD_VALUE_IS_PINNED};
    if (!is_input && hd_plan_has_counts(plan)) { // its sample is kept as a list, of whatever length
      variant->tensors[at].is_dynamic = true;
      variant->tensors[at].size = 0;
      variant->sampled[at] =
          (hd_shape){1, {(int64_t)(records[at].bytes.count / hd_dtype_size(tensor->type))}};
    }
    if (!records[at].roles) continue;
    variant->values[at] = hd_span_find(index, records[at].bytes, 1);
    uint64_t size = variant->tensors[at].is_pinned
                        ? variant->tensors[at].size
                        : (uint64_t)hd_shape_elements(&variant->sampled[at]) * hd_dtype_size(tensor->type);
    if (!variant->values[at] || records[at].bytes.count != size)
      return damaged("a tensor's values are misplaced");
    samples += (records[at].roles & HD_VALUE_IS_SAMPLE) != 0;
  }
  variant->info.has_sample = samples && samples == count;
  return NULL;
}

// `index` is the part of the body before the weights.
static hd_status read_variant(hd_bundle *bundle, const hd_plan_image *index, const hd_variant_record *record,
                              hd_variant *variant) {
  variant->info.target = hd_span_find_text(index, record->target);
  variant->image = (hd_plan_image){(void *)hd_span_find(index, record->plan, 1), record->plan.count};
  if (!variant->info.target || !variant->image.bytes) return damaged("a variant lies outside it");
  HD_TRY(hd_plan_image_read(&variant->image, &variant->plan));
  variant->info.api = variant->plan->target.api;
  HD_TRY(read_weights(bundle, record->runs, variant));
  return read_tensors(bundle, index, record->values, variant);
}

// A bundle of version 1 says nothing of pictures.
static hd_status read_pictures(hd_bundle *bundle, const hd_plan_image *index) {
  const hd_bundle_header *head = index->bytes;
  if (head->version == 1) return NULL;
  const hd_picture_record *records = hd_span_find(index, head->pictures, sizeof *records);
  if (!records || head->pictures.count != bundle->variants->plan->input_count)
    return damaged("its list of picture conventions is misplaced");
  for (uint64_t at = 0; at < head->pictures.count; at++) {
    hd_picture_record it = records[at];
    const char *mean_file = hd_span_find_text(index, it.mean_file);
    if (!mean_file) return damaged("a path lies outside it");
    for (int variant = 0; variant < bundle->info.variant_count; variant++)
      bundle->variants[variant].tensors[at].pictures = (hd_picture_info){it.scale,
                                                                         {it.mean[0], it.mean[1], it.mean[2]},
                                                                         *mean_file ? mean_file : NULL,
                                                                         it.height,
                                                                         it.width,
                                                                         it.crop,
                                                                         (int32_t)it.channels,
                                                                         it.is_bgr};
  }
  return NULL;
}

static hd_status describe_tensors(hd_bundle *bundle) {
  const hd_variant *first = bundle->variants;
  bundle->info.input_count = (int)first->plan->input_count;
  bundle->info.output_count = (int)first->plan->output_count;
  size_t count = (size_t)first->plan->input_count + first->plan->output_count;
  bundle->tensors = calloc(count + 1, sizeof *bundle->tensors);
  if (!bundle->tensors) return hd_out_of_memory();
  for (size_t at = 0; at < count; at++) {
    hd_tensor_info *all = &bundle->tensors[at];
    *all = first->tensors[at];
    for (const hd_variant *other = first; other < first + bundle->info.variant_count; other++) {
      const hd_shape *shape = &other->tensors[at].shape;
      all->has_shape &= shape->rank == all->shape.rank;
      const uint32_t *formulas = hd_plan_port(other->plan, (uint32_t)at)->formulas;
      for (int axis = 0; axis < shape->rank; axis++) {
        if (formulas[axis]) all->size = 0;
        if (formulas[axis] || shape->dims[axis] != all->shape.dims[axis]) all->shape.dims[axis] = -1;
      }
      all->is_dynamic |= other->tensors[at].is_dynamic;
      if (other->tensors[at].size != all->size) all->size = 0;
    }
    if (!all->has_shape) all->shape = (hd_shape){0};
  }
  return NULL;
}

// ---- Opening ----

static hd_status check_header(const hd_bundle_header *head, size_t size) {
  size_t known = size < sizeof head->magic ? size : sizeof head->magic;
  if (!size) return hd_status_make(HD_INVALID, "it is empty");
  if (memcmp(head->magic, HD_BUNDLE_MAGIC, known) != 0)
    return hd_status_make(HD_INVALID, "it is not a Heddle bundle; 'heddle export' makes one from a model");
  if (size < sizeof *head)
    return hd_status_make(HD_INVALID, "the bundle is truncated: it has %zu bytes", size);
  if (head->version > HD_BUNDLE_VERSION)
    return hd_status_make(
        HD_UNSUPPORTED,
        "the bundle has format version %u, and Heddle %s reads up to version %d; use a newer Heddle",
        head->version, hd_version(), HD_BUNDLE_VERSION);
  if (!head->version || head->body_bytes >> 56 ||
      (head->body_bytes | head->weights_offset) % HD_PLAN_ALIGNMENT || head->weights_offset < sizeof *head ||
      head->weights_offset > head->body_bytes || head->precision >= HD_PRECISION_COUNT)
    return damaged("its header is malformed");
  uint64_t whole = head->body_bytes + hd_bundle_block_count(head->body_bytes) * sizeof(uint32_t);
  if (whole == size) return NULL;
  return hd_status_make(HD_INVALID, "the bundle is %s: it has %zu bytes, and its header says %" PRIu64,
                        size < whole ? "truncated" : "too long", size, whole);
}

static hd_status read_bundle(hd_bundle *bundle, const void *bytes, size_t size) {
  const hd_bundle_header *head = bytes;
  HD_TRY(check_header(head, size));
  bundle->body = (hd_plan_image){(void *)bytes, head->body_bytes};
  const hd_plan_image index = {(void *)bytes, head->weights_offset};
  bundle->is_checked = calloc(hd_bundle_block_count(head->body_bytes), sizeof *bundle->is_checked);
  if (!bundle->is_checked) return hd_out_of_memory();
  HD_TRY(hd_bundle_check_bytes(bundle, bytes, size <= MOST_EAGER_BYTES ? bundle->body.size : index.size));

  const hd_variant_record *records = hd_span_find(&index, head->variants, sizeof *records);
  bundle->info = (hd_bundle_info){.format_version = (int)head->version,
                                  .producer = hd_span_find_text(&index, head->producer),
                                  .precision = (hd_precision)head->precision,
                                  .bytes = size,
                                  .weight_bytes = head->body_bytes - head->weights_offset};
  if (!records || !bundle->info.producer || !head->variants.count ||
      head->variants.count > HD_BUNDLE_MOST_VARIANTS)
    return damaged("its list of variants is malformed");
  bundle->variants = calloc(head->variants.count, sizeof *bundle->variants);
  if (!bundle->variants) return hd_out_of_memory();
  bundle->info.variant_count = (int)head->variants.count;
  for (int at = 0; at < bundle->info.variant_count; at++)
    HD_TRY(read_variant(bundle, &index, &records[at], &bundle->variants[at]));
  HD_TRY(read_pictures(bundle, &index));
  return describe_tensors(bundle);
}

// Takes over `owned`, even on failure.
static hd_status create(const char *name, const void *bytes, size_t size, hd_plan_image owned,
                        hd_bundle **out_bundle) {
  hd_bundle *bundle = calloc(1, sizeof *bundle);
  if (!bundle) {
    hd_plan_image_destroy(&owned);
    return hd_out_of_memory();
  }
  bundle->owned = owned;
  bundle->name = strdup(name);
  hd_status status = bundle->name ? read_bundle(bundle, bytes, size) : hd_out_of_memory();
  if (status)
    hd_bundle_close(bundle);
  else
    *out_bundle = bundle;
  return hd_status_prefix(status, "%s", name);
}

static hd_status read_file(int file, hd_plan_image *out_copy) {
  struct stat facts;
  if (file < 0 || fstat(file, &facts) != 0) return hd_status_make(HD_IO, "%s", strerror(errno));
  if (!S_ISREG(facts.st_mode)) return hd_status_make(HD_IO, "it is not a regular file");
  if (!facts.st_size) return NULL;
  out_copy->size = (size_t)facts.st_size;
  HD_TRY(hd_pages_map(out_copy->size, "the bundle", &out_copy->bytes));
  hd_status status = hd_read_at(file, out_copy->bytes, out_copy->size, 0);
  if (status) hd_plan_image_destroy(out_copy);
  return status;
}

hd_status hd_bundle_open(const char *path, hd_bundle **out_bundle) {
  if (out_bundle) *out_bundle = NULL;
  if (!path || !out_bundle)
    return hd_status_make(HD_INVALID, "the bundle's path, or the place for it, is NULL");
  hd_plan_image copy = {0};
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  hd_status status = hd_status_prefix(read_file(file, &copy), "cannot read %s", path);
  if (file >= 0) close(file);
  return status ? status : create(path, copy.bytes, copy.size, copy, out_bundle);
}

hd_status hd_bundle_open_memory(const void *bytes, size_t size, hd_bundle **out_bundle) {
  if (out_bundle) *out_bundle = NULL;
  if (!bytes || !out_bundle)
    return hd_status_make(HD_INVALID, "the bundle's bytes, or the place for it, are NULL");
  hd_plan_image copy = {0};
  if ((uintptr_t)bytes % HD_PLAN_ALIGNMENT) {
    HD_TRY(hd_pages_map(size, "an aligned copy of the bundle", &copy.bytes));
    copy.size = size;
    bytes = memcpy(copy.bytes, bytes, size);
  }
  return create("the bundle in memory", bytes, size, copy, out_bundle);
}

void hd_bundle_close(hd_bundle *bundle) {
  if (!bundle) return;
  for (int at = 0; at < bundle->info.variant_count; at++) {
    hd_variant *variant = &bundle->variants[at];
    free(variant->plan);
    free(variant->weights);
    free(variant->tensors);
    free(variant->values);
    free(variant->least);
    free(variant->sampled);
  }
  free(bundle->variants);
  free(bundle->tensors);
  free(bundle->is_checked);
  free(bundle->name);
  hd_plan_image_destroy(&bundle->owned);
  free(bundle);
}

bool hd_file_is_bundle(const char *path) {
  char start[sizeof HD_BUNDLE_MAGIC - 1];
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  bool is_bundle = pread(file, start, sizeof start, 0) == sizeof start &&
                   memcmp(start, HD_BUNDLE_MAGIC, sizeof start) == 0;
  close(file);
  return is_bundle;
}

// ---- Asking ----

const hd_bundle_info *hd_bundle_get_info(const hd_bundle *bundle) {
  return &bundle->info;
}

const hd_variant_info *hd_bundle_variant(const hd_bundle *bundle, int variant) {
  return variant >= 0 && variant < bundle->info.variant_count ? &bundle->variants[variant].info : NULL;
}

static const hd_tensor_info *tensors_of(const hd_bundle *bundle, int variant) {
  if (variant == HD_ALL_VARIANTS) return bundle->tensors;
  return hd_bundle_variant(bundle, variant) ? bundle->variants[variant].tensors : NULL;
}

const hd_tensor_info *hd_bundle_input(const hd_bundle *bundle, int variant, int index) {
  const hd_tensor_info *tensors = tensors_of(bundle, variant);
  return tensors && index >= 0 && index < bundle->info.input_count ? &tensors[index] : NULL;
}

const hd_tensor_info *hd_bundle_output(const hd_bundle *bundle, int variant, int index) {
  const hd_tensor_info *tensors = tensors_of(bundle, variant);
  return tensors && index >= 0 && index < bundle->info.output_count
             ? &tensors[bundle->info.input_count + index]
             : NULL;
}

const hd_shape *hd_bundle_least_shape(const hd_bundle *bundle, int variant, int input) {
  return hd_bundle_variant(bundle, variant) && hd_bundle_input(bundle, variant, input)
             ? &bundle->variants[variant].least[input]
             : NULL;
}
