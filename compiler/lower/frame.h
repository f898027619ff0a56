// A stage in its place: its region, its loop variables and its storage.
#ifndef HEDDLE_LOWER_FRAME_H
#define HEDDLE_LOWER_FRAME_H

#include "compiler/ir/sizes.h"
#include "compiler/lower/footprint.h"
#include "compiler/lower/lower.h"
#include "compiler/schedule/loop_values.h"

// A loop around a stage.
typedef struct {
  const hd_loop *loop;
  hd_expr var;
} hd_enclosure;

// One axis of a stage's storage.
typedef struct {
  const hd_loop *loop;
  int64_t extent; // of the loop
  int64_t fold;   // if not 0, positions wrap at this
  int64_t room;   // the extent, folded and padded
} hd_dimension;

// Where one member of a stage of tuples is kept. All members are laid out alike.
typedef struct {
  hd_memory *memory;
  hd_array *array;
  bool *is_uniform; // NULL, or for each coordinate, whether one element serves all along it
} hd_member_storage;

typedef struct hd_storage {
  hd_loops coordinates;               // the loops that regions are measured along: axes, or fusions of axes
  hd_footprint *footprints;           // one for each
  hd_loop_values whole;               // the extents of the stage's loops when all of it is computed
  hd_loop_values stored;              // their extents over the footprints
  HD_VECTOR(hd_dimension) dimensions; // outermost first
  int64_t elements;
  bool is_tight;              // a root stage whose sizes vary: see hd_set_tight_strides
  hd_memory *memory;          // of a root stage, or
  hd_array *array;            // of one inside another
  hd_expr offset;             // a pipelined stage's current copy
  hd_expr slot;               // if it is streamed, the variable that numbers that copy
  hd_member_storage *members; // of a stage of tuples, whose first has the memory or array above; else NULL
  // If it is distributed over threads' registers, what stands in for hd_storage_index.
  hd_expr (*register_index)(hd_context *, const struct hd_storage *, const hd_expr *, hd_expr *);
} hd_storage;

typedef struct hd_frame {
  hd_stage *stage;
  struct hd_frame *root;
  HD_VECTOR(hd_enclosure) path;        // outermost first
  HD_VECTOR(struct hd_frame *) inside; // the stages computed or stored in its loops, consumers first

  hd_loop_values local;   // its loops' extents over its region, and their values
  hd_expr *vars;          // for each loop of the nest
  int first_step;         // the depth of the outermost step, or the number of loops
  int64_t threads;        // the product of its thread loops' extents
  bool counts_live_tasks; // its tasks are numbered through its task loops' live sizes
  hd_expr excess;         // a variable that is 0 where a cooperative loop is within its extent; or NULL

  // In terms of loop variables:
  hd_expr *axes;
  hd_expr *positions; // within the footprints of its storage
  hd_expr guard, step_guard;
  hd_expr is_live; // false past the live sizes of its axes, where nothing needs its values
  hd_expr is_new;  // false where a sliding window has the value already
  hd_func definition;

  hd_storage storage;
} hd_frame;

typedef HD_VECTOR(const hd_frame *) hd_frames;

// Makes a frame for each of the kernel's stages, and returns them by stage. A stage that another took over
// maps to a frame with storage alone, as does a packed one.
hd_map hd_frames_create(hd_context *cx, hd_kernel *kernel, const hd_lowering_hooks *hooks);

// How many times a block computes the stage.
int64_t hd_times_computed(const hd_frame *frame);

// ---- Storage ----

// Where a thread keeps an array of its own.
hd_space hd_thread_space(const hd_target *target, int64_t bytes);

// The loops that a stage's region is measured along. For a root stage, these are its axes.
hd_loops hd_coordinates_of(hd_context *cx, const hd_stage *stage, bool is_root);
// Their values at the given indices.
hd_expr *hd_coordinates_at(hd_context *cx, const hd_storage *storage, const hd_expr *indices);

// Whether the given indices are within the extents of a stage that is not at the root, by its coordinates.
hd_expr hd_within_coordinates(hd_context *cx, const hd_stage *stage, const hd_expr *indices);

// Completes a storage whose coordinates, footprints and whole extents are set.
void hd_storage_lay_out(hd_context *cx, const hd_stage *stage, hd_storage *storage);
// The storage of a root stage that has no slot. A packed stage's has its contents.
hd_storage hd_root_storage(hd_context *cx, const hd_stage *stage);

// The array of one member of a stage that is not at the root.
hd_array *hd_member_array(const hd_storage *storage, int member);

// The places of the given indices within the storage's footprints.
hd_expr *hd_storage_positions(hd_context *cx, const hd_storage *storage, const hd_expr *indices);
// The dimensions of a root stage's storage, at the values that `known` has for their loops.
hd_strided_axes hd_storage_axes(hd_context *cx, const hd_storage *storage, const hd_loop_values *known);
// The element at those places, and the condition under which it is inside the storage.
hd_expr hd_storage_index(hd_context *cx, const hd_storage *storage, const hd_expr *positions,
                         hd_expr *out_inside);

#endif
