#include "compiler/base/draft.h"

#include "runtime/checksum.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

// ---- Telling Heddle's files from others ----

static const char attribute[] = "user.heddle.checksum";

// Of the size and the bytes. 0 if they cannot be read.
static uint64_t checksum_of(const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file) return 0;
  struct {
    uint32_t sum; // of all before
    char bytes[1 << 14];
  } block = {0};
  uint64_t total = 1;
  for (size_t size; (size = fread(block.bytes, 1, sizeof block.bytes, file)); total += size)
    block.sum = hd_checksum(&block, sizeof block.sum + size);
  bool has_failed = ferror(file);
  fclose(file);
  return has_failed ? 0 : total << 32 | block.sum;
}

static bool may_be_replaced(const char *path, uint64_t new_sum) {
  struct stat facts;
  if (lstat(path, &facts) != 0) return true;
  uint64_t sum = checksum_of(path), noted = 0;
  getxattr(path, attribute, &noted, sizeof noted);
  return sum && (sum == new_sum || sum == noted);
}

bool hd_is_same_file(const char *a, const char *b) {
  struct stat x, y;
  return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

// ---- Writing ----

const char *hd_draft_open(hd_draft *draft, const char *path, hd_path_origin origin) {
  *draft = (hd_draft){.origin = origin, .room = UINT64_MAX};
  if (strlen(path) >= sizeof draft->destination) return strerror(ENAMETOOLONG);
  if (!realpath(path, draft->destination))
    snprintf(draft->destination, sizeof draft->destination, "%s", path);
  struct stat old;
  bool exists = stat(draft->destination, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return "it is not a regular file";
  struct rlimit most;
  if (getrlimit(RLIMIT_FSIZE, &most) == 0) draft->room = most.rlim_cur;

  // Containers repeat process numbers, so the number alone could be that of a file that a killed run left.
  do {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(draft->partial, sizeof draft->partial, "%s.%ld-%lx.partial", draft->destination, (long)getpid(),
             now.tv_nsec);
    draft->file = fopen(draft->partial, "wbxe");
  } while (!draft->file && errno == EEXIST);
  if (!draft->file) {
    *draft->partial = '\0';
    return strerror(errno);
  }
  if (exists) fchmod(fileno(draft->file), old.st_mode & 0777);
  return NULL;
}

const char *hd_draft_add(hd_draft *draft, const void *bytes, size_t size) {
  if (size > draft->room) return strerror(EFBIG);
  draft->room -= size;
  return size && fwrite(bytes, 1, size, draft->file) != size ? strerror(errno) : NULL;
}

const char *hd_draft_finish(hd_draft *draft, bool syncs) {
  FILE *file = draft->file;
  if (fflush(file) != 0 || (syncs && fsync(fileno(file)) != 0 && errno != EINVAL)) return strerror(errno);
  draft->file = NULL;
  if (fclose(file) != 0) return strerror(errno);
  if (draft->origin == HD_PATH_IS_NAMED) return NULL;
  uint64_t sum = checksum_of(draft->partial);
  setxattr(draft->partial, attribute, &sum, sizeof sum, 0); // without it, the file is merely safer
  if (may_be_replaced(draft->destination, sum)) return NULL;
  return "a file is there that Heddle cannot tell for its own; move it away, or choose another output";
}

const char *hd_draft_publish(hd_draft *draft) {
  if (rename(draft->partial, draft->destination) != 0) return strerror(errno);
  *draft->partial = '\0';
  return NULL;
}

void hd_draft_discard(hd_draft *draft) {
  if (draft->file) fclose(draft->file);
  if (*draft->partial) unlink(draft->partial);
  draft->file = NULL;
  *draft->partial = '\0';
}
