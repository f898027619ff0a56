#include "runtime/cache_folder.h"

#include "runtime/system.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

hd_status hd_cache_folder_find(const char *dir, char *out_dir, size_t size) {
  const char *xdg = hd_environment("XDG_CACHE_HOME"), *home = hd_environment("HOME"), *below = "";
  if (!dir || !*dir) dir = hd_environment("HEDDLE_CACHE_DIR");
  if (!dir) {
    bool has_xdg = xdg && *xdg == '/'; // the standard has a relative one ignored
    dir = has_xdg ? xdg : home;
    below = has_xdg ? "/heddle" : "/.cache/heddle";
  }
  char here[PATH_MAX] = "";
  *out_dir = 0;
  if (!dir || (*dir != '/' && !getcwd(here, sizeof here))) return NULL;
  if ((size_t)snprintf(out_dir, size, "%s%s%s%s", here, *here ? "/" : "", dir, below) < size) return NULL;
  return hd_status_make(HD_INVALID, "the path of the cache folder is too long: %s", dir);
}

void hd_cache_folder_make(const char *dir) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/", dir);
  for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    mkdir(path, S_IRWXU);
    *slash = '/';
  }
}

bool hd_cache_file_is_trusted(const struct stat *facts) {
  return S_ISREG(facts->st_mode) && (facts->st_uid == geteuid() || facts->st_uid == 0) &&
         !(facts->st_mode & (S_IWGRP | S_IWOTH));
}
