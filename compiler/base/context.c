#include "compiler/base/context.h"

#include "runtime/host.h"
#include "runtime/process.h"
#include "runtime/system.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// GCC and Clang each have their own way of telling.
#ifdef __SANITIZE_ADDRESS__
#define HAS_ADDRESS_SANITISER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HAS_ADDRESS_SANITISER
#endif
#endif

// The sanitiser sees each allocation's end by a poisoned gap after it.
#ifdef HAS_ADDRESS_SANITISER
#include <sanitizer/asan_interface.h>
enum { GUARD_BYTES = 32 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) (void)0
enum { GUARD_BYTES = 0 };
#endif

enum {
  SMALL_CHUNK_BYTES = 1 << 18,
  LARGE_CHUNK_BYTES = HD_HUGE_PAGE_BYTES - 64, // which leaves room for its header
  ALIGNMENT = 16,
  CHECKED_BYTES = 1 << 27,
  SHOWN_COLUMNS = 200,
  MESSAGE_BYTES = 4096,
  ALLOCATIONS_PER_CHECK = 256
};

typedef struct chunk {
  struct chunk *previous;
  size_t mapped_bytes; // 0 if it is from malloc
  _Alignas(ALIGNMENT) char bytes[];
} chunk;

typedef struct deferred {
  struct deferred *previous;
  void (*release)(void *);
  void *resource;
} deferred;

typedef struct subject {
  struct subject *outer;
  const char *text;
  hd_suspect suspect;
} subject;

struct hd_context {
  chunk *chunks;
  char *next;
  size_t left, taken;
  unsigned allocations;
  deferred *deferred;
  subject *subject;
  const char *outer_layer; // as hd_subject_layer gave it outside the innermost hd_protect
  jmp_buf *exit;
  hd_status raised;
  void *expressions, *sizes, *spare_tables, *passes;
};

hd_context *hd_context_create(void) {
  return calloc(1, sizeof(hd_context));
}

void hd_context_destroy(hd_context *cx) {
  if (!cx) return;
  for (deferred *call = cx->deferred, *previous; call; call = previous) {
    previous = call->previous;
    call->release(call->resource);
    free(call);
  }
  for (chunk *block = cx->chunks, *previous; block; block = previous) {
    previous = block->previous;
    if (block->mapped_bytes)
      hd_pages_unmap(block, block->mapped_bytes);
    else
      free(block);
  }
  free(cx);
}

void hd_defer(hd_context *cx, void (*release)(void *), void *resource) {
  deferred *call = malloc(sizeof *call);
  if (!call) {
    release(resource);
    hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory");
  }
  *call = (deferred){cx->deferred, release, resource};
  cx->deferred = call;
}

void **hd_context_expressions(hd_context *cx) {
  return &cx->expressions;
}

void **hd_context_sizes(hd_context *cx) {
  return &cx->sizes;
}

void **hd_context_spare_tables(hd_context *cx) {
  return &cx->spare_tables;
}

void **hd_context_passes(hd_context *cx) {
  return &cx->passes;
}

// Once freed, a compilation's memory from malloc would stay in the process, in the heap of whichever thread
// compiled. But the sanitiser watches only what malloc gives.
static chunk *create_chunk(size_t bytes) {
  size_t whole = sizeof(chunk) + bytes;
  if (bytes <= SMALL_CHUNK_BYTES || GUARD_BYTES != 0) return calloc(1, whole);
  void *pages = NULL;
  hd_status_free(hd_pages_map(whole, "compiling", &pages));
  chunk *block = pages;
  if (block) block->mapped_bytes = whole;
  return block;
}

static char *add_chunk(hd_context *cx, size_t bytes) {
  size_t taken = cx->taken + bytes;
  if (taken / CHECKED_BYTES > cx->taken / CHECKED_BYTES)
    hd_check(cx, hd_host_check_memory(taken, "compiling"));
  chunk *block = create_chunk(bytes);
  if (!block)
    hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory: %zu bytes were needed for compiling", taken);
  cx->taken = taken;
  block->previous = cx->chunks;
  cx->chunks = block;
  return block->bytes;
}

void *hd_alloc(hd_context *cx, size_t count, size_t size) {
  if (++cx->allocations % ALLOCATIONS_PER_CHECK == 0) hd_check(cx, hd_work_check());
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
    hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory: %zu items of %zu bytes were needed", count, size);
  size_t room =
      bytes + GUARD_BYTES ? (bytes + GUARD_BYTES + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
  size_t chunk_bytes = cx->taken < LARGE_CHUNK_BYTES ? SMALL_CHUNK_BYTES : LARGE_CHUNK_BYTES;
  if (room > chunk_bytes / 4) return add_chunk(cx, bytes);
  if (room > cx->left) {
    cx->next = add_chunk(cx, chunk_bytes);
    cx->left = chunk_bytes;
    ASAN_POISON_MEMORY_REGION(cx->next, chunk_bytes);
  }
  char *start = cx->next;
  cx->next += room;
  cx->left -= room;
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  return start;
}

void *hd_copy(hd_context *cx, const void *from, size_t count, size_t size) {
  void *to = hd_alloc(cx, count, size);
  if (count && size) memcpy(to, from, count * size);
  return to;
}

void *hd_reserve(hd_context *cx, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) return items;
  if (count > INT_MAX / 2) hd_raise(cx, HD_OUT_OF_MEMORY, "a list has grown past %d items", count);
  int grown = count < 2 ? 4 : 2 * count;
  void *moved = hd_alloc(cx, (size_t)grown, size);
  if (count) memcpy(moved, items, (size_t)count * size);
  *capacity = grown;
  return moved;
}

static char *format_list(hd_context *cx, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  size_t size = length < 0 ? 1 : (size_t)length + 1;
  char *text = hd_alloc(cx, size, 1);
  vsnprintf(text, size, format, arguments);
  return text;
}

char *hd_format(hd_context *cx, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_list(cx, format, arguments);
  va_end(arguments);
  return text;
}

hd_status hd_protect(hd_context *cx, void (*body)(hd_context *, void *), void *argument) {
  jmp_buf exit, *outer_exit = cx->exit;
  subject *outer_subject = cx->subject;
  const char *outer_layer = cx->outer_layer;
  cx->outer_layer = hd_subject_layer(cx);
  cx->exit = &exit;
  cx->subject = NULL; // the outer subjects are added if the status is raised again
  if (!setjmp(exit)) body(cx, argument);
  cx->exit = outer_exit;
  cx->subject = outer_subject;
  cx->outer_layer = outer_layer;
  hd_status status = cx->raised;
  cx->raised = NULL;
  return status;
}

static _Noreturn void unwind(hd_context *cx, hd_status status) {
  for (const subject *about = cx->subject; about; about = about->outer)
    status = hd_status_prefix(status, "%s", about->text);
  cx->raised = status;
  longjmp(*cx->exit, 1);
}

void hd_check(hd_context *cx, hd_status status) {
  if (status) unwind(cx, status);
}

void hd_with_scratch(hd_context *cx, void (*body)(hd_context *, void *), void *argument) {
  hd_context *scratch = hd_context_create();
  hd_status status = scratch ? hd_protect(scratch, body, argument) : hd_out_of_memory();
  hd_context_destroy(scratch);
  hd_check(cx, status);
}

// "path:line:column: message", followed by that line and a caret.
static const char *place_message(hd_context *cx, hd_location where, const char *message) {
  const char *line = where.source->text;
  for (int number = 1; number < where.line && strchr(line, '\n'); number++) line = strchr(line, '\n') + 1;
  int length = (int)strcspn(line, "\r\n");
  int indent = where.column - 1 < length ? where.column - 1 : length;
  // Generated files can have all on one line, of which the part around the place is shown.
  int skipped = indent > SHOWN_COLUMNS ? indent - SHOWN_COLUMNS / 2 : 0;
  line += skipped, indent -= skipped, length -= skipped;
  if (length > indent + SHOWN_COLUMNS) length = indent + SHOWN_COLUMNS;
  char *margin = hd_format(cx, "%*s", indent, "");
  for (int at = 0; at < indent; at++)
    if (line[at] == '\t') margin[at] = '\t';
  return hd_format(cx, "%s:%d:%d: %s\n  %.*s\n  %s^", where.source->path, where.line, where.column, message,
                   length, line, margin);
}

static _Noreturn void raise_message(hd_context *cx, hd_code code, hd_location where, const char *message) {
  hd_location blamed = hd_place_to_blame(cx, where);
  hd_suspect_set(cx, (hd_suspect){0}); // formatting may raise too
  if (blamed.source) message = place_message(cx, blamed, message);
  if (where.source && where.source != blamed.source)
    message = hd_format(cx, "%s\n%s", message, place_message(cx, where, "note: it shows here"));
  unwind(cx, hd_status_make(code, "%.*s", MESSAGE_BYTES, message));
}

void hd_raise(hd_context *cx, hd_code code, const char *format, ...) {
  char message[MESSAGE_BYTES]; // not in the arena, which may be what ran out
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  raise_message(cx, code, (hd_location){0}, message);
}

void hd_raise_at(hd_context *cx, hd_location where, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = format_list(cx, format, arguments);
  va_end(arguments);
  raise_message(cx, HD_INVALID, where, message);
}

void hd_subject_push(hd_context *cx, const char *text) {
  subject *about = HD_NEW(cx, subject);
  *about = (subject){.outer = cx->subject, .text = text};
  cx->subject = about;
}

void hd_subject_pop(hd_context *cx) {
  cx->subject = cx->subject->outer;
}

const char *hd_subject_layer(const hd_context *cx) {
  for (const subject *about = cx->subject; about; about = about->outer)
    if (strncmp(about->text, "layer '", 7) == 0 || strncmp(about->text, "node '", 6) == 0) return about->text;
  return cx->outer_layer;
}

const char *hd_subject(const hd_context *cx) {
  return cx->subject ? cx->subject->text : NULL;
}

void hd_suspect_set(hd_context *cx, hd_suspect suspect) {
  if (cx->subject) cx->subject->suspect = suspect;
}

hd_suspect hd_suspect_get(const hd_context *cx) {
  return cx->subject ? cx->subject->suspect : (hd_suspect){0};
}

hd_location hd_place_to_blame(const hd_context *cx, hd_location where) {
  hd_suspect suspect = hd_suspect_get(cx);
  return suspect.where.source && !hd_suspect_has_file(&suspect, where.source) ? suspect.where : where;
}

bool hd_suspect_has_file(const hd_suspect *suspect, const hd_source *file) {
  for (int at = 0; at < suspect->file_count; at++)
    if (file && strcmp(file->path, suspect->files[at].path) == 0) return true;
  return false;
}
