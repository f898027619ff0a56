#include "compiler/driver/ranges.h"

#include <math.h>
#include <string.h>

// The first capacity of a batch, of a decoder's past, and of any other axis.
enum { FIRST_BATCH = 8, FIRST_CACHE = 2048, FIRST_LENGTH = 256 };
// The keys and values of two layers.
enum { CACHE_INPUTS = 4 };
// A plan may take this much working memory, or as much as its weights, or this many times what the run needs.
enum { MODEST_BYTES = 256 << 20, MODEST_FACTOR = 4 };
// Each tier is this many times the last. A decoder spends little of its time on prompts.
enum { TIER_RATIO = 2, PROMPT_TIER_RATIO = 4 };
// The first tier, unless the batch alone varies.
enum { FIRST_TIER = 32 };
// From this many times the first tier on, a run keeps much of the chip busy, and a further tier lies between
// each two. Tiles for twice a run's size would cost it a third more time.
enum { FINE_TIERS = 4 };

typedef struct {
  int input, number;  // where it is
  const char *symbol; // or NULL
  int64_t extent;     // now
  bool is_free, is_declared, grows, varies;
  hd_axis_range before; // as declared, or else as in the latest plan
} given_axis;

typedef struct {
  const hd_range_request *request;
  given_axis *axes;
  hd_ranges latest, ranges;
} chooser;

static int64_t larger(int64_t a, int64_t b) {
  return a > b ? a : b;
}

// ---- Ranges ----

hd_ranges hd_exact_ranges(hd_context *cx, const hd_tensor *inputs, int input_count) {
  HD_VECTOR(hd_axis_range) axes = {0};
  for (const hd_tensor *input = inputs; input < inputs + input_count; input++) {
    for (int at = 0; at < input->shape.rank; at++) {
      hd_axis_range exact = {input->shape.dims[at], input->shape.dims[at], .source = axes.count,
                             .addend = -1};
      HD_PUSH(cx, axes, exact);
    }
  }
  return (hd_ranges){axes.count, axes.items};
}

hd_ranges hd_copy_ranges(hd_context *cx, hd_ranges ranges) {
  return (hd_ranges){ranges.count, HD_COPY(cx, hd_axis_range, ranges.axes, ranges.count)};
}

// Brings up to date the axes whose size is another's.
static void follow_sources(hd_ranges ranges) {
  for (hd_axis_range *it = ranges.axes; it < ranges.axes + ranges.count; it++) {
    const hd_axis_range *source = &ranges.axes[it->source];
    const hd_axis_range *addend = it->addend < 0 ? &(hd_axis_range){0} : &ranges.axes[it->addend];
    it->least = source->least + addend->least;
    it->most = source->most + addend->most;
    if (it->addend < 0) it->is_pinned = source->is_pinned;
  }
}

void hd_split_range(hd_ranges ranges, int axis, bool keeps_one) {
  if (keeps_one)
    ranges.axes[axis].most = 1;
  else
    ranges.axes[axis].least = 2;
  ranges.axes[axis].splits = false;
  follow_sources(ranges);
}

void hd_pin_range(hd_ranges ranges, int axis, int64_t extent) {
  ranges.axes[axis].least = ranges.axes[axis].most = extent;
  ranges.axes[axis].is_pinned = true;
  ranges.axes[axis].typical = ranges.axes[axis].limit = 0;
  follow_sources(ranges);
}

bool hd_ranges_vary(hd_ranges ranges) {
  for (int at = 0; at < ranges.count; at++)
    if (hd_has_own_size(ranges, at)) return true;
  return false;
}

static int64_t extent_at(const hd_tensor *inputs, int number) {
  for (; number >= inputs->shape.rank; inputs++) number -= inputs->shape.rank;
  return inputs->shape.dims[number];
}

bool hd_fix_ones(hd_ranges ranges, const hd_tensor *inputs) {
  bool has_one = false;
  for (int at = 0; at < ranges.count; at++) {
    if (!hd_has_own_size(ranges, at) || extent_at(inputs, at) != 1) continue;
    ranges.axes[at].least = 1;
    hd_split_range(ranges, at, true);
    has_one = true;
  }
  return has_one;
}

bool hd_ranges_cover(hd_ranges ranges, const hd_tensor *inputs, int input_count) {
  const hd_axis_range *it = ranges.axes;
  for (const hd_tensor *input = inputs; input < inputs + input_count; input++) {
    for (const int64_t *extent = input->shape.dims; extent < input->shape.dims + input->shape.rank;
         extent++, it++) {
      int64_t added = it->addend < 0 ? 0 : extent_at(inputs, it->addend);
      if (*extent < it->least || *extent > it->most || *extent != extent_at(inputs, it->source) + added)
        return false;
    }
  }
  return true;
}

double hd_ranges_volume(hd_ranges ranges) {
  double volume = 1;
  for (int at = 0; at < ranges.count; at++)
    if (hd_has_own_size(ranges, at)) volume *= (double)ranges.axes[at].most;
  return volume;
}

// ---- Tiers ----

// A decoder's past changes with every token, and so decides no tier.
static bool counts_for_tier(hd_ranges ranges, int at) {
  return hd_has_own_size(ranges, at) && !ranges.axes[at].is_cache;
}

typedef struct {
  double left, exponent; // of the product that the axes are to have
  int last;              // of those axes
  double growth;         // how many times its least extent an axis can be, within the tier
} tier;

static tier tier_of(hd_ranges ranges, const hd_tensor *inputs) {
  double live = 1, least = 1, capacity = 1, product = 1, ratio = TIER_RATIO;
  int last = -1;
  for (int at = 0, number = 0; at < ranges.count; at++, number++) {
    for (; number >= inputs->shape.rank; inputs++) number -= inputs->shape.rank;
    if (ranges.axes[at].is_cache) ratio = PROMPT_TIER_RATIO;
    if (!counts_for_tier(ranges, at)) continue;
    live *= (double)larger(inputs->shape.dims[number], 1);
    least *= (double)larger(ranges.axes[at].least, 1);
    capacity *= (double)ranges.axes[last = at].most;
    if (number) product = FIRST_TIER;
  }
  double first = product;
  while (product < live) product *= ratio;
  if (ratio == TIER_RATIO && product >= FINE_TIERS * first && live <= 0.75 * product) product *= 0.75;
  product = fmin(product, capacity);
  return (tier){product, product < capacity ? log(product) / log(capacity) : 1, last, product / least};
}

// A lower capacity saves memory, and lets rules keep short rows whole.
static int64_t limit_in(const tier *t, hd_ranges ranges, int at) {
  const hd_axis_range *it = &ranges.axes[at];
  if (!counts_for_tier(ranges, at)) return 0;
  int64_t limit = 2;
  while (limit < it->most && (limit <= it->least || (double)limit < t->growth * (double)larger(it->least, 1)))
    limit *= 2;
  return limit < it->most ? limit : 0;
}

// Each axis gets the same power of its capacity, and the last what is left. Call it for each in order.
static int64_t take_typical(tier *t, hd_ranges ranges, int at) {
  const hd_axis_range *it = &ranges.axes[at];
  if (!counts_for_tier(ranges, at)) return 0;
  double extent = at == t->last ? ceil(t->left) : round(pow((double)it->most, t->exponent));
  extent = fmax(extent, fmax((double)it->least, 1));
  t->left /= extent;
  return extent < (double)it->most ? (int64_t)extent : 0;
}

void hd_aim_ranges(hd_ranges ranges, const hd_tensor *inputs) {
  tier t = tier_of(ranges, inputs);
  for (int at = 0; at < ranges.count; at++) {
    ranges.axes[at].typical = take_typical(&t, ranges, at);
    ranges.axes[at].limit = limit_in(&t, ranges, at);
  }
}

bool hd_ranges_are_aimed(hd_ranges ranges, const hd_tensor *inputs) {
  tier t = tier_of(ranges, inputs);
  for (int at = 0; at < ranges.count; at++)
    if (ranges.axes[at].typical != take_typical(&t, ranges, at) ||
        ranges.axes[at].limit != limit_in(&t, ranges, at))
      return false;
  return true;
}

// ---- Which axes vary ----

static bool have_one_symbol(const given_axis *a, const given_axis *b) {
  return a->symbol && b->symbol && strcmp(a->symbol, b->symbol) == 0 && a->extent == b->extent;
}

static given_axis describe_axis(const chooser *c, int input, int number, int at) {
  const hd_range_request *request = c->request;
  const hd_tensor_info *info = &request->infos[input];
  bool is_described = info->has_shape && number < info->shape.rank;
  given_axis it = {.input = input,
                   .number = number,
                   .symbol = is_described ? info->symbols[number] : NULL,
                   .extent = request->inputs[input].shape.dims[number],
                   .is_free = !is_described || info->shape.dims[number] < 0,
                   .grows = request->growing_axes && request->growing_axes[input] == number,
                   .before = c->latest.axes[at]};
  const hd_shape_range *declared = request->declared ? &request->declared[input] : NULL;
  it.is_declared = declared && number < declared->most.rank && declared->most.dims[number] >= 0;
  if (!it.is_declared) return it;
  it.before.least = declared->least.dims[number];
  it.before.most = declared->most.dims[number];
  return it;
}

// A declared range holds for the other axes that have its symbol.
static void describe_axes(chooser *c) {
  given_axis *end = c->axes;
  for (int input = 0; input < c->request->input_count; input++)
    for (int number = 0; number < c->request->inputs[input].shape.rank; number++, end++)
      *end = describe_axis(c, input, number, (int)(end - c->axes));
  for (given_axis *it = c->axes; it < end; it++) {
    for (const given_axis *other = c->axes; other < end && !it->is_declared; other++) {
      if (!other->is_declared || !have_one_symbol(it, other)) continue;
      it->is_declared = true;
      it->before.least = other->before.least;
      it->before.most = other->before.most;
    }
  }
}

static bool was_exact(const given_axis *it) {
  return it->before.least == it->before.most;
}

// Without a common symbol, it takes the same axis of two inputs that have always been equal there. A
// declaration does not say that they will stay so.
static bool have_one_size(const given_axis *a, const given_axis *b) {
  if (a->extent != b->extent || a->before.least != b->before.least || a->before.most != b->before.most)
    return false;
  if (a->is_declared || b->is_declared) return a->is_declared == b->is_declared && have_one_symbol(a, b);
  bool were_equal =
      was_exact(a) || (a->before.source == b->before.source && a->before.addend == b->before.addend);
  return were_equal && (have_one_symbol(a, b) || (a->number == b->number && a->is_free == b->is_free));
}

static bool is_cache(const chooser *c, const given_axis *it) {
  if (it->grows || it->before.is_cache) return true;
  if (!it->is_free || !it->number || c->request->inputs[it->input].shape.rank < 3) return false;
  int sharers = 0;
  for (int at = 0; at < c->ranges.count; at++) sharers += have_one_size(it, &c->axes[at]);
  bool has_changed = !was_exact(it) || it->before.most != it->extent;
  return !it->extent || !it->before.least || (has_changed && sharers >= CACHE_INPUTS);
}

// Once one size has changed, a past is about to grow, and a batch of several is likely to be followed by a
// smaller one. With state, the tokens vary from the start.
static void find_varying_axes(chooser *c) {
  bool has_changed = false, has_state = false;
  for (given_axis *it = c->axes; it < c->axes + c->ranges.count; it++) {
    it->varies = !it->before.is_pinned && (!was_exact(it) || it->before.most != it->extent);
    has_changed |= it->varies && !it->is_declared;
    has_state |= it->grows;
  }
  for (int at = 0; at < c->ranges.count; at++) {
    given_axis *it = &c->axes[at];
    hd_axis_range *range = &c->ranges.axes[at];
    range->is_pinned = it->before.is_pinned;
    range->is_cache = is_cache(c, it);
    if (it->is_declared || !it->is_free || range->is_pinned) continue;
    if (has_changed) it->varies |= range->is_cache || (!it->number && it->extent > 1);
    if (has_state) it->varies |= it->number || it->grows;
    it->varies &= it->extent <= INT32_MAX;
  }
}

// ---- Which have a size of their own ----

static bool is_sum(const given_axis *it, const given_axis *past, const given_axis *tokens) {
  if (it->extent != past->extent + tokens->extent || !(past->varies || tokens->varies)) return false;
  if (!it->is_declared && (past->is_declared || tokens->is_declared)) return true;
  return it->before.least == past->before.least + tokens->before.least &&
         it->before.most == past->before.most + tokens->before.most;
}

// A decoder's tokens are its first free axis that is neither a batch nor a past. Gives -1 if there is none.
static int find_tokens(const chooser *c) {
  for (int at = 0; at < c->ranges.count; at++)
    if (c->axes[at].is_free && c->axes[at].number && !c->ranges.axes[at].is_cache) return at;
  return -1;
}

static void find_sum(chooser *c, int at) {
  const given_axis *it = &c->axes[at];
  hd_axis_range *range = &c->ranges.axes[at];
  int tokens = find_tokens(c);
  if (!it->is_free || !it->number || range->is_cache || range->is_pinned ||
      c->axes[tokens].input == it->input)
    return;
  for (int past = 0; past < c->ranges.count && range->addend < 0; past++) {
    if (!c->ranges.axes[past].is_cache || !is_sum(it, &c->axes[past], &c->axes[tokens])) continue;
    range->source = past;
    range->addend = tokens;
  }
}

// Before there is a past, a mask is as long as the tokens, and so are the positions. The symbols tell which
// is which, and without them only a second shape can.
static bool is_as_long_as_tokens(const chooser *c, const given_axis *it) {
  int tokens = find_tokens(c);
  return tokens < 0 || (it->symbol ? have_one_symbol : have_one_size)(it, &c->axes[tokens]);
}

static void find_sources(chooser *c) {
  hd_axis_range *ranges = c->ranges.axes;
  for (int at = 0; at < c->ranges.count; at++) {
    if (!is_as_long_as_tokens(c, &c->axes[at])) find_sum(c, at);
    for (int other = 0; other < at && ranges[at].source == at && c->axes[at].varies; other++)
      if (c->axes[other].varies && ranges[other].source == other &&
          ranges[other].is_cache == ranges[at].is_cache && have_one_size(&c->axes[at], &c->axes[other]))
        ranges[at].source = other;
  }
}

// ---- Capacities ----

typedef enum { GENEROUS, DOUBLING, TIGHT, FOR_THESE_ALONE } spending;

// The least of 1, 2, 4, 8... that is at least `extent`; or with `has_halves`, of 1, 2, 3, 4, 6, 8, 12...
static int64_t round_up(int64_t extent, bool has_halves) {
  int64_t power = 1;
  while (power < extent) power *= 2;
  int64_t rounded = has_halves && power / 4 * 3 >= extent ? power / 4 * 3 : power;
  return rounded < INT32_MAX ? rounded : INT32_MAX;
}

static int64_t capacity_of(const given_axis *it, bool is_cache, spending level) {
  int64_t largest = level == FOR_THESE_ALONE ? it->extent : larger(it->extent, it->before.most);
  if (!was_exact(it) && largest == it->before.most) return largest;
  if (level != GENEROUS) return round_up(larger(largest, 2), level != DOUBLING);
  int64_t first = is_cache ? FIRST_CACHE : it->number ? FIRST_LENGTH : FIRST_BATCH;
  return round_up(larger(2 * largest, first), false);
}

static void set_capacities(chooser *c, spending level) {
  for (int at = 0; at < c->ranges.count; at++) {
    const given_axis *it = &c->axes[at];
    hd_axis_range *range = &c->ranges.axes[at];
    if (!it->varies) continue;
    range->least = it->is_declared ? it->before.least : !range->is_cache && it->extent && it->before.least;
    range->most = it->is_declared ? it->before.most : capacity_of(it, range->is_cache, level);
  }
  follow_sources(c->ranges);
}

static bool is_decoder(const chooser *c) {
  for (int at = 0; at < c->ranges.count; at++)
    if (c->ranges.axes[at].is_cache && hd_has_own_size(c->ranges, at)) return true;
  return false;
}

// The latest plan's working memory is taken to grow with each size but the past, which takes its inputs' room
// and as much again for the outputs. A short prompt adds little to that.
static double bytes_at(const chooser *c, hd_ranges ranges) {
  double working = (double)c->request->working_bytes, ports = 0;
  for (int at = 0; at < ranges.count; at++) {
    if (!hd_has_own_size(c->ranges, at) || c->ranges.axes[at].is_cache) continue;
    int64_t least = c->axes[at].number && is_decoder(c) ? FIRST_LENGTH : 1;
    working *= (double)larger(ranges.axes[at].most, least) / (double)larger(c->latest.axes[at].most, least);
  }
  const hd_axis_range *range = ranges.axes;
  for (const hd_tensor *input = c->request->inputs; range < ranges.axes + ranges.count; input++) {
    double bytes = (double)hd_dtype_size(input->type);
    for (int number = 0; number < input->shape.rank; number++) bytes *= (double)range++->most;
    ports += 2 * bytes;
  }
  return working + ports;
}

// Decoding one token, or one sequence, has rules of its own, and they go by capacities.
static void find_splits(chooser *c) {
  if (!is_decoder(c)) return;
  for (int at = 0, tokens = find_tokens(c); at < c->ranges.count; at++) {
    const given_axis *it = &c->axes[at];
    bool is_batch = !it->number && !it->is_declared && !c->ranges.axes[at].is_cache;
    c->ranges.axes[at].splits =
        hd_has_own_size(c->ranges, at) && c->ranges.axes[at].least == 1 && (at == tokens || is_batch);
  }
}

hd_ranges hd_choose_ranges(hd_context *cx, const hd_range_request *request) {
  hd_ranges exact = hd_exact_ranges(cx, request->inputs, request->input_count);
  chooser c = {request, HD_ARRAY(cx, given_axis, exact.count), request->latest.axes ? request->latest : exact,
               hd_copy_ranges(cx, exact)};
  describe_axes(&c);
  find_varying_axes(&c);
  find_sources(&c);
  for (spending level = GENEROUS; level <= FOR_THESE_ALONE; level++) {
    set_capacities(&c, level);
    double modest =
        fmax(MODEST_FACTOR * bytes_at(&c, exact), fmax(MODEST_BYTES, (double)request->weight_bytes));
    if (bytes_at(&c, c.ranges) <= modest) break;
  }
  find_splits(&c);
  return c.ranges;
}
