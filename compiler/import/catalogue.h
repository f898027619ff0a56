// The list of supported layers, which each format's importer draws from its own tables.
#ifndef HEDDLE_IMPORT_CATALOGUE_H
#define HEDDLE_IMPORT_CATALOGUE_H

#include "compiler/base/context.h"

typedef HD_VECTOR(const char *) hd_layer_names;

#endif
