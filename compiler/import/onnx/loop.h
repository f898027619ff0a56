// Loop and Scan. There are three ways to import one, which are tried in turn:
//
//   loop.c           unrolls a short loop of known length
//   loop_planned.c   makes its body a part of the plan, between two steps
//   loop_segments.c  ends the segment before each iteration
#ifndef HEDDLE_IMPORT_ONNX_LOOP_H
#define HEDDLE_IMPORT_ONNX_LOOP_H

#include "compiler/import/onnx/builder.h"

// What the node says.
typedef struct {
  hd_onnx_builder *b;
  const hd_onnx_step *step;
  const hd_onnx_scope *body;
  hd_onnx_node *node;
  bool is_scan, is_batched;           // Scan had a batch axis in opset 8
  int first_input;                    // the node's first carried input
  int carried, scanned, stacked;      // counts
  hd_constant axes[2], directions[2]; // of a Scan's inputs, then of its outputs
  // Set until the loop has started as segments:
  hd_value *limit, *condition; // never NULL
  hd_values starts;            // of the carried values
} hd_onnx_loop;

// What one iteration gives.
typedef struct {
  hd_value *condition;
  hd_value **carried, **rows;
} hd_onnx_iteration;

// A Scan's input, in the order in which it is read.
hd_value *hd_onnx_scan_input(const hd_onnx_loop *l, int at, int *out_axis);
// Defines the body's inputs. `rows` has the element of each scan input, or is NULL to have them gathered.
void hd_onnx_enter_loop(const hd_onnx_loop *l, hd_value *counter, hd_value *const *carried,
                        hd_value *const *rows);
hd_onnx_iteration hd_onnx_read_iteration(const hd_onnx_loop *l, hd_values results);
// Fills in the node's outputs. Each stack has a row for each iteration.
void hd_onnx_finish_loop(const hd_onnx_loop *l, hd_value *const *carried, hd_value *const *stacks);

// What a scan output is after no iteration.
hd_value *hd_onnx_empty_stack(const hd_onnx_loop *l, int at);
hd_shape hd_onnx_stack_shape(hd_context *cx, int64_t count, const hd_shape *row);
// Refuses a scan output that changes its form.
void hd_onnx_check_row(hd_context *cx, hd_dtype type, const hd_shape *shape, hd_dtype earlier_type,
                       const hd_shape *earlier);
// Refuses a trip count or condition that is not one number of `type`.
void hd_onnx_check_single(hd_context *cx, hd_dtype given, const hd_shape *shape, hd_dtype type,
                          const char *what);
// Of a constant that is one number.
int64_t hd_onnx_single_integer(hd_context *cx, hd_value *value);

// As hd_onnx_attempt.
const char *hd_onnx_plan_loop(const hd_onnx_loop *l);
// Gives whether the loop has ended.
bool hd_onnx_advance_loop_segments(const hd_onnx_loop *l);

#endif
