// A file that is written under another name, and takes its place whole or not at all. Every file that a user
// gets from Heddle is one. This needs the runtime alone, since heddle-run shares it.
//
// A path that the user named may hold anything. One that Heddle derived, such as that of the header beside an
// object file, must be free, or hold the same bytes, or hold what Heddle left there. To tell that, such a
// file carries its checksum in an extended attribute.
//
// The functions that can fail give the reason, or NULL.
#ifndef HEDDLE_BASE_DRAFT_H
#define HEDDLE_BASE_DRAFT_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef enum { HD_PATH_IS_NAMED, HD_PATH_IS_DERIVED } hd_path_origin;

typedef struct {
  hd_path_origin origin;
  char destination[PATH_MAX];  // past any symbolic link
  char partial[PATH_MAX + 64]; // "" unless that file exists
  FILE *file;
  uint64_t room; // writing past the process's limit on file size would raise a fatal signal
} hd_draft;

// Discard the draft in the end, whatever has failed or succeeded.
const char *hd_draft_open(hd_draft *draft, const char *path, hd_path_origin origin);
const char *hd_draft_add(hd_draft *draft, const void *bytes, size_t size);
// Fails if it may not replace what is at its path. `syncs` waits for the disk.
const char *hd_draft_finish(hd_draft *draft, bool syncs);
const char *hd_draft_publish(hd_draft *draft);
void hd_draft_discard(hd_draft *draft);

// Whether both exist and are one file, under whatever links and spellings.
bool hd_is_same_file(const char *a, const char *b);

#endif
