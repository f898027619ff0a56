// The schedule files of OpenCV's setHalideScheduler, as rules of ours. docs/opencv.md has the mapping.
#ifndef HEDDLE_OPENCV_TRANSLATE_H
#define HEDDLE_OPENCV_TRANSLATE_H

#include "compiler/base/text.h"
#include "compiler/graph/graph.h"

// Goes by the header, or else the extension.
bool hd_is_opencv_schedule(const hd_source *source);

typedef struct {
  hd_source rules;
  hd_map origins; // from the layers that have a rule, to the hd_location of their entries
} hd_translation;

// The file names layers, and their ops decide our loops, so it is translated for one graph. `notes` may be
// NULL, and gets lines about what is left out.
hd_translation hd_translate_opencv(hd_context *cx, const hd_source *source, const hd_graph *graph, hd_api api,
                                   hd_text *notes);

#endif
