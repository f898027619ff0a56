// Each lane has a thread. The fastest device takes the oldest item that waits. A slower one takes an item far
// enough back to be done before the results reach it, so it holds up neither the order nor the end.
#include "heddle/stream.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "compiler/team/item.h"
#include "compiler/team/pace.h"
#include "runtime/system.h"

enum { LEAST_DEPTH = 8, MOST_DEPTH = 1024, DEPTH_BYTES = 256 << 20, LEAST_SPELL_MS = 30 };
enum { NAP_NS = 1000000, LONG_NAP_NS = 200000000, SECOND_NS = 1000000000 };

typedef struct {
  hd_stream *stream;
  hd_member *member;
  int number;
  double rate; // in work a millisecond, while it runs; 0 until it is known
  bool is_started, has_left;
  pthread_t thread;
} lane;

struct hd_stream {
  hd_team *team;
  int depth;
  pthread_mutex_t lock;
  pthread_cond_t has_work, has_result;
  pthread_cond_t has_news; // of who is to work
  hd_item *oldest, *newest, *pulled, *spare;
  int pending;
  size_t pending_bytes; // of inputs
  int64_t pushed;
  hd_contest contest;
  bool is_closing;
  int lane_count;
  lane lanes[HD_MAX_MEMBERS * HD_MAX_LANES];
};

static void wake_all(hd_stream *s) {
  pthread_cond_broadcast(&s->has_work);
  pthread_cond_broadcast(&s->has_news);
}

// ---- Choosing an item. The lock is held. ----

static double work_of(const hd_item *item) {
  return (double)item->input_bytes + 1;
}

static double rate_of(const hd_stream *s, const hd_member *member) {
  double rate = 0;
  for (const lane *l = s->lanes; l < s->lanes + s->lane_count; l++)
    if (l->member == member && !l->has_left && !member->has_failed) rate += l->rate;
  return rate;
}

static double rate_above(const hd_stream *s, const hd_member *member) {
  double own = rate_of(s, member), sum = 0;
  for (const hd_member *other = s->team->members; other < s->team->members + s->team->count; other++) {
    double rate = rate_of(s, other);
    if (rate > own || (rate == own && other < member)) sum += rate;
  }
  return sum;
}

static bool is_measured(const hd_team *team) {
  return team->count > 1 && !team->members[0].share;
}

static bool is_benched(const lane *l, double faster_rate) {
  return faster_rate > 0 && (l->stream->contest.is_alone || isinf(hd_work_ahead(1, l->rate, faster_rate)));
}

static hd_item *choose_item(const lane *l, double faster_rate) {
  const hd_stream *s = l->stream;
  if (is_benched(l, faster_rate)) return NULL;
  double ahead = 0;
  for (hd_item *item = s->oldest; item; item = item->next) {
    if (item->state != HD_ITEM_WAITS || (item->owner && item->owner != l->member && !item->owner->has_failed))
      continue;
    if (faster_rate == 0 || ahead >= hd_work_ahead(work_of(item), l->rate, faster_rate)) return item;
    ahead += work_of(item);
  }
  return NULL;
}

// By the shares that the user fixed.
static hd_member *owner_of(hd_team *team, int64_t number) {
  int total = 0;
  for (int at = 0; at < team->count; at++) total += team->members[at].share;
  if (!total) return NULL;
  hd_member *member = team->members;
  for (number %= total; number >= member->share; member++) number -= member->share;
  return member;
}

// A spell must hold a few items of every device that takes any.
static void count_work(hd_stream *s, double work) {
  double spell_ms = LEAST_SPELL_MS;
  bool has_help = false;
  for (const lane *l = s->lanes; l < s->lanes + s->lane_count; l++) {
    double faster_rate = rate_above(s, l->member);
    if (l->rate == 0 || l->has_left || isinf(hd_work_ahead(1, l->rate, faster_rate))) continue;
    spell_ms = fmax(spell_ms, 8 * work / l->rate);
    has_help |= faster_rate > 0;
  }
  bool was_alone = s->contest.is_alone;
  if (has_help) hd_contest_count(&s->contest, work, hd_now_ms(), spell_ms);
  if (was_alone && !s->contest.is_alone) wake_all(s);
}

// ---- A lane's thread. The lock is held but while it computes. ----

static hd_status run_unlocked(lane *l, hd_item *item, double *out_ms) {
  pthread_mutex_unlock(&l->stream->lock);
  hd_status status = hd_item_run(item, l->stream->team, l->member, l->number, out_ms);
  pthread_mutex_lock(&l->stream->lock);
  return status;
}

// A second lane is a luxury, so it leaves without a word, and the first meets whatever is wrong.
static bool leaves(lane *l, hd_status status) {
  if (l->number) hd_status_free(status);
  l->has_left = status && (l->number || hd_team_survives(l->stream->team, l->member, status));
  return l->has_left;
}

// It times a copy of an item, so that nobody waits for a device that may prove slow.
static void measure(lane *l) {
  hd_stream *s = l->stream;
  hd_item *copy = NULL;
  double ms = 0;
  hd_status status = hd_item_fill(&copy, s->team->model, s->newest->inputs);
  for (int run = 0; run < 2 && !status && !s->is_closing; run++) status = run_unlocked(l, copy, &ms);
  // After another error it counts as fast, so that it meets the error again with an item to report it by.
  double rate = status ? HD_UNKNOWN_RATE : work_of(copy) / fmax(ms, 1e-6);
  if (!leaves(l, status)) hd_status_free(status);
  for (int at = 0; at < hd_member_lanes(l->member); at++) l[at].rate = rate;
  hd_items_destroy(copy);
  wake_all(s);
}

static void compute(lane *l, hd_item *item) {
  hd_stream *s = l->stream;
  double ms;
  item->state = HD_ITEM_RUNS;
  hd_status status = run_unlocked(l, item, &ms);
  if (leaves(l, status)) {
    item->state = HD_ITEM_WAITS;
    return;
  }
  item->state = HD_ITEM_IS_DONE;
  item->status = status;
  if (item == s->oldest) pthread_cond_signal(&s->has_result);
  if (status) return;
  l->member->work++;
  if (!is_measured(s->team) || item->was_first_run) return;
  bool was_fastest = rate_above(s, l->member) == 0;
  l->rate = hd_rate_after(l->rate, work_of(item), ms);
  count_work(s, work_of(item));
  // The one that now seems the fastest may be asleep, and its rate is old.
  if (!was_fastest || rate_above(s, l->member) == 0) return;
  if (s->contest.is_alone) s->contest = (hd_contest){0};
  wake_all(s);
}

// A slower device looks again now and then. Waking it for each item would hold the fastest up.
static void nap(lane *l, double faster_rate) {
  struct timespec end;
  clock_gettime(CLOCK_REALTIME, &end);
  long ns = end.tv_nsec + (is_benched(l, faster_rate) ? LONG_NAP_NS : NAP_NS);
  end = (struct timespec){end.tv_sec + ns / SECOND_NS, ns % SECOND_NS};
  pthread_cond_timedwait(&l->stream->has_news, &l->stream->lock, &end);
}

static void *serve(void *state) {
  lane *l = state;
  hd_stream *s = l->stream;
  pthread_mutex_lock(&s->lock);
  while (!s->is_closing && !l->has_left && !l->member->has_failed) {
    bool is_unknown = is_measured(s->team) && l->rate == 0;
    double faster_rate = is_measured(s->team) ? rate_above(s, l->member) : 0;
    hd_item *item = is_unknown ? NULL : choose_item(l, faster_rate);
    if (item)
      compute(l, item);
    else if (is_unknown && s->pending && !l->number)
      measure(l);
    else if (s->pending && is_measured(s->team) && (faster_rate > 0 || is_unknown))
      nap(l, faster_rate);
    else
      pthread_cond_wait(&s->has_work, &s->lock);
  }
  l->has_left = true;
  wake_all(s);
  pthread_mutex_unlock(&s->lock);
  return NULL;
}

// ---- The caller's side ----

static hd_status start_lanes(hd_stream *s) {
  for (hd_member *member = s->team->members; member < s->team->members + s->team->count; member++)
    for (int number = 0; number < hd_member_lanes(member); number++)
      s->lanes[s->lane_count++] = (lane){.stream = s, .member = member, .number = number};
  for (lane *l = s->lanes; l < s->lanes + s->lane_count; l++) {
    int error = pthread_create(&l->thread, NULL, serve, l);
    if (error) return hd_status_make(HD_OUT_OF_MEMORY, "cannot start a device's thread: %s", strerror(error));
    l->is_started = true;
  }
  return NULL;
}

hd_status hd_stream_create(hd_model *model, int depth, hd_stream **out_stream) {
  if (out_stream) *out_stream = NULL;
  if (!model || !out_stream || depth < 0)
    return hd_status_make(HD_INVALID, "a stream needs a model, a depth of at least 0, and a place to be put");
  if (model->team->is_streaming) return hd_status_make(HD_INVALID, "the model has a stream already");
  HD_TRY(
      hd_use_begin(&model->use)); // for as long as the stream lives, since a fork leaves its threads behind
  hd_stream *s = malloc(sizeof *s);
  if (!s) {
    hd_use_end(&model->use);
    return hd_out_of_memory();
  }
  *s = (hd_stream){model->team,
                   depth,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .has_work = PTHREAD_COND_INITIALIZER,
                   .has_result = PTHREAD_COND_INITIALIZER,
                   .has_news = PTHREAD_COND_INITIALIZER};
  model->team->is_streaming = true;
  hd_status status = start_lanes(s);
  if (status)
    hd_stream_destroy(s);
  else
    *out_stream = s;
  return status;
}

void hd_stream_destroy(hd_stream *stream) {
  if (!stream || hd_use_was_cut_short(&stream->team->model->use)) return;
  pthread_mutex_lock(&stream->lock);
  stream->is_closing = true;
  wake_all(stream);
  pthread_mutex_unlock(&stream->lock);
  for (lane *l = stream->lanes; l < stream->lanes + stream->lane_count && l->is_started; l++)
    pthread_join(l->thread, NULL);
  stream->team->is_streaming = false;
  hd_use_end(&stream->team->model->use);
  hd_items_destroy(stream->oldest);
  hd_items_destroy(stream->pulled);
  hd_items_destroy(stream->spare);
  free(stream);
}

int hd_stream_pending(const hd_stream *stream) {
  return stream->pending;
}

bool hd_stream_is_full(const hd_stream *stream) {
  if (stream->depth) return stream->pending >= stream->depth;
  // Until there is a result, its size is unknown.
  size_t output_bytes = stream->pulled ? stream->pulled->output_bytes : DEPTH_BYTES / LEAST_DEPTH;
  size_t bytes = stream->pending_bytes + (size_t)stream->pending * output_bytes;
  return stream->pending >= (bytes < DEPTH_BYTES ? MOST_DEPTH : LEAST_DEPTH);
}

hd_status hd_stream_push(hd_stream *stream, const hd_tensor *inputs, int input_count) {
  if (!stream) return hd_status_make(HD_INVALID, "the stream is NULL");
  HD_TRY(hd_model_check_inputs(stream->team->model, inputs, input_count));
  if (hd_stream_is_full(stream)) return hd_status_make(HD_INVALID, "the stream is full: pull a result first");
  HD_TRY(hd_item_fill(&stream->spare, stream->team->model, inputs));
  hd_item *item = stream->spare;
  stream->spare = item->next;
  item->next = NULL;
  item->owner = owner_of(stream->team, stream->pushed++);
  pthread_mutex_lock(&stream->lock);
  *(stream->oldest ? &stream->newest->next : &stream->oldest) = item;
  stream->newest = item;
  stream->pending++;
  stream->pending_bytes += item->input_bytes;
  pthread_cond_broadcast(&stream->has_work);
  pthread_mutex_unlock(&stream->lock);
  return NULL;
}

hd_status hd_stream_pull(hd_stream *stream, const hd_tensor **out_outputs) {
  if (!stream || !out_outputs)
    return hd_status_make(HD_INVALID, "the stream, or the place for the outputs, is NULL");
  *out_outputs = NULL;
  HD_TRY(hd_use_check(&stream->team->model->use));
  if (!stream->pending) return hd_status_make(HD_INVALID, "the stream is empty: push an item first");
  if (stream->pulled) {
    stream->pulled->next = stream->spare;
    stream->spare = stream->pulled;
  }
  pthread_mutex_lock(&stream->lock);
  hd_item *item = stream->pulled = stream->oldest;
  while (item->state != HD_ITEM_IS_DONE) pthread_cond_wait(&stream->has_result, &stream->lock);
  stream->oldest = item->next;
  stream->pending--;
  stream->pending_bytes -= item->input_bytes;
  pthread_mutex_unlock(&stream->lock);
  hd_team_tell(stream->team);
  hd_status status = item->status;
  item->next = NULL;
  item->status = NULL;
  if (!status) *out_outputs = item->outputs;
  return status;
}
