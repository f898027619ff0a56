// What a device does beyond loads, stores and arithmetic. Lowering says which instruction it wants and on
// what, and a back end spells it.
#ifndef HEDDLE_IR_INSTRUCTION_H
#define HEDDLE_IR_INSTRUCTION_H

#include "compiler/ir/intrinsics.h"

// X(enumerator, its name in printed loops, the name of its `number` or NULL). The comments list the operands.
// clang-format off
#define HD_OPCODES(X) \
  /* The nest of an intrinsic: its sums, then a, then b. */ \
  X(HD_PRODUCT, "product", NULL) \
  /* 2 or 4 registers, and an address. Threads 8 * i to 8 * i + 7 of a warp give the rows of block i, each */ \
  /* of 16 bytes. In register i, thread t gets word t % 4 of row t / 4. */ \
  X(HD_LOAD_MATRICES, "load_matrices", NULL) \
  X(HD_LOAD_TRANSPOSED, "load_transposed_matrices", NULL) /* likewise, of 16-bit elements */ \
  X(HD_LOAD_AS_TF32, "load_matrices_as_tf32", NULL)       /* likewise, rounding each word */ \
  X(HD_PACK_HALVES, "pack_halves", NULL)                  /* a register, its low half, its high half */ \
  X(HD_ROUND_TO_TF32, "round_to_tf32", NULL)              /* a register, an f32 */ \
  /* Products that run late come in groups, between these two. */ \
  X(HD_BEGIN_PRODUCTS, "begin_products", NULL) \
  X(HD_COMMIT_PRODUCTS, "commit_products", NULL) \
  /* Until at most so many groups are unfinished. It names the sums that may be read afterwards. */ \
  X(HD_AWAIT_PRODUCTS, "await_products", "pending") \
  /* Shows the thread's writes to shared memory to late products and to the copy engine. */ \
  X(HD_ASYNC_FENCE, "async_fence", NULL) \
  X(HD_SHUFFLE_XOR, "shuffle_xor", "mask")   /* to, from: 32 bits of the thread `own ^ mask` of the warp */ \
  X(HD_SHUFFLE_FIRST, "shuffle_first", NULL) /* to, a number: the first thread's of the warp */ \
  X(HD_OPAQUE_MOVE, "opaque_move", NULL)     /* to, a number: a copy that no compiler sees through */ \
  X(HD_ELECT, "elect", NULL)                 /* to: 1 in one thread of the warp, and 0 in the others */ \
  X(HD_SYNC_WARP, "sync_warp", NULL) \
  X(HD_SYNC_THREADS, "sync_threads", "threads") /* a barrier among so many of the block's threads */ \
  /* A barrier in shared memory passes when its threads have arrived and the bytes that it expects have. */ \
  X(HD_MBARRIER_INIT, "mbarrier_init", NULL)     /* its address, the arrivals in each phase */ \
  X(HD_MBARRIER_ARRIVE, "mbarrier_arrive", NULL) /* its address */ \
  X(HD_MBARRIER_EXPECT, "mbarrier_expect", NULL) /* its address, bytes: also arrives */ \
  X(HD_MBARRIER_AWAIT, "mbarrier_await", NULL)   /* its address, the parity of the phase that must end */ \
  /* Two addresses: until the first phase of either has ended. */ \
  X(HD_MBARRIER_AWAIT_EITHER, "mbarrier_await_either", NULL) \
  /* The tile's address, the map, a barrier's address, the start on each axis, and for windows the taps. */ \
  X(HD_COPY_TILE, "copy_tile", "map") \
  X(HD_PREFETCH_MAP, "prefetch_map", "map") /* the map */ \
  X(HD_RAISE_REGISTERS, "raise_registers", "to") /* of each thread in a group of warps */ \
  X(HD_LOWER_REGISTERS, "lower_registers", "to") \
  X(HD_AWAIT_EARLIER, "await_earlier_launches", NULL) \
  X(HD_START_LATER, "start_later_launches", NULL) \
  X(HD_AWAIT_AND_START_LATER, "await_earlier_and_start_later_launches", NULL)
// clang-format on

typedef enum {
#define X(enumerator, name, number) enumerator,
  HD_OPCODES(X)
#undef X
} hd_opcode;

// How a late product finds a factor in a swizzled array. Distances are in elements.
typedef struct {
  int32_t offset;         // from the operand's address
  int32_t between_pieces; // of a factor that lies across, and has more columns than a swizzled row
  bool is_across;         // its columns, and not its steps, lie along the swizzled rows
} hd_tile_descriptor;

typedef struct {
  enum {
    HD_READS, // an element of a private array, as do the next two
    HD_WRITES,
    HD_UPDATES,
    HD_ADDRESS,      // of an element of a shared array
    HD_TILE_ADDRESS, // likewise, but ignoring any swizzle
    HD_DESCRIPTOR,   // likewise, with `tile`
    HD_NUMBER,       // any value that fits 32 bits
    HD_MAP,          // the routine's map of the instruction's `number`, over a global array
  } use;
  hd_expr element; // a LOAD, but for a number
  hd_tile_descriptor tile;
} hd_instruction_operand;

static inline bool hd_is_address(const hd_instruction_operand *operand) {
  return operand->use == HD_ADDRESS || operand->use == HD_TILE_ADDRESS || operand->use == HD_DESCRIPTOR;
}

// The operands of a product come in three parts.
enum { HD_SUMS, HD_FACTOR_A, HD_FACTOR_B, HD_PRODUCT_PARTS };

typedef struct {
  const hd_intrinsic *intrinsic;
  hd_dtype types[2]; // of a and b
  // Of operands. A factor is one descriptor, or its registers, or under HD_AS_WORDS a number for each step.
  int counts[HD_PRODUCT_PARTS];
} hd_product;

typedef struct {
  hd_opcode opcode;
  int number;                                 // as HD_OPCODES says
  HD_VECTOR(hd_instruction_operand) operands; // those that it writes come first
  const hd_product *product;                  // of HD_PRODUCT
  hd_expr lane;                               // or NULL; as a store's, for a product whose scope is a lane
} hd_instruction;

// The first operand of one part of a product.
static inline const hd_instruction_operand *hd_product_part(const hd_instruction *instruction, int part) {
  const hd_instruction_operand *first = instruction->operands.items;
  for (int before = 0; before < part; before++) first += instruction->product->counts[before];
  return first;
}

static inline int hd_product_columns(const hd_product *product) {
  return product->counts[HD_SUMS] * (int)product->intrinsic->scope / product->intrinsic->rows;
}

#endif
