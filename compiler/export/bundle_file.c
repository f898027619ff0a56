// Writing runtime/bundle_format.h. Nothing of the time or the place goes in, so equal contents give equal
// bytes.
#include "compiler/export/writers.h"

#include "runtime/checksum.h"
#include "runtime/system.h"

#include <string.h>

// ---- All before the weights ----

// Neighbours among the bundle's weights make one run, so a lone variant has few.
static hd_span write_runs(hd_context *cx, hd_span_writer *w, const hd_export_variant *variant) {
  HD_VECTOR(hd_run_record) runs = {0};
  HD_EACH (each, variant->weights) {
    hd_run_record *last = runs.count ? &runs.items[runs.count - 1] : NULL;
    if (last && last->offset + last->size == (*each)->offset)
      last->size += (*each)->size;
    else
      HD_PUSH(cx, runs, (hd_run_record){(*each)->offset, (*each)->size});
  }
  return hd_span_write(w, runs.items, (uint64_t)runs.count, sizeof *runs.items);
}

static hd_span write_values(hd_context *cx, hd_span_writer *w, hd_map *written,
                            const hd_export_variant *variant) {
  const hd_span *known = hd_map_get(written, variant->values);
  if (known) return *known;
  hd_span array = hd_span_reserve(
      w, (uint64_t)variant->plan->input_count + variant->plan->output_count + (variant->plan->size_count > 0),
      sizeof(hd_value_record));
  for (uint64_t at = 0; at < array.count; at++) {
    const hd_export_value *value = &variant->values[at];
    if (!value->roles) continue;
    hd_value_record record = {hd_span_write(w, value->data, value->size, 1), value->roles};
    hd_span_store(w, array, at, &record, sizeof record);
  }
  hd_map_put(cx, written, variant->values, HD_COPY(cx, hd_span, &array, 1));
  return array;
}

static hd_span write_pictures(hd_span_writer *w, const hd_export_contents *contents) {
  hd_span array =
      hd_span_reserve(w, contents->variants.items[0]->plan->input_count, sizeof(hd_picture_record));
  for (uint64_t at = 0; at < array.count; at++) {
    const hd_picture_info *info = &contents->inputs[at].pictures;
    hd_picture_record record = {info->scale,
                                {info->mean[0], info->mean[1], info->mean[2]},
                                hd_span_write_text(w, info->mean_file),
                                info->height,
                                info->width,
                                info->crop,
                                (uint32_t)info->channels,
                                info->is_bgr};
    hd_span_store(w, array, at, &record, sizeof record);
  }
  return array;
}

static hd_bundle_header write_index(hd_span_writer *w, const hd_export_contents *contents) {
  hd_bundle_header head = {.version = HD_BUNDLE_VERSION, .precision = contents->precision};
  memcpy(head.magic, HD_BUNDLE_MAGIC, sizeof head.magic);
  hd_span start = hd_span_reserve(w, 1, sizeof head);
  head.producer = hd_span_write_text(w, hd_version());
  head.variants = hd_span_reserve(w, (uint64_t)contents->variants.count, sizeof(hd_variant_record));
  head.pictures = write_pictures(w, contents);
  hd_map written = {0};
  for (uint64_t at = 0; at < head.variants.count; at++) {
    const hd_export_variant *variant = contents->variants.items[at];
    hd_variant_record record = {.target = hd_span_write_text(w, variant->target)};
    record.plan = hd_span_write(w, variant->image.bytes, variant->image.size, 1);
    record.runs = write_runs(contents->cx, w, variant);
    record.values = write_values(contents->cx, w, &written, variant);
    hd_span_store(w, head.variants, at, &record, sizeof record);
  }
  head.weights_offset = hd_round_up(w->size, HD_PLAN_ALIGNMENT);
  head.body_bytes = head.weights_offset + contents->weight_bytes;
  hd_span_store(w, start, 0, &head, sizeof head);
  return head;
}

uint64_t hd_bundle_file_size(const hd_export_contents *contents) {
  uint64_t body = write_index(&(hd_span_writer){0}, contents).body_bytes;
  return body + hd_bundle_block_count(body) * sizeof(uint32_t);
}

// ---- Blocks ----

typedef struct {
  hd_new_file *output;
  char *block;
  size_t used;
  uint32_t *next_sum;
} blocks;

static void end_block(blocks *b) {
  if (b->used) *b->next_sum++ = hd_checksum(b->block, b->used);
  hd_new_file_add(b->output, b->block, b->used);
  b->used = 0;
}

static void add_bytes(blocks *b, const char *bytes, uint64_t size) {
  for (size_t piece; size; bytes += piece, size -= piece) {
    piece = size < HD_BUNDLE_BLOCK_BYTES - b->used ? size : HD_BUNDLE_BLOCK_BYTES - b->used;
    memcpy(b->block + b->used, bytes, piece);
    b->used += piece;
    if (b->used == HD_BUNDLE_BLOCK_BYTES) end_block(b);
  }
}

void hd_write_bundle(const hd_export_contents *contents, hd_new_file *output) {
  hd_context *cx = contents->cx;
  hd_bundle_header head = write_index(&(hd_span_writer){0}, contents);
  hd_span_writer index = {.bytes = hd_alloc(cx, head.weights_offset, 1)};
  write_index(&index, contents);
  uint64_t block_count = hd_bundle_block_count(head.body_bytes);
  uint32_t *sums = HD_ARRAY(cx, uint32_t, block_count);
  blocks b = {output, HD_ARRAY(cx, char, HD_BUNDLE_BLOCK_BYTES), 0, sums};
  add_bytes(&b, index.bytes, head.weights_offset);
  HD_EACH (weight, contents->weights) add_bytes(&b, (*weight)->data, (*weight)->size);
  end_block(&b);
  hd_new_file_add(output, sums, block_count * sizeof *sums);
}
