// The state of one compilation: an arena that is freed as a whole, and a way out on errors.
//
// Since the arena owns everything, a pass that meets bad input need not clean up: it calls hd_raise, which
// returns to the nearest hd_protect as a status. Every public function enters through hd_protect.
// One thread uses a context at a time.
#ifndef HEDDLE_BASE_CONTEXT_H
#define HEDDLE_BASE_CONTEXT_H

#include "runtime/status.h"

typedef struct hd_context hd_context;

// NULL when out of memory.
hd_context *hd_context_create(void);
// Runs the deferred calls, last first, and frees the arena. Tolerates NULL.
void hd_context_destroy(hd_context *cx);
// Has `release(resource)` called when the context is destroyed, or at once if that cannot be recorded.
void hd_defer(hd_context *cx, void (*release)(void *), void *resource);

// ---- Memory. All of it is zeroed and aligned to 16 bytes; running out raises. ----
//
// Every pass allocates, so this is also where work that was cancelled raises (runtime/process.h).

void *hd_alloc(hd_context *cx, size_t count, size_t size);
void *hd_copy(hd_context *cx, const void *from, size_t count, size_t size);
char *hd_format(hd_context *cx, const char *format, ...) HD_PRINTF(2, 3);

#define HD_NEW(cx, type) ((type *)hd_alloc(cx, 1, sizeof(type)))
#define HD_ARRAY(cx, type, count) ((type *)hd_alloc(cx, (size_t)(count), sizeof(type)))
#define HD_COPY(cx, type, from, count) ((type *)hd_copy(cx, from, (size_t)(count), sizeof(type)))
#define HD_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

// A growing array in the arena. All zero is empty.
#define HD_VECTOR(type)                                                                                      \
  struct {                                                                                                   \
    type *items;                                                                                             \
    int count, capacity;                                                                                     \
  }
// The item is evaluated first, so computing it may push to the same vector.
#define HD_PUSH(cx, vector, ...)                                                                             \
  do {                                                                                                       \
    __typeof__(*(vector).items) pushed_ = __VA_ARGS__;                                                       \
    (vector).items =                                                                                         \
        hd_reserve(cx, (vector).items, (vector).count, &(vector).capacity, sizeof(__typeof__(pushed_)));     \
    (vector).items[(vector).count++] = pushed_;                                                              \
  } while (0)
// Visits a pointer to each item. The vector must not grow meanwhile.
#define HD_EACH(item, vector)                                                                                \
  for (__typeof__(&*(vector).items) item = (vector).items; item && item < (vector).items + (vector).count;   \
       item++)

// Returns `items`, or a copy with room for one more.
void *hd_reserve(hd_context *cx, void *items, int count, int *capacity, size_t size);

// ---- Errors ----

typedef struct {
  const char *path; // as messages show it
  const char *text; // ends in NUL
} hd_source;

typedef struct {
  const hd_source *source; // NULL for what was built in C
  int line, column;        // from 1
} hd_location;

// Calls `body(cx, argument)` and returns what it raised, if anything.
hd_status hd_protect(hd_context *cx, void (*body)(hd_context *, void *), void *argument);
// Calls `body` in a new context, which is destroyed when it ends. What it raises is raised in `cx`.
void hd_with_scratch(hd_context *cx, void (*body)(hd_context *, void *), void *argument);

_Noreturn void hd_raise(hd_context *cx, hd_code code, const char *format, ...) HD_PRINTF(3, 4);
// HD_INVALID, as "path:line:column: message", followed by that line and a caret.
_Noreturn void hd_raise_at(hd_context *cx, hd_location where, const char *format, ...) HD_PRINTF(3, 4);
// Raises a status that is not success.
void hd_check(hd_context *cx, hd_status status);

// For our own bugs: HD_INTERNAL.
#define HD_ASSERT(cx, condition)                                                                             \
  ((condition) ? (void)0                                                                                     \
               : hd_raise(cx, HD_INTERNAL, "internal error at %s:%d: %s", __FILE__, __LINE__, #condition))

// Between these, errors are prefixed with "SUBJECT: ", such as "node 'conv1' (Conv)". They nest.
void hd_subject_push(hd_context *cx, const char *subject);
void hd_subject_pop(hd_context *cx);
// The innermost, or NULL.
const char *hd_subject(const hd_context *cx);
// The innermost subject that starts with "layer '" or "node '", or NULL.
const char *hd_subject_layer(const hd_context *cx);

// A place in one of the user's files that may cause errors elsewhere, as a rule can in the stages of a
// built-in op.
typedef struct {
  hd_location where; // it has no source if there is no suspect
  const hd_source *files;
  int file_count;
} hd_suspect;

// Until the current subject ends, an error that is in none of the suspect's files is reported at its place.
void hd_suspect_set(hd_context *cx, hd_suspect suspect);
hd_suspect hd_suspect_get(const hd_context *cx);
// Where an error at `where` would now be reported.
hd_location hd_place_to_blame(const hd_context *cx, hd_location where);
bool hd_suspect_has_file(const hd_suspect *suspect, const hd_source *file);

// Where ir/expr.c keeps its table of interned nodes.
void **hd_context_expressions(hd_context *cx);
// Where ir/sizes.c keeps the sizes that vary.
void **hd_context_sizes(hd_context *cx);
// Where base/map.c keeps the tables that can be used again.
void **hd_context_spare_tables(hd_context *cx);
// Where driver/passes.c keeps its record of each pass.
void **hd_context_passes(hd_context *cx);

#endif
