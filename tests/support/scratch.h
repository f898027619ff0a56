// A temporary folder for each test, and the files in it.
#ifndef HEDDLE_TESTS_SCRATCH_H
#define HEDDLE_TESTS_SCRATCH_H

#include <stddef.h>

// cmocka fixtures: make a folder and change into it; leave it and delete it.
int enter_scratch(void **state);
int leave_scratch(void **state);

void write_file(const char *path, const void *bytes, size_t size);
// Inverts a byte in the middle of the file.
void damage_file(const char *path);

// Calls `visit`, if given, on each path that matches a shell pattern, and returns their number.
int visit_files(const char *pattern, void (*visit)(const char *path));

#endif
