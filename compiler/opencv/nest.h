// One function of an OpenCV schedule, whose directives are followed as Halide would, and written as ours.
//
//   split: { y: 2, c: 8 }         out.split(p0, yo, yi, 2).split(co, co, ci, 8)
//   parallel: [yo, co]       =>      .reorder(p1, yi, ci, yo, co, n).parallel(yo).parallel(co).parallel(n)
#ifndef HEDDLE_OPENCV_NEST_H
#define HEDDLE_OPENCV_NEST_H

#include "compiler/base/text.h"
#include "compiler/ir/func.h"
#include "compiler/opencv/tree.h"

typedef enum {
  HD_CV_SERIAL,
  HD_CV_UNROLL,
  HD_CV_VECTORIZE,
  HD_CV_PARALLEL,
  HD_CV_GPU_BLOCKS,
  HD_CV_GPU_THREADS,
} hd_cv_mark;

typedef struct {
  const char *theirs; // NULL for an axis beyond OpenCV's four
  const char *ours;   // NULL where the tensor lacks the axis, which then has an extent of 1
  hd_cv_mark mark;
} hd_cv_loop;

typedef struct {
  const char *name;            // of the function
  HD_VECTOR(hd_cv_loop) loops; // innermost first
  hd_text calls;               // ".split(...).fuse(...)"
  bool has_loop_directives, is_root;
  const hd_yaml *compute_at, *store_at; // the key names a function, and the text its variable
} hd_cv_nest;

// `function` is an entry of the file's `scheduling`. `axes` are those of our stage for it.
hd_cv_nest hd_cv_nest_read(hd_context *cx, const hd_yaml *function, const hd_yaml *patterns,
                           const hd_domain *axes);
bool hd_cv_nest_has(const hd_cv_nest *nest, hd_cv_mark mark);
// Moves parallel loops outermost and the vector innermost, where Heddle wants them, and completes `calls`.
void hd_cv_nest_finish(hd_context *cx, hd_cv_nest *nest);
// The loop of a finished nest that is nearest to the variable of `placement` and can hold a stage, or NULL.
const hd_cv_loop *hd_cv_nest_level(hd_context *cx, const hd_cv_nest *nest, const hd_yaml *placement);

#endif
