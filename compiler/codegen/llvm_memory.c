// Addresses, loads and stores as LLVM IR.
#include "compiler/codegen/llvm_emitter.h"
#include "compiler/ir/scalar.h"

enum {
  CACHE_LINE = 64,
  PRIVATE_ROUNDING = 16,  // elements. A vector that hangs over the end of a tile then still lies within it.
  MAX_SHUFFLED_LOADS = 4, // up to here, dense loads and shuffles beat a gather
  ZERO_WINDOW = 256,      // elements; guarded loads this close together share their choice of address
  MAX_ZERO_BYTES = 1 << 15,
};

// A condition that is the same for all lanes, for a load of `span` elements.
typedef struct {
  LLVMValueRef condition; // NULL for always
  int depth;
  int64_t span;
} guard;

static int64_t element_size(const hd_array *buffer) {
  return (int64_t)hd_dtype_size(buffer->type);
}

static LLVMTypeRef stored_type(hd_llvm_emitter *e, const hd_array *buffer, int lanes) {
  return hd_llvm_type(e, buffer->type == HD_BOOL ? HD_U8 : buffer->type, lanes);
}

static bool varies(hd_llvm_emitter *e, hd_expr x) {
  return e->lane && hd_depends(e->cx, x, e->lane);
}

static LLVMValueRef emit(hd_llvm_emitter *e, hd_expr x) {
  return hd_llvm_emit_expr(e, x)->ref;
}

// ---- Buffers ----

static int64_t private_elements(const hd_array *buffer) {
  return hd_ceil_divide(buffer->elements, PRIVATE_ROUNDING) * PRIVATE_ROUNDING;
}

// Whether every lane of an access may be done whatever its predicate says. Masks, gathers and chosen
// addresses would keep a private buffer out of registers.
static bool is_within_private(const hd_array *buffer, hd_expr index) {
  return buffer->space == HD_PRIVATE && !index->reads && index->lo >= 0 &&
         index->hi < private_elements(buffer);
}

void hd_llvm_emit_allocation(hd_llvm_emitter *e, const hd_array *buffer) {
  HD_ASSERT(e->cx, buffer->space == HD_PRIVATE || buffer->space == HD_SCRATCH);
  if (hd_map_get(&e->addresses, buffer)) return;
  LLVMBasicBlockRef here = e->llvm->GetInsertBlock(e->builder);
  e->llvm->PositionBuilderBefore(e->builder, e->llvm->GetBasicBlockTerminator(e->entry));
  LLVMValueRef address;
  if (buffer->space == HD_PRIVATE) {
    LLVMTypeRef array = e->llvm->ArrayType(stored_type(e, buffer, 0), (unsigned)private_elements(buffer));
    address = e->llvm->BuildAlloca(e->builder, array, buffer->name);
    e->llvm->SetAlignment(address, CACHE_LINE);
  } else {
    LLVMValueRef offset = hd_llvm_integer(e, 64, buffer->offset);
    address = e->llvm->BuildGEP2(e->builder, hd_llvm_type(e, HD_U8, 0), e->scratch, &offset, 1, buffer->name);
  }
  hd_map_put(e->cx, &e->addresses, buffer, address);
  e->llvm->PositionBuilderAtEnd(e->builder, here);
}

// The size is known only at the end, so loads use a stand-in until then.
static LLVMValueRef zeros(hd_llvm_emitter *e, int64_t bytes) {
  if (!e->zeros) e->zeros = e->llvm->AddGlobal(e->module, hd_llvm_type(e, HD_U8, 0), "");
  if (bytes > e->zero_bytes) e->zero_bytes = bytes;
  return e->zeros;
}

void hd_llvm_emit_zeros(hd_llvm_emitter *e) {
  if (!e->zeros) return;
  LLVMTypeRef type = e->llvm->ArrayType(hd_llvm_type(e, HD_U8, 0), (unsigned)e->zero_bytes);
  LLVMValueRef global = hd_llvm_constant_global(e, "zeros", e->llvm->ConstNull(type));
  e->llvm->SetAlignment(global, CACHE_LINE);
  e->llvm->ReplaceAllUsesWith(e->zeros, global);
  e->llvm->DeleteGlobal(e->zeros);
}

// ---- Addresses ----

static LLVMValueRef base_of(hd_llvm_emitter *e, const hd_array *buffer) {
  LLVMValueRef base = hd_map_get(&e->addresses, buffer);
  if (!base) hd_raise(e->cx, HD_INTERNAL, "internal error: '%s' is not allocated", buffer->name);
  return base;
}

// Never `inbounds`: partial sums, and addresses that a predicate rules out, may lie outside the buffer.
static LLVMValueRef advance(hd_llvm_emitter *e, const hd_array *buffer, LLVMValueRef address,
                            LLVMValueRef by) {
  return e->llvm->BuildGEP2(e->builder, stored_type(e, buffer, 0), address, &by, 1, "");
}

static LLVMValueRef displace(hd_llvm_emitter *e, const hd_array *buffer, LLVMValueRef address, int64_t by) {
  return by ? advance(e, buffer, address, hd_llvm_integer(e, 64, by)) : address;
}

// The terms of `index` that change in loops of depth `from` to `to`.
static hd_expr terms_between(hd_llvm_emitter *e, hd_expr index, int from, int to) {
  hd_linear linear = hd_linear_of(&index);
  hd_expr sum = hd_index(e->cx, 0);
  for (int i = 0; i < linear.count; i++) {
    int depth = hd_llvm_emit_expr(e, linear.atoms[i])->depth;
    if (depth >= from && depth <= to)
      sum = hd_add(e->cx, sum, hd_times(e->cx, linear.atoms[i], linear.coefficients[i]));
  }
  return sum;
}

// One step for each loop, so that each hoists by itself.
static LLVMValueRef add_terms(hd_llvm_emitter *e, const hd_array *buffer, LLVMValueRef address, hd_expr index,
                              int from, int to) {
  for (int depth = from; depth <= to && index->kind != HD_CONST; depth++) {
    hd_expr terms = terms_between(e, index, depth, depth);
    if (!hd_is_zero(terms)) address = advance(e, buffer, address, emit(e, terms));
  }
  return address;
}

// The constant goes last, where it folds into the instruction.
static LLVMValueRef address_of(hd_llvm_emitter *e, const hd_array *buffer, hd_expr index) {
  LLVMValueRef address = add_terms(e, buffer, base_of(e, buffer), index, 0, e->depth);
  return displace(e, buffer, address, hd_linear_of(&index).constant);
}

// The address of buffer[index] where the guard holds, and of zeros elsewhere. The choice is made before the
// terms of inner loops are added, with enough zeros for those loops to walk through, so it leaves them.
static LLVMValueRef guarded_address(hd_llvm_emitter *e, const hd_array *buffer, hd_expr index, guard g) {
  int depth = g.depth;
  hd_expr inner = terms_between(e, index, depth + 1, e->depth);
  while (inner->hi - inner->lo > MAX_ZERO_BYTES / element_size(buffer))
    inner = terms_between(e, index, ++depth + 1, e->depth);
  int64_t constant = hd_linear_of(&index).constant;
  int64_t after = hd_floor_remainder(constant, ZERO_WINDOW) - inner->lo;

  LLVMValueRef address = add_terms(e, buffer, base_of(e, buffer), index, 0, depth);
  address = displace(e, buffer, address, constant - after);
  address =
      hd_llvm_select(e, g.condition, address, zeros(e, (after + inner->hi + g.span) * element_size(buffer)));
  return displace(e, buffer, add_terms(e, buffer, address, index, depth + 1, e->depth), after);
}

// A vector of addresses.
static LLVMValueRef lane_addresses(hd_llvm_emitter *e, const hd_array *buffer, hd_expr index) {
  hd_linear linear = hd_linear_of(&index);
  hd_expr varying = hd_index(e->cx, 0);
  for (int i = 0; i < linear.count; i++)
    if (varies(e, linear.atoms[i]))
      varying = hd_add(e->cx, varying, hd_times(e->cx, linear.atoms[i], linear.coefficients[i]));
  LLVMValueRef first = address_of(e, buffer, hd_sub(e->cx, index, varying));
  return advance(e, buffer, first, hd_llvm_splat(e, emit(e, varying), e->lanes));
}

// An array of words that is another's memory has only that one's alignment.
static int64_t least_alignment(const hd_array *buffer) {
  return buffer->alignment && buffer->alignment < element_size(buffer) ? buffer->alignment
                                                                       : element_size(buffer);
}

static int64_t alignment_of(const hd_array *buffer, hd_expr index) {
  int64_t size = element_size(buffer), bytes = least_alignment(buffer);
  while (bytes < CACHE_LINE && buffer->alignment >= 2 * bytes && hd_is_multiple(index, 2 * bytes / size))
    bytes *= 2;
  return bytes;
}

static hd_expr at_lane(hd_llvm_emitter *e, hd_expr x, int lane) {
  hd_expr value = hd_index(e->cx, lane);
  return hd_substitute(e->cx, x, &e->lane, &value, 1);
}

// ---- Instructions ----

static LLVMValueRef load_at(hd_llvm_emitter *e, const hd_array *buffer, LLVMValueRef address, int lanes,
                            int64_t alignment) {
  LLVMValueRef value = e->llvm->BuildLoad2(e->builder, stored_type(e, buffer, lanes), address, "");
  e->llvm->SetAlignment(value, (unsigned)alignment);
  if (buffer->space == HD_GLOBAL && !buffer->is_written) {
    static const char kind[] = "invariant.load";
    LLVMValueRef empty = e->llvm->MetadataAsValue(e->context, e->llvm->MDNodeInContext2(e->context, NULL, 0));
    e->llvm->SetMetadata(value, e->llvm->GetMDKindIDInContext(e->context, kind, sizeof kind - 1), empty);
  }
  return value;
}

// Calls one of the llvm.masked intrinsics; `stored` is NULL for those that load.
static LLVMValueRef call_masked(hd_llvm_emitter *e, const char *name, const hd_array *buffer,
                                LLVMValueRef stored, LLVMValueRef address, LLVMValueRef mask) {
  LLVMTypeRef overloads[] = {stored_type(e, buffer, e->lanes), e->llvm->TypeOf(address)};
  LLVMValueRef function = hd_llvm_intrinsic(e, name, overloads, 2), args[4];
  int count = 0;
  if (stored) args[count++] = stored;
  args[count++] = address;
  // From LLVM 22 on, the alignment is no operand.
  if (e->llvm->CountParams(function) == 4) args[count++] = hd_llvm_integer(e, 32, least_alignment(buffer));
  args[count++] = hd_llvm_splat(e, mask, e->lanes);
  if (!stored) args[count++] = e->llvm->ConstNull(overloads[0]);
  return hd_llvm_call(e, function, args, count);
}

// ---- Loads ----

static LLVMValueRef load_run(hd_llvm_emitter *e, const hd_array *buffer, hd_expr first, int lanes, guard g) {
  if (!g.condition)
    return load_at(e, buffer, address_of(e, buffer, first), lanes, alignment_of(buffer, first));
  g.span = lanes ? lanes : 1;
  return load_at(e, buffer, guarded_address(e, buffer, first, g), lanes, least_alignment(buffer));
}

// `index` is within a private buffer.
static LLVMValueRef load_private(hd_llvm_emitter *e, const hd_array *buffer, hd_expr index) {
  int64_t stride;
  hd_expr first;
  if (!varies(e, index)) return load_run(e, buffer, index, 0, (guard){0});
  if (hd_split_stride(e->cx, index, e->lane, &stride, &first) && stride == 1)
    return load_run(e, buffer, first, e->lanes, (guard){0});
  LLVMValueRef result = e->llvm->GetPoison(stored_type(e, buffer, e->lanes));
  for (int lane = 0; lane < e->lanes; lane++) {
    LLVMValueRef element = load_run(e, buffer, at_lane(e, index, lane), 0, (guard){0});
    result = e->llvm->BuildInsertElement(e->builder, result, element, hd_llvm_integer(e, 32, lane), "");
  }
  return result;
}

static LLVMValueRef zero_unless(hd_llvm_emitter *e, hd_expr predicate, LLVMValueRef value) {
  if (hd_is_true(predicate)) return value;
  return hd_llvm_select(e, emit(e, predicate), value, e->llvm->ConstNull(e->llvm->TypeOf(value)));
}

// A guard that holds if the predicate does for any lane.
static guard guard_for(hd_llvm_emitter *e, hd_expr predicate) {
  if (hd_is_true(predicate)) return (guard){0};
  const hd_llvm_value *value = hd_llvm_emit_expr(e, predicate);
  guard g = {value->ref, value->depth, 0};
  if (value->lane) {
    LLVMTypeRef type = e->llvm->TypeOf(value->ref);
    g.condition = hd_llvm_call(e, hd_llvm_intrinsic(e, "llvm.vector.reduce.or", &type, 1), &g.condition, 1);
  }
  return g;
}

// Without a mask, `predicate` is the same for all lanes.
static LLVMValueRef load_dense(hd_llvm_emitter *e, const hd_array *buffer, hd_expr first, hd_expr predicate,
                               LLVMValueRef mask) {
  if (mask) return call_masked(e, "llvm.masked.load", buffer, NULL, address_of(e, buffer, first), mask);
  return load_run(e, buffer, first, e->lanes, guard_for(e, predicate));
}

static LLVMValueRef shuffle(hd_llvm_emitter *e, LLVMValueRef a, LLVMValueRef b, LLVMValueRef *picks) {
  return e->llvm->BuildShuffleVector(e->builder, a, b, e->llvm->ConstVector(picks, (unsigned)e->lanes), "");
}

// How far each lane's element is from the first lane's, or NULL unless those distances are constants.
static int64_t *lane_offsets(hd_llvm_emitter *e, hd_expr index) {
  int64_t *offsets = HD_ARRAY(e->cx, int64_t, e->lanes);
  hd_expr first = at_lane(e, index, 0);
  for (int lane = 1; lane < e->lanes; lane++) {
    hd_expr offset = hd_sub(e->cx, at_lane(e, index, lane), first);
    if (offset->kind != HD_CONST) return NULL;
    offsets[lane] = offset->integer;
  }
  return offsets;
}

// Dense loads that hold every lane's element between them.
typedef struct {
  int count;
  int64_t starts[MAX_SHUFFLED_LOADS];
  bool is_short; // the elements span less than a vector, so the load needs a mask to stay among them
} cover;

// None if it would take too many.
static cover cover_of(const int64_t *offsets, int lanes) {
  int64_t lo = 0, hi = 0;
  for (int lane = 0; lane < lanes; lane++) {
    if (offsets[lane] < lo) lo = offsets[lane];
    if (offsets[lane] > hi) hi = offsets[lane];
  }
  cover found = {.is_short = hi - lo + 1 < lanes};
  for (int64_t covered = lo; covered <= hi;) {
    int64_t start = hi;
    for (int lane = 0; lane < lanes; lane++)
      if (offsets[lane] >= covered && offsets[lane] < start) start = offsets[lane];
    if (found.count == MAX_SHUFFLED_LOADS) return (cover){0};
    found.starts[found.count++] = start + lanes - 1 > hi && !found.is_short ? hi - lanes + 1 : start;
    covered = start + lanes;
  }
  return found;
}

// Picks each lane's element from dense loads. A mask is spread the other way, from the lanes to their
// elements. Returns NULL where only a gather will do.
static LLVMValueRef load_shuffled(hd_llvm_emitter *e, const hd_array *buffer, hd_expr index,
                                  hd_expr predicate) {
  int lanes = e->lanes;
  const int64_t *offsets = index->reads ? NULL : lane_offsets(e, index);
  cover loads = offsets ? cover_of(offsets, lanes) : (cover){0};
  bool is_masked = varies(e, predicate);
  for (int lane = 0; lane < lanes && loads.count && is_masked; lane++)
    for (int other = 0; other < lane; other++)
      if (offsets[other] == offsets[lane]) return NULL; // an element cannot take two lanes' masks
  if (!loads.count) return NULL;

  LLVMValueRef mask = is_masked || loads.is_short ? hd_llvm_splat(e, emit(e, predicate), lanes) : NULL;
  LLVMValueRef result = e->llvm->GetPoison(stored_type(e, buffer, lanes));
  LLVMValueRef *picks = HD_ARRAY(e->cx, LLVMValueRef, lanes), *owners = HD_ARRAY(e->cx, LLVMValueRef, lanes);
  for (int i = 0; i < loads.count; i++) {
    for (int place = 0; place < lanes; place++) owners[place] = hd_llvm_integer(e, 32, lanes);
    for (int lane = 0; lane < lanes; lane++) {
      int64_t place = offsets[lane] - loads.starts[i];
      bool is_here = place >= 0 && place < lanes;
      picks[lane] = hd_llvm_integer(e, 32, is_here ? lanes + place : lane);
      if (is_here) owners[place] = hd_llvm_integer(e, 32, lane);
    }
    LLVMValueRef spread = mask ? shuffle(e, mask, e->llvm->ConstNull(e->llvm->TypeOf(mask)), owners) : NULL;
    hd_expr first = hd_plus(e->cx, at_lane(e, index, 0), loads.starts[i]);
    result = shuffle(e, result, load_dense(e, buffer, first, predicate, spread), picks);
  }
  return result;
}

static LLVMValueRef load_stored(hd_llvm_emitter *e, const hd_array *buffer, hd_expr index,
                                hd_expr predicate) {
  if (is_within_private(buffer, index)) return zero_unless(e, predicate, load_private(e, buffer, index));
  bool is_masked = varies(e, predicate);
  if (!varies(e, index)) {
    LLVMValueRef value = load_run(e, buffer, index, 0, guard_for(e, predicate));
    return is_masked ? zero_unless(e, predicate, value) : value;
  }
  int64_t stride;
  hd_expr first;
  bool is_strided = hd_split_stride(e->cx, index, e->lane, &stride, &first);
  LLVMValueRef mask = is_masked ? emit(e, predicate) : NULL;
  if (is_strided && stride == 1) return load_dense(e, buffer, first, predicate, mask);
  LLVMValueRef shuffled = load_shuffled(e, buffer, index, predicate);
  if (shuffled) return shuffled;
  LLVMValueRef addresses = lane_addresses(e, buffer, index);
  return call_masked(e, "llvm.masked.gather", buffer, NULL, addresses, emit(e, predicate));
}

LLVMValueRef hd_llvm_emit_load(hd_llvm_emitter *e, hd_expr load) {
  LLVMValueRef value = load_stored(e, load->buffer, load->args[0], load->args[1]);
  if (load->type != HD_BOOL) return value;
  return e->llvm->BuildICmp(e->builder, LLVMIntNE, value, e->llvm->ConstNull(e->llvm->TypeOf(value)), "");
}

// ---- Stores ----

static void store_run(hd_llvm_emitter *e, const hd_array *buffer, hd_expr first, LLVMValueRef value) {
  LLVMValueRef store = e->llvm->BuildStore(e->builder, value, address_of(e, buffer, first));
  e->llvm->SetAlignment(store, (unsigned)alignment_of(buffer, first));
}

// `mask` may be NULL.
static void store_private(hd_llvm_emitter *e, const hd_array *buffer, hd_expr first, LLVMValueRef value,
                          LLVMValueRef mask) {
  if (mask)
    value = hd_llvm_select(e, mask, value, load_run(e, buffer, first, hd_llvm_lanes(e, value), (guard){0}));
  store_run(e, buffer, first, value);
}

static void scatter_private(hd_llvm_emitter *e, const hd_store *store, LLVMValueRef value,
                            LLVMValueRef mask) {
  for (int lane = 0; lane < e->lanes; lane++) {
    LLVMValueRef place = hd_llvm_integer(e, 32, lane);
    LLVMValueRef element = e->llvm->BuildExtractElement(e->builder, value, place, "");
    store_private(e, store->buffer, at_lane(e, store->index, lane), element,
                  mask ? e->llvm->BuildExtractElement(e->builder, mask, place, "") : NULL);
  }
}

// A masked store is slow on many processors. No partition can set a live size's last vector apart, so a
// branch does.
static void store_live_run(hd_llvm_emitter *e, const hd_array *buffer, hd_expr first, LLVMValueRef value,
                           LLVMValueRef mask) {
  LLVMTypeRef type = e->llvm->TypeOf(mask);
  LLVMValueRef address = address_of(e, buffer, first);
  LLVMValueRef is_whole = hd_llvm_call(e, hd_llvm_intrinsic(e, "llvm.vector.reduce.and", &type, 1), &mask, 1);
  LLVMBasicBlockRef whole = e->llvm->AppendBasicBlockInContext(e->context, e->function, "whole");
  LLVMBasicBlockRef part = e->llvm->AppendBasicBlockInContext(e->context, e->function, "part");
  LLVMBasicBlockRef after = e->llvm->AppendBasicBlockInContext(e->context, e->function, "stored");
  e->llvm->BuildCondBr(e->builder, is_whole, whole, part);
  e->llvm->PositionBuilderAtEnd(e->builder, whole);
  e->llvm->SetAlignment(e->llvm->BuildStore(e->builder, value, address),
                        (unsigned)alignment_of(buffer, first));
  e->llvm->BuildBr(e->builder, after);
  e->llvm->PositionBuilderAtEnd(e->builder, part);
  call_masked(e, "llvm.masked.store", buffer, value, address, mask);
  e->llvm->BuildBr(e->builder, after);
  e->llvm->PositionBuilderAtEnd(e->builder, after);
}

void hd_llvm_emit_store(hd_llvm_emitter *e, const hd_store *store) {
  hd_llvm_store_value(e, store, hd_llvm_splat(e, emit(e, store->value), e->lanes));
}

void hd_llvm_store_value(hd_llvm_emitter *e, const hd_store *store, LLVMValueRef value) {
  const hd_array *buffer = store->buffer;
  if (buffer->type == HD_BOOL)
    value = e->llvm->BuildCast(e->builder, LLVMZExt, value, stored_type(e, buffer, e->lanes), "");
  if (!e->lane) {
    store_run(e, buffer, store->index, value);
    return;
  }
  LLVMValueRef mask = hd_is_true(store->predicate) ? NULL : emit(e, store->predicate);
  int64_t stride;
  hd_expr first;
  bool is_dense = hd_split_stride(e->cx, store->index, e->lane, &stride, &first) && stride == 1;
  bool is_private = is_within_private(buffer, store->index);
  if (is_dense && is_private)
    store_private(e, buffer, first, value, mask);
  else if (is_private)
    scatter_private(e, store, value, mask);
  else if (is_dense && !mask)
    store_run(e, buffer, first, value);
  else if (is_dense && store->predicate->has_sizes)
    store_live_run(e, buffer, first, value, mask);
  else if (is_dense)
    call_masked(e, "llvm.masked.store", buffer, value, address_of(e, buffer, first), mask);
  else
    call_masked(e, "llvm.masked.scatter", buffer, value, lane_addresses(e, buffer, store->index),
                emit(e, store->predicate));
}

void hd_llvm_emit_prefetch(hd_llvm_emitter *e, const hd_store *store) {
  LLVMTypeRef pointer = hd_llvm_pointer_type(e);
  // For reading, into the second level of cache: the first has room for few loads in flight.
  LLVMValueRef args[] = {address_of(e, store->buffer, e->lane ? at_lane(e, store->index, 0) : store->index),
                         hd_llvm_integer(e, 32, 0), hd_llvm_integer(e, 32, 2), hd_llvm_integer(e, 32, 1)};
  hd_llvm_call(e, hd_llvm_intrinsic(e, "llvm.prefetch", &pointer, 1), args, HD_COUNT(args));
}
