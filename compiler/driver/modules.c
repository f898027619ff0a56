#include "compiler/driver/modules.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "compiler/base/builtin.h"
#include "compiler/base/parallel.h"
#include "compiler/base/text.h"
#include "compiler/driver/passes.h"
#include "compiler/ir/print.h"
#include "runtime/process.h"
#include "runtime/program.h"

#define ENTRY_PREFIX "kernel_"

typedef struct {
  const hd_target *target;
  const hd_launch *launch; // the first that runs it
  const char *entry;
  uint32_t number;
  hd_unit *unit;
  void *code;
  size_t size;
} job;

typedef HD_VECTOR(job *) jobs;

typedef struct {
  jobs pending;
  const hd_compile_settings *settings;
  pthread_mutex_t lock;
  int done;
} workshop;

const char *hd_entry_name(hd_context *cx, const hd_target *target, const hd_routine *routine) {
  const char *text =
      hd_format(cx, "%s %d %s %s %d %d %d\n%s", hd_build_digest, target->api, target->arch, target->features,
                target->vector_bytes, target->has_f64, target->is_gpu, hd_print_routine(cx, routine));
  XXH128_hash_t hash = XXH3_128bits(text, strlen(text));
  return hd_format(cx, ENTRY_PREFIX "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

static const char *key_of(const job *j) {
  return j->entry + strlen(ENTRY_PREFIX);
}

static void free_code(void *j) {
  free(((job *)j)->code);
}

static void create_unit(hd_context *cx, void *argument) {
  job *j = argument;
  j->unit = hd_translate(cx, j->target, &j->launch->routine, j->entry);
}

// A back end knows nothing of schedules, but what it refuses may come from one of the user's.
static hd_status blame_rules(const job *j, hd_status status) {
  bool may_be_theirs = status && hd_status_code(status) != HD_UNAVAILABLE && j->launch->has_users_rule;
  return may_be_theirs ? hd_status_under_rules(status, j->launch->rules) : status;
}

static hd_status compile_job(void *state, int64_t item) {
  workshop *w = state;
  const hd_compile_settings *settings = w->settings;
  job *j = w->pending.items[item];
  HD_TRY(blame_rules(j, hd_unit_compile(j->unit, &j->code, &j->size)));
  if (settings->store) settings->store->put(settings->store->state, key_of(j), j->code, j->size);
  pthread_mutex_lock(&w->lock);
  if (settings->progress)
    settings->progress(settings->progress_state, "compiling kernels", ++w->done, w->pending.count);
  pthread_mutex_unlock(&w->lock);
  return NULL;
}

// A driver builds one program much sooner than many.
static hd_plan_module one_program(hd_context *cx, jobs all) {
  hd_text source = {.cx = cx};
  HD_EACH (j, all) hd_text_add(&source, "%.*s\n", (int)(*j)->size, (const char *)(*j)->code);
  return (hd_plan_module){hd_text_string(&source), source.length + 1};
}

hd_modules hd_compile_modules(hd_context *cx, hd_launches launches, const hd_compile_settings *settings) {
  hd_modules result = {.module_of = HD_ARRAY(cx, uint32_t, launches.count),
                       .entry_of = HD_ARRAY(cx, const char *, launches.count)};
  workshop w = {.settings = settings, .lock = PTHREAD_MUTEX_INITIALIZER};
  const hd_kernel_store *store = settings->store;
  bool is_one_program = settings->target.api == HD_OPENCL && !settings->keeps_programs_apart;
  hd_map by_entry = {.by_text = true};
  jobs all = {0};
  for (int i = 0; i < launches.count; i++) {
    const hd_routine *routine = &launches.items[i]->routine;
    const char *entry = result.entry_of[i] = hd_entry_name(cx, &settings->target, routine);
    job *j = hd_map_get(&by_entry, entry);
    if (!j) {
      j = HD_NEW(cx, job);
      *j = (job){.target = &settings->target,
                 .launch = launches.items[i],
                 .entry = entry,
                 .number = (uint32_t)all.count};
      hd_defer(cx, free_code, j);
      hd_map_put(cx, &by_entry, entry, j);
      HD_PUSH(cx, all, j);
      if (!store || !store->get(store->state, key_of(j), &j->code, &j->size)) {
        hd_check(cx, hd_work_check());
        hd_check(cx, hd_fork_check_compilers());
        hd_check(cx, blame_rules(j, hd_protect(cx, create_unit, j)));
        HD_PUSH(cx, w.pending, j);
      }
    }
    result.module_of[i] = is_one_program ? 0 : j->number;
  }
  hd_check(cx, hd_parallel_for(w.pending.count, compile_job, &w));
  result.compiled = w.pending.count;
  if (is_one_program && all.count)
    HD_PUSH(cx, result.modules, one_program(cx, all));
  else
    HD_EACH (j, all) HD_PUSH(cx, result.modules, (hd_plan_module){(*j)->code, (*j)->size});
  return result;
}
