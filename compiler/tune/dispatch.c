// The worker processes: one runner, which has the device, and a builder for each core. One that crashes,
// faults or takes too long is killed, and another starts when there is work for it.
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compiler/base/parallel.h"
#include "compiler/tune/tuner.h"
#include "compiler/tune/worker.h"
#include "runtime/system.h"

enum { POLL_MS = 50, MOST_BUILDERS = 32, MOST_CODE_BYTES = 256 << 20, WORKER_BYTES = 400 << 20 };

typedef struct hd_compiled_entry {
  void *bytes; // NULL once it has been dropped, after which the runner compiles it again if need be
  size_t size;
} compiled_entry;

// ---- Compiled code ----

static void drop_code(hd_tuner *t, size_t most_bytes) {
  HD_EACH (entry, t->compiled) {
    if (t->code_bytes <= most_bytes) return;
    free((*entry)->bytes);
    t->code_bytes -= (*entry)->size;
    **entry = (compiled_entry){0};
  }
}

static const compiled_entry *find_code(const hd_tuner *t, const char *name) {
  const compiled_entry *entry = hd_map_get(&t->code, name);
  return entry && entry->bytes ? entry : NULL;
}

static void take_code(hd_tuner *t) {
  hd_message *m = &t->message;
  for (int64_t left = hd_take_int(m); left > 0; left--) {
    const char *name = hd_take_text(m);
    size_t size = (size_t)hd_take_int(m);
    const void *bytes = hd_take(m, size);
    if (t->code_bytes > MOST_CODE_BYTES) drop_code(t, MOST_CODE_BYTES / 2);
    compiled_entry *entry = HD_NEW(t->cx, compiled_entry);
    HD_PUSH(t->cx, t->compiled, entry);
    hd_map_put(t->cx, &t->code, name, entry);
    entry->bytes = malloc(size);
    if (!entry->bytes) hd_raise(t->cx, HD_OUT_OF_MEMORY, "out of memory");
    memcpy(entry->bytes, bytes, size);
    t->code_bytes += entry->size = size;
  }
}

void hd_put_code(hd_tuner *t, hd_trial *const *trials, int count) {
  hd_map seen = {0};
  hd_space_of_values names = {0};
  for (int i = 0; i < count; i++) {
    HD_EACH (name, trials[i]->entries) {
      const compiled_entry *entry = find_code(t, *name);
      if (!entry || hd_map_get(&seen, entry)) continue;
      hd_map_put(t->cx, &seen, entry, entry);
      HD_PUSH(t->cx, names, *name);
    }
  }
  hd_put_int(&t->message, names.count);
  HD_EACH (name, names) {
    const compiled_entry *entry = find_code(t, *name);
    hd_put_text(&t->message, *name);
    hd_put_int(&t->message, (int64_t)entry->size);
    hd_put(&t->message, entry->bytes, entry->size);
  }
}

// ---- Any worker ----

hd_message *hd_start_job(hd_tuner *t, hd_job_kind kind) {
  hd_message_clear(&t->message);
  hd_put_int(&t->message, kind);
  return &t->message;
}

// If the worker has gone, that shows when its reply is read.
static void send_job(hd_tuner *t, hd_hand *hand, double limit_ms) {
  t->message.taken = 0;
  hand->job = (hd_job_kind)hd_take_int(&t->message);
  hand->is_busy = true;
  hand->is_running = false;
  hand->start_ms = hd_now_ms();
  hand->limit_ms = t->patience_ms > 0 ? t->patience_ms + limit_ms : INFINITY;
  hd_message_send(&t->message, hand->process.socket);
}

// The runner's work on the host, such as comparing large tensors, cannot be foretold from a run's time.
static double limit_of(const hd_tuner *t, const hd_hand *hand) {
  return hand == &t->runner && !hand->is_running ? 4 * (hand->limit_ms + t->slowest_build_ms)
                                                 : hand->limit_ms;
}

static void end_worker(hd_hand *hand) {
  hd_process_end(&hand->process);
  hand->is_busy = false;
}

static void start_worker(hd_tuner *t, hd_hand *hand) {
  static const char *const usual[] = {"heddle", "tune-worker", NULL};
  bool is_runner = hand == &t->runner;
  hand->process = hd_process_start(t->cx, t->options.worker ? t->options.worker : usual);
  hd_put_setup(hd_start_job(t, HD_JOB_SETUP), t->model, t->inputs, t->given, is_runner);
  hd_put_sizes(&t->message, t->model, t->ranges, t->samples);
  hd_put_int(&t->message, is_runner);
  send_job(t, hand, INFINITY);
}

static hd_answer read_answer(hd_tuner *t, hd_hand *hand, bool is_answered) {
  hd_message *m = &t->message;
  hand->is_busy = false;
  if (!is_answered) {
    end_worker(hand);
    const char *work = hand->is_running            ? "run"
                       : hand == &t->runner        ? "load and check"
                       : hand->job == HD_JOB_LOWER ? "lower"
                                                   : "compile";
    return (hd_answer){
        hand->is_running ? HD_STUCK : HD_SLOW, HD_DEVICE_FAILURE,
        hd_format(t->cx, "it was slow to %s, and was stopped after %.1f s", work, limit_of(t, hand) / 1e3),
        -1};
  }
  if (!hd_message_receive(m, hand->process.socket)) {
    int signal = hd_process_end(&hand->process);
    return (hd_answer){HD_FAILED, HD_INTERNAL,
                       signal ? hd_format(t->cx, "it crashed (%s)", strsignal(signal)) : "its process ended",
                       -1};
  }
  hd_answer answer = {.code = (hd_code)hd_take_int(m), .place = -1};
  if (answer.code == HD_OK) return answer;
  answer.message = hd_take_text(m);
  answer.place = (int)hd_take_int(m);
  bool is_fault = answer.code == HD_DEVICE_FAILURE || answer.code == HD_INTERNAL;
  answer.outcome = is_fault && answer.place < 0 ? HD_FAILED : HD_REFUSED;
  if (answer.outcome == HD_FAILED && hand->job != HD_JOB_SETUP)
    answer.message = hd_format(t->cx, "it crashed (%s)", answer.message);
  // A fault leaves a CUDA context useless.
  if (answer.place < 0) end_worker(hand);
  return answer;
}

static void finish_setup(hd_tuner *t, hd_answer answer) {
  if (answer.outcome != HD_DONE) hd_raise(t->cx, answer.code, "a worker could not start: %s", answer.message);
}

// ---- Builders ----

static void finish_order(hd_tuner *t, hd_hand *hand, hd_trial *trial) {
  hd_site *site = hand->order.site;
  site->building--;
  if (hand->order.out) {
    *hand->order.out = trial;
  } else if (trial && trial == hand->trial) {
    site->misses = 0;
    HD_PUSH(t->cx, site->ready, trial);
    site->turn += 1 / site->rate;
  } else {
    site->misses++;
    site->turn += 0.2 / site->rate; // it cost little
  }
}

static void refuse_order(hd_tuner *t, hd_hand *hand, hd_answer answer) {
  hd_site *site = hand->order.site;
  if (!hand->order.out) HD_PUSH(t->cx, site->refused, hand->order.point);
  if (answer.outcome != HD_FAILED)
    t->report.pruned++;
  else if (t->patience_ms > 0)
    t->report.failed++;
  if (answer.place < 0 && t->patience_ms > 0)
    hd_report_drop(t, site, hand->job == HD_JOB_COMPILE ? hand->trial->settings : hand->order.settings,
                   answer.message);
  finish_order(t, hand, NULL);
}

static void finish_lowering(hd_tuner *t, hd_hand *hand) {
  hd_message *m = &t->message;
  hd_trial *trial = hand->trial = HD_NEW(t->cx, hd_trial);
  *trial = (hd_trial){.site = hand->order.site, .decisions = hd_take_decisions(m)};
  HD_TAKE(m, trial->layouts);
  for (int64_t left = hd_take_int(m); left > 0; left--) HD_PUSH(t->cx, trial->entries, hd_take_text(m));
  if (hand->order.out)
    trial->settings = hand->order.settings;
  else
    HD_EACH (decision, trial->decisions)
      if (decision->space.count > 1) HD_PUSH(t->cx, trial->settings, decision->setting);
  hd_trial *twin = hd_find_twin(t, trial);
  if (twin) {
    finish_order(t, hand, twin);
    return;
  }
  hd_put_int(hd_start_job(t, HD_JOB_COMPILE), !hand->order.out);
  HD_EACH (entry, trial->entries) hd_put_int(m, !find_code(t, *entry));
  send_job(t, hand, 4 * t->slowest_build_ms);
}

static void hear_builder(hd_tuner *t, hd_hand *hand, bool is_answered) {
  hd_answer answer = read_answer(t, hand, is_answered);
  if (hand->job == HD_JOB_SETUP) {
    finish_setup(t, answer);
  } else if (answer.outcome != HD_DONE) {
    refuse_order(t, hand, answer);
  } else if (hand->job == HD_JOB_LOWER) {
    finish_lowering(t, hand);
  } else {
    if (hand->order.out) t->slowest_build_ms = fmax(t->slowest_build_ms, hd_now_ms() - hand->start_ms);
    take_code(t);
    finish_order(t, hand, hd_add_trial(t, hand->trial));
  }
}

static bool next_order(hd_tuner *t, hd_order *out_order) {
  if (t->orders.count) {
    *out_order = t->orders.items[--t->orders.count];
    return true;
  }
  for (hd_site *site; (site = hd_site_due(t));)
    if (hd_propose(t, site, out_order)) return true;
  return false;
}

static void employ(hd_tuner *t, hd_hand *hand) {
  if (!hand->process.id) {
    if (t->orders.count || hd_site_due(t)) start_worker(t, hand);
    return;
  }
  if (!next_order(t, &hand->order)) return;
  hd_site *site = hand->order.site;
  site->building++;
  t->progress.kernel = site->label;
  hd_message *m = hd_start_job(t, HD_JOB_LOWER);
  hd_put_int(m, site->places.items[0]);
  hd_put_int(m, !hand->order.out);
  hd_put_settings(m, hand->order.settings);
  send_job(t, hand, t->loading_ms);
}

bool hd_builders_are_busy(hd_tuner *t) {
  HD_EACH (hand, t->builders)
    if (hand->is_busy) return true;
  return t->orders.count || hd_site_due(t);
}

int hd_count_ready(const hd_tuner *t) {
  int count = 0;
  HD_EACH (site, t->sites) count += (*site)->ready.count;
  return count;
}

static bool is_overdue(const hd_tuner *t, const hd_hand *hand) {
  return hand->is_busy && hd_now_ms() - hand->start_ms > limit_of(t, hand);
}

// Takes the worker's word that its kernels have started or ended, and returns whether something else came.
static bool has_replied(hd_hand *hand, struct pollfd polled) {
  if (!polled.revents) return false;
  if (!hd_message_skip_empty(hand->process.socket)) return true;
  hand->is_running = !hand->is_running;
  hand->start_ms = hd_now_ms();
  return false;
}

static struct pollfd watch(const hd_hand *hand) {
  return (struct pollfd){hand->is_busy ? hand->process.socket : -1, POLLIN, 0};
}

bool hd_dispatch(hd_tuner *t) {
  struct pollfd watched[MOST_BUILDERS + 1];
  int count = t->builders.count;
  bool is_waiting = t->runner.is_busy;
  for (int i = 0; i < count; i++) {
    hd_hand *hand = &t->builders.items[i];
    if (!hand->is_busy) employ(t, hand);
    watched[i] = watch(hand);
    is_waiting |= hand->is_busy;
  }
  watched[count] = watch(&t->runner);
  bool is_sure = poll(watched, (nfds_t)count + 1, is_waiting ? POLL_MS : 0) >= 0;
  for (int i = 0; i < count && is_sure; i++) {
    hd_hand *hand = &t->builders.items[i];
    bool is_answered = has_replied(hand, watched[i]);
    if (is_answered || is_overdue(t, hand)) hear_builder(t, hand, is_answered);
  }
  hd_report_progress(t);
  return is_sure && has_replied(&t->runner, watched[count]);
}

// ---- The runner ----

static hd_answer await_runner(hd_tuner *t) {
  while (!hd_dispatch(t)) {
    if (hd_is_out_of_time(t)) {
      end_worker(&t->runner);
      return (hd_answer){.outcome = HD_LATE};
    }
    if (is_overdue(t, &t->runner)) return read_answer(t, &t->runner, false);
  }
  return read_answer(t, &t->runner, true);
}

bool hd_runner_prepare(hd_tuner *t) {
  if (hd_is_out_of_time(t)) return false;
  if (!t->runner.process.id) start_worker(t, &t->runner);
  if (!t->runner.is_busy) return true;
  hd_answer answer = await_runner(t);
  if (answer.outcome != HD_LATE) finish_setup(t, answer);
  return answer.outcome == HD_DONE;
}

hd_answer hd_runner_ask(hd_tuner *t, double expected_ms) {
  send_job(t, &t->runner, expected_ms);
  return await_runner(t);
}

// ---- The workers ----

void hd_builders_stop(hd_tuner *t) {
  t->backlog = 0;
  HD_EACH (hand, t->builders) end_worker(hand);
}

static void dismiss_all(void *tuner) {
  hd_tuner *t = tuner;
  hd_builders_stop(t);
  end_worker(&t->runner);
  drop_code(t, 0);
}

// Each worker holds the whole model, and together they leave half of the memory alone.
static int count_builders(const hd_tuner *t) {
  double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  double each = WORKER_BYTES;
  HD_EACH (part, t->model->file->parts) each += 2 * (double)part->size;
  double wanted = t->options.jobs ? t->options.jobs : fmin(hd_parallel_width(), memory / 2 / each);
  return (int)fmax(1, fmin(wanted, MOST_BUILDERS));
}

void hd_workers_start(hd_tuner *t) {
  t->code.by_text = true;
  hd_defer(t->cx, dismiss_all, t);
  for (int left = count_builders(t); left > 0; left--) HD_PUSH(t->cx, t->builders, (hd_hand){0});
  start_worker(t, &t->runner);
}
