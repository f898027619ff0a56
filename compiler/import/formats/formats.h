// The table of model formats. It stands above the importers, which know nothing of each other.
#ifndef HEDDLE_IMPORT_FORMATS_FORMATS_H
#define HEDDLE_IMPORT_FORMATS_FORMATS_H

#include "compiler/import/import.h"

// The extension gives the format, or failing that the contents.
hd_source_model *hd_source_model_parse(hd_context *cx, hd_model_source *source);

// The file beside `path` in which its format keeps weights by default, or NULL if there is no such file.
const char *hd_default_weights(hd_context *cx, const char *path);

#endif
