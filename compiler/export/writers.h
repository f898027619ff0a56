// The three forms of an export. `name` starts every C name, and is itself one.
#ifndef HEDDLE_EXPORT_WRITERS_H
#define HEDDLE_EXPORT_WRITERS_H

#include "compiler/driver/new_file.h"
#include "compiler/export/contents.h"

// ---- bundle_file.c ----

uint64_t hd_bundle_file_size(const hd_export_contents *contents);
void hd_write_bundle(const hd_export_contents *contents, hd_new_file *output);

// ---- object_file.c ----

// An ELF object that holds the bundle, and the header that runs it.
void hd_write_object(const hd_export_contents *contents, const char *name, hd_new_file *object,
                     hd_new_file *header);

// ---- c_files.c ----

// Takes one variant, for a target that hd_target_is_c. The files are to be NAME.h, NAME.c and NAME_weights.c.
void hd_write_c(hd_export_contents *contents, const char *name, hd_new_file *header, hd_new_file *code,
                hd_new_file *weights);

#endif
